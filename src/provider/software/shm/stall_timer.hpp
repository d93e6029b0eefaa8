#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

#include "verbena/base/timeout.hpp"

namespace verbena::software::shm {

/// Times a requester's wait for its peer, with few readings of the clock: one takes longer than a poll.
///
/// A thread that polls rarely needs early readings, or it would see a stall late. A thread whose readings
/// follow each other closely goes without those for its next waits.
class StallTimer {
 public:
  /// The peer has got further.
  void restart() noexcept {
    expiry_ = {};
    idle_polls_ = 0;
    next_reading_ = quick_waits_ == 0 ? early_reading : polls_per_reading;
    quick_waits_ -= quick_waits_ == 0 ? 0 : 1;
  }

  /// Counts a poll in vain. Returns whether that is to read the clock.
  bool is_reading_due() noexcept {
    if (++idle_polls_ != next_reading_) [[likely]] {
      return false;
    }
    next_reading_ += idle_polls_ == early_reading ? 1 : polls_per_reading;
    return true;
  }
  void note_reading(Deadline now) noexcept {
    quick_waits_ = now - std::exchange(latest_reading_, now) < quick_interval ? most_quick_waits : 0;
  }

  /// Starts the timer, if this is the wait's first check. Returns true once, when `threshold` has passed.
  bool expires(Deadline now, Clock::duration threshold) noexcept {
    if (expiry_ == Deadline()) {
      expiry_ = now + threshold;
    } else if (now >= expiry_) {
      expiry_ = Deadline::max();
      return true;
    }
    return false;
  }
  /// Deadline::max() once it has expired.
  [[nodiscard]] Deadline expiry() const noexcept { return expiry_; }

 private:
  static constexpr std::uint32_t early_reading = 2;
  static constexpr std::uint32_t polls_per_reading = 32;
  static constexpr std::uint32_t most_quick_waits = 16;
  static constexpr std::chrono::nanoseconds quick_interval{500};

  std::uint32_t idle_polls_ = 0;
  std::uint32_t next_reading_ = early_reading;
  std::uint32_t quick_waits_ = 0;
  Deadline expiry_{};
  Deadline latest_reading_{};
};

}  // namespace verbena::software::shm
