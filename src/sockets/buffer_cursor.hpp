#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace verbena::sockets {

/// The part of a list of buffers that a call has yet to fill or send.
template <typename Byte>
class BufferCursor {
 public:
  explicit BufferCursor(std::span<const std::span<Byte>> buffers) noexcept : rest_(buffers) { skip_empty(); }
  explicit BufferCursor(std::span<Byte> buffer) noexcept : front_(buffer) {}

  [[nodiscard]] bool empty() const noexcept { return front_.empty(); }
  [[nodiscard]] std::size_t front_size() const noexcept { return front_.size(); }
  [[nodiscard]] std::size_t done() const noexcept { return done_; }
  [[nodiscard]] bool is_at_last_buffer() const noexcept { return rest_.empty(); }

  /// A long call goes in slices. Returns whether one has ended, and then begins the next.
  bool next_slice() noexcept {
    if (done_ != slice_end_) [[likely]] {
      return false;
    }
    slice_end_ += slice_size;
    return true;
  }

  /// Gives each buffer to `move`, until that takes only a part of one, or the slice ends.
  template <typename Move>
  void feed(Move move) noexcept {
    while (!empty() && done_ != slice_end_) {
      const std::size_t moved = move(front_.first(std::min(front_.size(), slice_end_ - done_)));
      done_ += moved;
      front_ = front_.subspan(moved);
      if (!front_.empty()) {
        return;
      }
      skip_empty();
    }
  }

 private:
  static constexpr std::size_t slice_size = 1 << 20;

  void skip_empty() noexcept {
    for (; front_.empty() && !rest_.empty(); rest_ = rest_.subspan(1)) {
      front_ = rest_.front();
    }
  }

  std::span<const std::span<Byte>> rest_;
  std::span<Byte> front_;
  std::size_t done_ = 0;
  std::size_t slice_end_ = slice_size;
};

}  // namespace verbena::sockets
