#include "provider/software/shm/invitations.hpp"

#include "base/tasks.hpp"

namespace verbena::software::shm {

void Invitations::note_mapped(std::uint64_t arena) {
  constexpr std::size_t most_remembered = 256;
  if (mapped_.size() == most_remembered) {
    mapped_.pop_back();
  }
  mapped_.insert(mapped_.begin(), arena);
}

void Invitations::send(Line& line, const KeyTable& keys, const std::shared_ptr<const CopyMarker>& marker) {
  for (Suggestion& suggestion : recent_) {
    const Registration* registration =
        std::exchange(suggestion.pending, false) ? keys.find(suggestion.key) : nullptr;
    if (registration == nullptr || registration->allocation == nullptr ||
        !registration->allocation->arena().file()) {
      continue;
    }
    Allocation& allocation = *registration->allocation;
    const Arena& arena = allocation.arena();
    ArenaInvitation invitation{.arena = arena.id(),
                               .arena_size = arena.bytes().size(),
                               .writable = arena.peers_may_write() ? 1U : 0U};
    if (suggestion.with_key) {
      invitation.address = registration->address;
      invitation.length = registration->length;
      invitation.offset = static_cast<std::uint64_t>(registration->memory - arena.bytes().data());
      invitation.token = allocation.token();
      invitation.cell = allocation.block().cell;
      invitation.key = registration->key;
      invitation.is_lent = allocation.is_lent() ? 1 : 0;
      const bool can_take_back = !allocation.is_lent() || (line.peer_process() != 0 && base::has_own_proc());
      invitation.access = static_cast<std::uint32_t>(registration->access &
                                                     (can_take_back ? Access::all : Access::remote_read));
      if (arena.peers_may_write() &&
          !if_memory_allows([&] { allocation.add_writer(marker, line.peer_process()); })) {
        continue;
      }
    }
    line.send(invitation, arena.file().get());
  }
}

}  // namespace verbena::software::shm
