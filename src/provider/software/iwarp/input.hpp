#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>

#include "provider/software/iwarp/segment.hpp"
#include "provider/software/iwarp/staging.hpp"

namespace verbena::software::iwarp {

/// The bytes that have come from a socket, and that the parser has yet to take.
class Input {
 public:
  /// What to read when nothing is known of what comes: a thousand short frames, or a little of a long one.
  static constexpr std::size_t usual_read = std::size_t{32} << 10U;
  /// The most that may be pending after a read.
  static constexpr std::size_t capacity = max_received_fpdu_size + usual_read;

  struct Read {
    std::size_t placed = 0;    // Into the caller's pieces.
    std::size_t buffered = 0;  // Into pending().

    explicit operator bool() const noexcept { return placed + buffered != 0; }
  };

  explicit Input(int socket) : socket_(socket), bytes_(Staging::Direction::input, capacity) {}

  /// Take bytes off its front.
  [[nodiscard]] Bytes& pending() noexcept { return pending_; }
  /// Whether the stream is over, in good order or with error().
  [[nodiscard]] bool has_ended() const noexcept { return ended_; }
  /// The `errno` with which the socket failed, or 0.
  [[nodiscard]] int error() const noexcept { return error_; }

  /// Reads up to `size` more bytes.
  Read read(std::size_t size) noexcept;
  /// Fills `pieces` first, and then reads up to `size` bytes. Nothing is pending, and the last of `pieces` is
  /// a spare for this call to use.
  Read read(std::span<iovec> pieces, std::size_t size) noexcept;
  /// Drops what is pending, and some of what the socket has.
  void discard() noexcept;
  /// The caller has taken what it can for now.
  void pause() noexcept;
  void trim() noexcept;

 private:
  std::size_t note_result(std::ptrdiff_t result) noexcept;

  int socket_;
  int error_ = 0;
  bool ended_ = false;
  Staging bytes_;
  Bytes pending_;
};

}  // namespace verbena::software::iwarp
