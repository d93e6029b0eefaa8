#include "provider/software/shm/peer_memory.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/logging.hpp"

namespace verbena::software::shm {
namespace {

// What one peer can make this end keep. Beyond them, its memory is reached through the rings.
constexpr std::size_t most_arenas = 256;
constexpr std::size_t most_grants = 4096;

class ArenaMappings {
 public:
  std::shared_ptr<const MappedArena> map(const ArenaInvitation& invitation, const base::Descriptor& file) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = known_.find(invitation.arena); found != known_.end()) {
      if (auto arena = found->second.lock()) {
        return arena;
      }
    }
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    const bool writable = invitation.writable != 0;
    auto arena = std::make_shared<const MappedArena>(
        MappedArena{.id = invitation.arena,
                    .writable = writable,
                    .mapping = base::Mapping::of_file(file, invitation.arena_size, writable)});
    arena->mapping.hide_from_children();
    known_[invitation.arena] = arena;
    return arena;
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<const MappedArena>> known_;
};

auto find_arena(const std::vector<std::shared_ptr<const MappedArena>>& arenas, std::uint64_t id) noexcept {
  return std::ranges::find(arenas, id, [](const auto& arena) { return arena->id; });
}

}  // namespace

bool PeerMemory::look_up(std::uint32_t key) noexcept {
  const auto found = grants_.find(key);
  latest_ = found != grants_.end() ? &found->second : nullptr;
  return latest_ != nullptr;
}

void PeerMemory::forget_what_is_gone() {
  latest_ = nullptr;
  std::erase_if(grants_, [](const auto& entry) { return !entry.second.block.is_live(); });
  std::erase_if(arenas_, [](const auto& arena) { return arena->cell(0)->load() != arena->id; });
  grants_before_tidying_ = std::min(2 * (grants_.size() + 1), most_grants);
}

bool PeerMemory::take_invitation(const ArenaInvitation& invitation, const base::Descriptor& file) {
  if (invitation.arena_size < sizeof(Cell)) {
    throw_protocol_error("an empty arena");
  }
  if (const auto known = find_arena(arenas_, invitation.arena); known != arenas_.end()) {
    add_grant(invitation, std::shared_ptr(*known));
    return false;
  }
  forget_what_is_gone();
  if (!file || arenas_.size() == most_arenas) {
    return false;
  }
  try {
    arenas_.push_back(base::per_process<ArenaMappings>().map(invitation, file));
  } catch (const Error& error) {
    if (error.code() == Errc::protocol_error) {
      throw;
    }
    base::log(LogLevel::warning, "{}; the peer's memory will be reached with two copies", error.what());
    return false;
  }
  add_grant(invitation, std::shared_ptr(arenas_.back()));
  return true;
}

void PeerMemory::add_grant(const ArenaInvitation& invitation,
                           const std::shared_ptr<const MappedArena>& arena) {
  if (invitation.key == 0) {
    return;
  }
  const Cell* cell = arena->cell(invitation.cell);
  if (cell == nullptr || !arena->contains(invitation.offset, invitation.length) ||
      (invitation.address - invitation.offset) % sizeof(std::uint64_t) != 0) {
    throw_protocol_error("a block that does not lie in its arena");
  }
  if (grants_.size() >= grants_before_tidying_) {
    forget_what_is_gone();
  }
  latest_ = nullptr;
  if (grants_.size() == most_grants) {
    // Half at once, so that a peer with more keys than this does not make us tidy on every invitation.
    grants_.erase(grants_.begin(), std::next(grants_.begin(), most_grants / 2));
  }
  // In another PID namespace, the owner could not find the thread that holds a permit.
  const bool is_lent = invitation.is_lent != 0;
  const bool may_write =
      arena->writable && (!is_lent || (base::Permit::has_support() && line_->peer_process() != 0));
  const Access usable = may_write ? Access::all : Access::remote_read;
  std::byte* const start = arena->mapping.bytes().data() + invitation.offset;
  grants_[invitation.key] = {
      .registration = {.key = invitation.key,
                       .access = Access{invitation.access} & usable,
                       .address = invitation.address,
                       .length = invitation.length,
                       .memory = start},
      .block = {.start = start, .cell = cell, .token = invitation.token, .is_lent = is_lent},
      .arena = arena};
}

PeerBlock PeerMemory::locate(const Pull& pull) const {
  const auto found = find_arena(arenas_, pull.arena);
  if (found == arenas_.end()) {
    return {};
  }
  const MappedArena& arena = **found;
  if (arena.cell(pull.cell) == nullptr || !arena.contains(pull.offset, pull.size)) {
    throw_protocol_error("a piece that does not lie in its arena");
  }
  return {.start = arena.mapping.bytes().data() + pull.offset,
          .cell = arena.cell(pull.cell),
          .token = pull.token};
}

}  // namespace verbena::software::shm
