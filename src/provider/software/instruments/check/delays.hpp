#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "provider/software/instruments/stacks.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::software::check {

/// How long a request is held if its thread is not seen to wait for anything.
///
/// A long hold catches a program that reuses a buffer after a pause. But a correct one may be waiting where
/// the device cannot see it: on memory, a socket or another thread. So each hold that runs out shortens the
/// next ones from that place in the program.
class Delays {
 public:
  /// How many polls in a row must find nothing before a thread counts as waiting. A program that only looks
  /// in passing, at each of its queues, stays below this.
  static constexpr unsigned polls_of_a_wait = 4;

  [[nodiscard]] Clock::duration of(const Stack& place) const noexcept;
  void note_expiry(const Stack& place);

 private:
  std::vector<std::uint8_t> expiries_;  // By the number of the stack.
  Clock::duration spent_{};
};

}  // namespace verbena::software::check
