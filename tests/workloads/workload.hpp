#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "support/support.hpp"

// A workload is one connection from its start to its end, between two processes. It is in numbered steps. The
// server echoes the first ones, and the client sends the rest in a row and closes at once.
//
// Whatever the faults, each end expects that no wait runs out, and that what arrives is right and in order.

namespace verbena::test {

inline constexpr std::size_t echoed_steps = 20;
inline constexpr std::size_t all_steps = 40;

inline constexpr std::array<std::size_t, 7> step_sizes{8, 5000, 300, 8, 70'000, 64, 200'000};
inline constexpr std::size_t longest_step = step_sizes.back();
inline std::size_t size_of_step(std::size_t step) { return step_sizes.at(step % step_sizes.size()); }
inline std::span<const std::byte> bytes_of_step(std::size_t step) {
  static const std::vector<std::byte> pattern = make_pattern(longest_step + all_steps, 0);
  return std::span(pattern).subspan(step, size_of_step(step));
}

/// What one end has been told by the library. The counts are in steps.
struct Account {
  std::size_t attempted = 0;  ///< No more than these may have reached the peer.
  std::size_t accepted = 0;   ///< These were taken for sending.
  std::size_t confirmed = 0;  ///< The peer has these.
  std::size_t received = 0;
  bool has_all = false;     ///< The peer has finished, and nothing is missing.
  bool has_failed = false;  ///< Some call reported an error.
};

/// A server's way to the test.
struct Stage {
  /// Sends the client to that port.
  std::function<void(std::uint16_t port)> open;
  /// Waits a little for the client to be done, and returns whether it is.
  std::function<bool()> is_over;

  /// What `try_accept` gives once the client has come, or nothing if it never does.
  template <typename TryAccept>
  auto await_client(TryAccept try_accept) const {
    for (bool is_last = false;; is_last = is_over()) {
      if (auto connection = try_accept(); connection || is_last) {
        return connection;
      }
    }
  }
};

/// Both may throw an Error while they set up.
struct Workload {
  /// Returns nothing if it had no connection.
  std::optional<Account> (*serve)(const Target& target, const Stage& stage);
  Account (*use)(const Target& target, std::uint16_t port);
};

extern const Workload endpoint_workload;
extern const Workload message_workload;
extern const Workload active_workload;
extern const Workload asio_workload;
extern const Workload socket_workload;
extern const Workload rpc_workload;

}  // namespace verbena::test
