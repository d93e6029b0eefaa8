#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/copy.hpp"
#include "sockets/receive_window.hpp"

namespace verbena::sockets {

/// The bytes between a write and the completion of their request. Positions count from the start of the
/// stream, and wrap: freed <= sent <= written.
class SendRing {
 public:
  explicit SendRing(Area area) noexcept : area_(area) {}

  [[nodiscard]] std::uint32_t capacity() const noexcept { return area_.size; }
  [[nodiscard]] std::uint32_t space() const noexcept { return area_.size - (written_ - freed_); }
  [[nodiscard]] std::uint32_t unsent() const noexcept { return written_ - sent_; }
  [[nodiscard]] std::uint32_t in_flight() const noexcept { return sent_ - freed_; }
  [[nodiscard]] std::uint32_t sent() const noexcept { return sent_; }

  /// Copies in as much as fits, and returns how much that was.
  std::size_t put(std::span<const std::byte> bytes) noexcept {
    if (written_ == freed_) {
      send_offset_ = 0;  // A ring that keeps emptying stays in the cache.
    }
    const std::uint32_t start = wrap(send_offset_ + unsent());
    const std::size_t count = std::min<std::size_t>(bytes.size(), space());
    const std::size_t first = std::min<std::size_t>(count, area_.size - start);
    base::copy_bytes(area_.data + start, bytes.data(), first);
    if (first < count) {
      base::copy_bytes(area_.data, bytes.data() + first, count - first);
    }
    written_ += static_cast<std::uint32_t>(count);
    return count;
  }

  /// Marks up to `most` bytes that lie together as sent.
  Area take(std::uint32_t most) noexcept {
    const Area taken{.data = area_.data + send_offset_,
                     .size = std::min({most, unsent(), area_.size - send_offset_}),
                     .key = area_.key};
    send_offset_ = wrap(send_offset_ + taken.size);
    sent_ += taken.size;
    return taken;
  }

  /// Frees all before `position`, unless that has been done.
  void free_until(std::uint32_t position) noexcept {
    if (position - freed_ <= in_flight()) {
      freed_ = position;
    }
  }

  /// Goes on in `area`, which has room for all that is not freed. Requests in flight still use the old one.
  void move_to(Area area) noexcept {
    SendRing moved = *this;
    moved.area_ = area;
    moved.send_offset_ = 0;
    for (std::byte* to = area.data; unsent() != 0;) {
      const Area piece = take(unsent());
      to = std::copy_n(piece.data, piece.size, to);
    }
    *this = moved;
  }

 private:
  [[nodiscard]] std::uint32_t wrap(std::uint32_t offset) const noexcept {
    return offset >= area_.size ? offset - area_.size : offset;
  }

  Area area_;
  std::uint32_t send_offset_ = 0;
  std::uint32_t freed_ = 0;
  std::uint32_t sent_ = 0;
  std::uint32_t written_ = 0;
};

}  // namespace verbena::sockets
