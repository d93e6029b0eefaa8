#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "provider/software/instruments/stacks.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::software::check {

/// How slow the device is on purpose, for each place in the program that posts.
///
/// A long delay catches a program that counts on an adapter's speed. But a correct one gains nothing by it,
/// so each delay that runs out shortens the next ones from that place.
class Delays {
 public:
  /// How many polls in a row must find nothing before a thread counts as waiting. A program that only looks
  /// in passing, at each of its queues, stays below this.
  static constexpr unsigned polls_of_a_wait = 4;

  /// How long a request is held if its thread is not seen to wait. It may be waiting where the device cannot
  /// see it: on memory, a socket or another thread.
  [[nodiscard]] Clock::duration hold_of(const Stack& place) const noexcept;
  void note_expiry(const Stack& place);

  /// Until when the poll of a receive pauses, to see whether more data lands on its own. It is the clock's
  /// epoch if there is to be no pause.
  [[nodiscard]] Deadline start_pause(const Stack& place, std::uintptr_t buffer);
  /// Whether that has happened, so that a pause would show nothing new.
  [[nodiscard]] bool has_collided(const Stack& place) const noexcept {
    return place.number < histories_.size() && histories_[place.number].next_pause == Deadline::max();
  }
  void note_collision(const Stack& place) { history_of(place).next_pause = Deadline::max(); }

 private:
  struct History {
    std::uint8_t expiries = 0;
    std::uint8_t doublings = 0;  // Of the gap between pauses.
    Deadline next_pause{};
  };

  History& history_of(const Stack& place) {
    if (place.number >= histories_.size()) {
      histories_.resize(place.number + 1);
    }
    return histories_[place.number];
  }

  std::vector<History> histories_;  // By the number of the stack.
  Clock::duration spent_{};
  std::uintptr_t buffer_of_long_pause_ = 0;  // The latest.
};

}  // namespace verbena::software::check
