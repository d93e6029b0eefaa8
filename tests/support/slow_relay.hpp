#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>

namespace verbena::test {

/// A slow TCP path for one connection to a port on 127.0.0.1. It buffers next to nothing, so what a sender
/// has not got through stays in its own socket. A reset at one end reaches the other as a reset.
class SlowRelay {
 public:
  static constexpr std::size_t one_megabit = 125'000;

  /// Passes at most `bytes_per_second` in each direction.
  explicit SlowRelay(std::uint16_t server_port, std::size_t bytes_per_second = one_megabit);
  SlowRelay(const SlowRelay&) = delete;
  SlowRelay& operator=(const SlowRelay&) = delete;
  ~SlowRelay();

  /// Where the client connects.
  [[nodiscard]] std::uint16_t port() const { return port_; }
  /// Zero passes nothing, not even a hang-up.
  void set_rate(std::size_t bytes_per_second) { rate_ = bytes_per_second; }

 private:
  void run(const std::stop_token& stop, std::uint16_t server_port) const;

  int listener_;
  std::uint16_t port_ = 0;
  std::atomic<std::size_t> rate_;
  std::jthread thread_;
};

}  // namespace verbena::test
