#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "verbena/sockets/socket_options.hpp"

namespace verbena::sockets {

/// How far a socket has come, as far as its options care.
enum class Progress : std::uint8_t { fresh, bound, committed };

std::span<const SocketOptionId> client_options() noexcept;
std::span<const SocketOptionId> server_options() noexcept;

/// The values of all options.
class Options {
 public:
  Options() noexcept;

  /// Throws Errc::invalid_argument for a bad value, or Errc::invalid_state if it is too late.
  void set(SocketOptionId id, std::int64_t value, Progress progress);
  [[nodiscard]] std::int64_t get(SocketOptionId id) const noexcept {
    return values_[static_cast<std::size_t>(id)];
  }

  template <typename Value>
  [[nodiscard]] Value operator[](SocketOption<Value> option) const noexcept {
    return static_cast<Value>(get(option.id));
  }

  /// Whether the application has chosen how long a close may take.
  [[nodiscard]] bool is_linger_set() const noexcept { return is_linger_set_; }

  static constexpr std::size_t count = 10;

  // Only librdmacm's calls set these.
  bool ipv6_only = false;
  std::uint16_t mappings = 0;  // How many the peer may have at once.

 private:
  std::array<std::int64_t, count> values_{};
  bool is_linger_set_ = false;
};

}  // namespace verbena::sockets
