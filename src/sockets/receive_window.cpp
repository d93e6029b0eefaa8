#include "sockets/receive_window.hpp"

#include <utility>

namespace verbena::sockets {
namespace {

/// With this much unread at once, the peer is taken to be streaming.
constexpr std::size_t streaming_backlog = 32 << 10;

}  // namespace

ReceiveWindow::ReceiveWindow(Area small_ring, std::uint16_t credits) noexcept
    : credits_(credits), limit_(credits), rings_{Ring{.area = small_ring, .used_size = small_ring.size}} {
  advertise();
}

Violation ReceiveWindow::on_data(std::uint32_t length) noexcept {
  if (received() == limit_) [[unlikely]] {
    return "it sent data without a credit";
  }
  const std::uint32_t room = filled_ == advertised_ ? 0 : buffer(filled_).area.size - fill_offset_;
  if (length == 0 || length > room) [[unlikely]] {
    return "it sent an empty message, or more bytes than its buffer holds";
  }
  ++received_;
  unread_ += length;
  fill_offset_ += length;
  if (length == room) [[unlikely]] {
    finish_buffer();
  }
  if (unread_ >= rings_[small].area.size / 4) [[unlikely]] {
    bulk_until_ = filled_ + slot_count;
    if (unread_ >= streaming_backlog) {
      rings_[large].used_size = rings_[large].area.size;
    }
  }
  return nullptr;
}

Violation ReceiveWindow::on_mapping() noexcept {
  if (received() == limit_) {
    return "it sent a mapping without a credit";
  }
  ++received_;
  return nullptr;
}

Violation ReceiveWindow::on_release() noexcept {
  if (filled_ == advertised_) {
    return "it gave back a buffer that it did not have";
  }
  finish_buffer();
  retire_buffers();
  bulk_until_ = 0;
  return nullptr;
}

void ReceiveWindow::finish_buffer() noexcept { buffer(filled_++).area.size = std::exchange(fill_offset_, 0); }

bool ReceiveWindow::retire_buffers() noexcept {
  const std::uint64_t before = consumed_;
  while (consumed_ != filled_ && read_offset_ == buffer(consumed_).area.size) {
    --rings_[buffer(consumed_++).ring].halves_in_use;
    read_offset_ = 0;
  }
  return consumed_ != before;
}

Slot ReceiveWindow::advertise() noexcept {
  const Size size = next_ring();
  Ring& ring = rings_[size];
  const std::uint32_t start = ring.next_half * (ring.area.size / 2);
  const Area area{.data = ring.area.data + start, .size = ring.used_size / 2, .key = ring.area.key};
  ring.next_half ^= 1U;
  ++ring.halves_in_use;
  buffer(advertised_++) = {.area = area, .ring = size};
  return area.slot();
}

ReceiveWindow::Grant ReceiveWindow::next_grant() noexcept {
  limit_ = static_cast<std::uint16_t>(received_ + credits_);
  Grant grant{.limit = limit_, .sequence = advertised_};
  if (can_advertise()) {
    grant.slot = advertise();
  }
  return grant;
}

}  // namespace verbena::sockets
