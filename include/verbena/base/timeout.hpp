#pragma once

#include <chrono>
#include <cstdint>

namespace verbena {

/// The clock of every deadline.
using Clock = std::chrono::steady_clock;

/// A point in time at which to give up. `Deadline::max()` never comes.
using Deadline = Clock::time_point;

/// How long a call may block. Pass a duration (`2s`), a Deadline, or `verbena::forever`.
/// Zero or less means that the call does not block. A plain value.
class Timeout {
 public:
  /// Counts from the start of the call. A duration too long for the clock means forever.
  template <typename Rep, typename Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> duration) noexcept : value_(saturate(duration)) {}
  /// Ends at `deadline`.
  constexpr Timeout(Deadline deadline) noexcept : value_(deadline.time_since_epoch()), absolute_(true) {}

  /// When the time is up, for a call that starts now.
  [[nodiscard]] Deadline deadline() const noexcept {
    if (absolute_ || value_ == Clock::duration::max()) {
      return Deadline(value_);
    }
    const Deadline now = Clock::now();
    return value_ < Deadline::max() - now ? now + value_ : Deadline::max();
  }

  /// Whether this is a duration of zero or less.
  [[nodiscard]] constexpr bool is_zero() const noexcept {
    return !absolute_ && value_ == Clock::duration::zero();
  }
  /// Whether a call that starts now has no time at all. Only a Deadline needs the clock for that.
  [[nodiscard]] bool has_run_out() const noexcept {
    return absolute_ ? value_ != Clock::duration::max() && Deadline(value_) <= Clock::now() : is_zero();
  }

 private:
  template <typename Duration>
  static constexpr Clock::duration saturate(Duration duration) noexcept {
    using Seconds = std::chrono::duration<double>;
    if (duration <= Duration::zero()) {
      return Clock::duration::zero();
    }
    return Seconds(duration) < Seconds(Clock::duration::max() / 2)
               ? std::chrono::ceil<Clock::duration>(duration)
               : Clock::duration::max();
  }

  Clock::duration value_;
  bool absolute_ = false;
};

/// A Timeout that never runs out. The call still returns when its object is closed.
inline constexpr Timeout forever = Deadline::max();

/// How a wait passes the time.
enum class WaitMode : std::uint8_t {
  spin_then_sleep,  ///< Spin briefly, giving way to a peer on the same core, and then sleep.
  spin,             ///< Never sleep.
  sleep,            ///< Sleep at once.
};

}  // namespace verbena
