#include "sockets/receive_window.hpp"

#include <utility>

namespace verbena::sockets {

ReceiveWindow::ReceiveWindow(Area small_ring, std::uint16_t credits) noexcept
    : credits_(credits), limit_(credits), rings_{Ring{.area = small_ring}} {
  offer();
}

Violation ReceiveWindow::on_data(std::uint32_t length) noexcept {
  if (received_ == limit_) [[unlikely]] {
    return "it sent data without a credit";
  }
  const std::uint32_t room = filled_ == offered_ ? 0 : buffer(filled_).area.size - fill_offset_;
  if (length == 0 || length > room) [[unlikely]] {
    return "it sent an empty message, or more bytes than its buffer holds";
  }
  ++received_;
  unread_ += length;
  fill_offset_ += length;
  if (length == room) {
    finish_buffer();
  }
  if (unread_ >= rings_[small].area.size / 4) {
    bulk_until_ = filled_ + slot_count;
  }
  return nullptr;
}

Violation ReceiveWindow::on_release() noexcept {
  if (filled_ == offered_) {
    return "it gave back a buffer that it did not have";
  }
  finish_buffer();
  retire_buffers();
  bulk_until_ = 0;
  return nullptr;
}

void ReceiveWindow::finish_buffer() noexcept { buffer(filled_++).area.size = std::exchange(fill_offset_, 0); }

void ReceiveWindow::retire_buffers() noexcept {
  while (consumed_ != filled_ && read_offset_ == buffer(consumed_).area.size) {
    --rings_[buffer(consumed_++).ring].halves_in_use;
    read_offset_ = 0;
  }
}

Slot ReceiveWindow::offer() noexcept {
  const Size size = next_ring();
  Ring& ring = rings_[size];
  const std::uint32_t half = ring.area.size / 2;
  const Area area{.data = ring.area.data + (ring.next_half * half), .size = half, .key = ring.area.key};
  ring.next_half ^= 1U;
  ++ring.halves_in_use;
  buffer(offered_++) = {.area = area, .ring = size};
  return area.slot();
}

ReceiveWindow::Grant ReceiveWindow::next_grant() noexcept {
  limit_ = static_cast<std::uint16_t>(received_ + credits_);
  Grant grant{.limit = limit_, .sequence = offered_};
  if (can_offer()) {
    grant.slot = offer();
  }
  return grant;
}

}  // namespace verbena::sockets
