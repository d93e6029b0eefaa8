#include "messages/eager_ring.hpp"

#include "base/copy.hpp"

namespace verbena::messages {

std::optional<RemoteBuffer> EagerInbox::open(const ProtectionDomain& domain) noexcept try {
  memory_ = domain.allocate(eager_ring_size, {.access = Access::local_write | Access::remote_write});
  is_granted_ = true;
  return memory_.remote();
} catch (const std::exception&) {
  return std::nullopt;
}

void EagerInbox::on_left() noexcept {
  is_granted_ = false;
  free_if_abandoned();
}

void EagerInbox::free_if_abandoned() noexcept {
  if (!is_granted_ && waiting_ == 0) {
    memory_ = {};
    unreported_ = 0;  // The peer would take it for news of the next ring.
  }
}

bool EagerInbox::on_message(EagerPlace place) noexcept {
  if (!is_granted_ || std::uint64_t{place.offset} + place.size > eager_ring_size) {
    return false;
  }
  ++waiting_;
  return true;
}

void EagerInbox::unload(EagerPlace place, std::byte* target) noexcept {
  base::copy_bytes(target, memory_.data() + place.offset, place.size);
  unreported_ = place.end();
  --waiting_;
  free_if_abandoned();
}

void EagerOutbox::open(const RemoteBuffer& ring) noexcept {
  ring_ = ring;
  head_ = tail_ = 0;
}

std::optional<EagerPlace> EagerOutbox::find_room(std::uint64_t size) noexcept {
  if (!is_open() || size > largest_eager_message) {
    return std::nullopt;
  }
  if (head_ == tail_) {
    head_ = tail_ = 0;  // A ring that keeps emptying stays in the cache, and touches few pages.
  }
  const EagerPlace next{.offset = head_, .size = static_cast<std::uint32_t>(size)};
  const EagerPlace first{.offset = 0, .size = next.size};
  if (head_ < tail_) {
    return next.end() < tail_ ? std::optional(next) : std::nullopt;
  }
  if (next.end() <= eager_ring_size) {
    return next;
  }
  return first.end() < tail_ ? std::optional(first) : std::nullopt;
}

Slice EagerOutbox::stage(EagerPlace place, const Gather& message, const ProtectionDomain& domain) {
  if (!staging_) {
    staging_ = domain.allocate(eager_ring_size);
  }
  copy_body(staging_.data() + place.offset, message);
  return staging_.slice(place.offset, place.size);
}

}  // namespace verbena::messages
