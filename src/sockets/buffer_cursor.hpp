#pragma once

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

  /// Offers each buffer to `move`, until that takes only a part of one.
  template <typename Move>
  void feed(Move move) noexcept {
    while (!empty()) {
      const std::size_t moved = move(front_);
      done_ += moved;
      front_ = front_.subspan(moved);
      if (!front_.empty()) {
        return;
      }
      skip_empty();
    }
  }

 private:
  void skip_empty() noexcept {
    for (; front_.empty() && !rest_.empty(); rest_ = rest_.subspan(1)) {
      front_ = rest_.front();
    }
  }

  std::span<const std::span<Byte>> rest_;
  std::span<Byte> front_;
  std::size_t done_ = 0;
};

}  // namespace verbena::sockets
