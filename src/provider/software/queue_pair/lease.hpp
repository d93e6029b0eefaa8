#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

namespace verbena::software {

/// A polling thread's claim to run a link alone, which spares the link its wake-ups.
///
/// The background thread checks it without the queue pair's lock, since taking that would take its bias from
/// the poller. All else needs the lock.
class Lease {
 public:
  /// The timers that check it, each at a pace of its own.
  enum Check : std::uint8_t { expiry = 1, watchdog = 2 };

  /// Around each call into the link. A long call is no absence.
  void begin_visit() noexcept { visits_.store(all_checks | in_call, std::memory_order_relaxed); }
  void end_visit() noexcept { visits_.store(all_checks, std::memory_order_relaxed); }
  [[nodiscard]] bool was_checked_since_visit() const noexcept {
    return visits_.load(std::memory_order_relaxed) != all_checks;
  }
  /// Whether there has been a visit since the previous `check`.
  bool is_renewed(Check check) noexcept {
    const auto others = static_cast<std::uint8_t>(~check);
    return (visits_.fetch_and(others, std::memory_order_relaxed) & (check | in_call)) != 0;
  }

  [[nodiscard]] bool is_withheld() const noexcept { return turns_withheld_ != 0; }
  /// Counts a poll while it is withheld. A thread that goes on polling in vain will stay until a poll finds
  /// something, so it may borrow it until then. That spares the background thread a needless wake-up, just
  /// after which the scheduler would keep it waiting for a whole tick.
  bool may_be_borrowed() noexcept { return is_lent_ && ++polls_in_vain_ > polls_before_borrowing; }
  /// It has kept work waiting. If that is a habit, it is withheld: for more turns each time. `traffic` is
  /// Engine::traffic().
  void note_stall(std::uint64_t traffic) noexcept {
    is_lent_ = !is_withheld();
    if (!is_withheld()) {
      const bool is_habit = traffic - std::exchange(traffic_at_grant_, traffic) < requests_that_pay;
      turns_withheld_ = backoff_ = is_habit ? std::clamp(4 * backoff_, least_backoff, most_backoff) : 0;
    }
  }
  /// Something has moved while it was withheld.
  void count_turn(std::uint64_t traffic) noexcept {
    --turns_withheld_;
    polls_in_vain_ = 0;
    traffic_at_grant_ = traffic;
  }

 private:
  static constexpr std::uint8_t all_checks = expiry | watchdog;
  static constexpr std::uint8_t in_call = 4;
  /// A lease that has served this many requests has saved more than one stall costs.
  static constexpr std::uint64_t requests_that_pay = 64;
  static constexpr std::uint32_t polls_before_borrowing = 32;
  static constexpr std::uint32_t least_backoff = 8;
  /// A request takes a few turns, so fewer than 1 in 100 then stall.
  static constexpr std::uint32_t most_backoff = 2048;

  std::atomic<std::uint8_t> visits_ = 0;
  bool is_lent_ = false;  // Not once it has kept work waiting while borrowed.
  std::uint32_t polls_in_vain_ = 0;
  std::uint32_t turns_withheld_ = 0;
  std::uint32_t backoff_ = 0;
  std::uint64_t traffic_at_grant_ = 0;
};

}  // namespace verbena::software
