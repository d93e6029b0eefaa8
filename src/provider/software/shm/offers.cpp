#include "provider/software/shm/offers.hpp"

namespace verbena::software::shm {

void Offers::note_mapped(std::uint64_t arena) {
  constexpr std::size_t most_remembered = 256;
  if (mapped_.size() == most_remembered) {
    mapped_.pop_back();
  }
  mapped_.insert(mapped_.begin(), arena);
}

void Offers::send(const base::Descriptor& socket, const KeyTable& keys,
                  const std::shared_ptr<const CopyMarker>& marker) {
  for (Suggestion& suggestion : recent_) {
    const Registration* registration =
        std::exchange(suggestion.pending, false) ? keys.find(suggestion.key) : nullptr;
    if (registration == nullptr || registration->allocation == nullptr ||
        !registration->allocation->arena().file()) {
      continue;
    }
    Allocation& allocation = *registration->allocation;
    const Arena& arena = allocation.arena();
    Offer offer{.arena = arena.id(),
                .arena_size = arena.bytes().size(),
                .writable = arena.peers_may_write() ? 1U : 0U};
    if (suggestion.with_key) {
      offer.address = registration->address;
      offer.length = registration->length;
      offer.offset = allocation.block().offset;
      offer.token = allocation.token();
      offer.cell = allocation.block().cell;
      offer.key = registration->key;
      offer.access = static_cast<std::uint32_t>(registration->access);
      if (arena.peers_may_write() && !if_memory_allows([&] { allocation.add_writer(marker); })) {
        continue;
      }
    }
    send_message(socket, offer, arena.file().get());
  }
}

}  // namespace verbena::software::shm
