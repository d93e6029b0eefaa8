#pragma once

#include <sys/socket.h>

#include <span>
#include <utility>

#include "support/support.hpp"

namespace verbena::test {

/// A plain socket at the place where a listener on 127.0.0.1 is found: its TCP port, or its shm name.
class RawSocket {
 public:
  /// Connects there. For shm the result is empty if the backlog is full.
  static RawSocket dial(Transport transport, std::uint16_t port);
  /// Takes the shm name of `port`, and accepts nobody. One client fills its backlog.
  static RawSocket squat(std::uint16_t port);

  RawSocket(RawSocket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  RawSocket& operator=(RawSocket&& other) = delete;
  ~RawSocket();

  explicit operator bool() const { return descriptor_ >= 0; }
  void say(std::span<const std::byte> bytes) const;
  /// Whether the other end hangs up within `timeout`.
  [[nodiscard]] bool is_hung_up_on(std::chrono::milliseconds timeout = patience) const;

 private:
  explicit RawSocket(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

}  // namespace verbena::test
