#include "sockets/send_window.hpp"

#include <bit>

namespace verbena::sockets {
namespace {

/// rdma-core posts no receives beyond its credits, so some are left unspent for grants and control messages.
constexpr int most_withheld_credits = 8;

/// Takes a slot out of the table, if all of it is there. A grant does not say which slot it brings, so the
/// device may be writing a later one just now: that shows as a zero in either word, and its own grant
/// follows.
__attribute__((no_sanitize("thread"))) Slot take_slot(SlotTable::value_type& entry) noexcept {
  volatile std::uint64_t* words = entry.data();
  const auto slot = std::bit_cast<Slot>(SlotTable::value_type{words[0], words[1]});
  if (slot.address == 0 || slot.length == 0) {
    return {};
  }
  // The peer writes here again only after it has heard that this buffer is full.
  words[0] = 0;
  words[1] = 0;
  return slot;
}

}  // namespace

SendWindow::SendWindow(const Greeting& peer, SlotTable& table, bool receiver_waits) noexcept
    : slots_{peer.first_buffer},
      advertised_{peer.first_buffer.length},
      limit_(peer.credits),
      peer_credits_(peer.credits),
      withheld_(
          static_cast<std::uint16_t>(receiver_waits ? 0 : std::min(most_withheld_credits, peer.credits / 4))),
      table_(&table) {}

bool SendWindow::release_if_larger(std::uint32_t size) noexcept {
  if (!holds_larger(size) || slots_[current_].length == 0) {
    return false;
  }
  advance(slots_[current_].length);
  return true;
}

Violation SendWindow::on_grant(std::uint32_t value) noexcept {
  const auto limit = static_cast<std::uint16_t>(value);  // rdma-core does not mask it.
  const auto left = static_cast<std::uint16_t>(limit - sent_);
  if (left < credits_left() || left > peer_credits_) {
    return "it took credits back, or granted more than its receive queue holds";
  }
  limit_ = limit;
  for (std::uint32_t index = 0; index < slot_count; ++index) {
    if (slots_[index].length != 0) {
      continue;
    }
    const Slot slot = take_slot((*table_)[index]);
    if (slot.wraps()) {
      return "it offered a buffer that runs past the end of memory";
    }
    slots_[index] = slot;
    advertised_[index] = slot.length;
  }
  return nullptr;
}

}  // namespace verbena::sockets
