#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "base/barriers.hpp"
#include "base/permit.hpp"
#include "base/tasks.hpp"
#include "provider/opcodes.hpp"
#include "provider/software/memory/key_table.hpp"
#include "provider/software/shm/layout.hpp"
#include "provider/software/shm/line.hpp"

namespace verbena::software::shm {

/// One of a peer's arenas. All the connections of a process share one mapping of it.
struct MappedArena {
  std::uint64_t id = 0;
  bool writable = false;
  base::Mapping mapping;

  [[nodiscard]] const Cell* cell(std::uint32_t index) const noexcept {
    return index < mapping.bytes().size() / sizeof(Cell)
               ? reinterpret_cast<const Cell*>(mapping.bytes().data()) + index
               : nullptr;
  }
  [[nodiscard]] bool contains(std::uint64_t offset, std::uint64_t size) const noexcept {
    return offset <= mapping.bytes().size() && size <= mapping.bytes().size() - offset;
  }
};

/// A block of the peer's, which is there for as long as its cell holds its token.
struct PeerBlock {
  std::byte* start = nullptr;
  const Cell* cell = nullptr;
  std::uint64_t token = 0;
  bool is_lent = false;  // Then only PeerMemory::change_lent() may write to it.

  [[nodiscard]] bool is_live() const noexcept { return cell->load() == token; }
};

/// A key of the peer's that this end can use directly.
struct Grant {
  Registration registration;
  PeerBlock block;
  std::shared_ptr<const MappedArena> arena;
};

/// The peer's allocated memory, as far as this end has been invited to map it.
class PeerMemory {
 public:
  PeerMemory(const Line& line, CopyMarker& marker, const Status& peer) noexcept
      : line_(&line), marker_(&marker), peer_(&peer) {}

  /// Maps the arena, if it can. Returns whether that is news to the peer.
  bool take_invitation(const ArenaInvitation& invitation, const base::Descriptor& file);

  bool has_grant(std::uint32_t key) noexcept {
    return (latest_ != nullptr && latest_->registration.key == key) || (!grants_.empty() && look_up(key));
  }
  /// Null if the operation is in any doubt. It then goes through the ring, so that the peer finds the fault
  /// and both ends fail as they should.
  const Grant* find(detail::SendOpcode opcode, std::uint32_t key, std::uint64_t address,
                    std::uint32_t length) noexcept {
    if (!has_grant(key)) [[unlikely]] {
      return nullptr;
    }
    const bool usable =
        latest_->registration.grants(provider::traits(opcode).remote_access, address, length) &&
        (!detail::is_atomic(opcode) ||
         (address % sizeof(std::uint64_t) == 0 && length == sizeof(std::uint64_t)));
    return usable ? latest_ : nullptr;
  }

  /// Where a pulled piece is. Its start is null if the arena has gone.
  [[nodiscard]] PeerBlock locate(const Pull& pull) const;

  /// Runs `copy`, which touches `block`, so that the peer can tell when this end is out of its memory.
  /// Returns false if the block has gone or the peer has stopped. Neither ever comes back.
  ///
  /// A copy that `only_reads` is checked again afterwards, since the peer does not hold a block back for it.
  /// A write is not: the peer may well free the block because it has seen that very write.
  ///
  /// The peer clears the cell or changes its state, and then reads the marker. We make the marker odd, and
  /// then read those. All four are sequentially consistent, so a copy that starts is one that the peer knows
  /// of. The first store also keeps a read from passing the write before it.
  template <typename Function>
  [[gnu::always_inline]] bool copy(const PeerBlock& block, bool only_reads, Function&& copy) noexcept {
    marker_->count.store(++copies_);
    bool intact = false;
    if (is_open(block)) [[likely]] {
      std::forward<Function>(copy)();
      base::acquire_fence();  // What we read must not be from after the second check.
      intact = !only_reads || is_open(block);
    }
    marker_->count.store(++copies_, std::memory_order_release);
    return intact;
  }

  /// copy() for a write to a lent block. `change` gets the permit for that, and says whether it got through.
  template <typename Function>
  bool change_lent(const PeerBlock& block, const Function& change) noexcept {
    bool is_done = false;
    const auto attempt = [&] { is_done = change(base::Permit(*block.cell, block.token)); };
    marker_->thread.store(base::this_thread_id(), std::memory_order_relaxed);
    for (int left = base::Permit::most_attempts; left != 0 && !is_done && copy(block, false, attempt);
         --left) {
    }
    marker_->thread.store(0, std::memory_order_release);
    return is_done;
  }

  [[nodiscard]] bool peer_is_running() const noexcept { return peer_->state.load() == EndState::running; }

 private:
  [[nodiscard]] bool is_open(const PeerBlock& block) const noexcept {
    return block.is_live() && peer_is_running();
  }
  [[gnu::noinline]] bool look_up(std::uint32_t key) noexcept;
  void forget_what_is_gone();
  void add_grant(const ArenaInvitation& invitation, const std::shared_ptr<const MappedArena>& arena);

  const Line* line_;
  CopyMarker* marker_;
  const Status* peer_;
  std::uint64_t copies_ = 0;
  const Grant* latest_ = nullptr;
  std::unordered_map<std::uint32_t, Grant> grants_;
  std::size_t grants_before_tidying_ = 0;
  std::vector<std::shared_ptr<const MappedArena>> arenas_;
};

}  // namespace verbena::software::shm
