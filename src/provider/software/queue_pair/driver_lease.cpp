// How the driver takes a link back from a thread that has stopped polling.

#include <algorithm>

#include "provider/software/queue_pair/driver.hpp"
#include "provider/software/queue_pair/lease_period.hpp"

namespace verbena::software {
namespace {

/// A polled queue pair that has been silent for this long makes way for the others of its queue.
constexpr std::chrono::milliseconds idle_before_unlisting{10};

/// On whole periods, so that the checks of all queue pairs share one wake-up.
Deadline next_check(Deadline now, Clock::duration period) noexcept {
  return Deadline((now.time_since_epoch() + period / 2) / period * period + period);
}

}  // namespace

void Driver::set_watchdog(bool is_needed) noexcept {
  if (std::exchange(link_needs_watchdog_, is_needed) != is_needed) {
    update_watchdog();
  }
}

void Driver::update_watchdog() noexcept {
  if (!link_needs_watchdog_ || mode_ != Mode::polled) {
    watchdog_is_needed_.store(false, std::memory_order_relaxed);
  } else if (!watchdog_is_needed_.exchange(true) && !watchdog_runs_.load()) {
    start_watchdog();
  }
}

// Where the peer cannot report a stall, only the lease bounds one. So that lease starts short.
void Driver::start_lease_timer(Deadline now) noexcept {
  const auto period =
      peer_reports_stalls_ ? longest_lease_period : lease_period(*entries_[0].set, lease_checks_);
  reactor_.set_timer(*this, DeviceTimer::lease, next_check(now, period));
}

void Driver::start_watchdog() noexcept {
  if (!watchdog_runs_.exchange(true)) {
    reactor_.set_timer(*this, DeviceTimer::watchdog,
                       next_check(Clock::now(), lease_period(*entries_[0].set, 0)));
  }
}

void Driver::check_watchdog() noexcept {
  watchdog_runs_.store(false);  // Either the load below sees a new need, or update_watchdog() sees this.
  if (!watchdog_is_needed_.load()) {
    return;
  }
  if (lease_.is_renewed(Lease::watchdog)) {
    return start_watchdog();
  }
  const base::Held lock(lock_);
  if (mode_ == Mode::polled) {
    take_link_back(Mode::listed, !peer_reports_stalls_);
  }
}

void Driver::take_link_back(Mode mode, bool may_withhold) noexcept {
  lease_checks_ = 0;
  enter(mode);
  guard([&] {
    const bool moved = link_->progress();
    if (moved && may_withhold) {
      lease_.note_stall(engine_.traffic());
    }
    on_traffic(moved);
  });
  settle();
}

void Driver::end_lease() noexcept {
  if (mode_ == Mode::polled) {
    enter(Mode::listed);
    lease_.note_stall(engine_.traffic());
  }
}

void Driver::check_lease() noexcept {
  const Deadline now = Clock::now();
  ++lease_checks_;
  if (had_traffic_.exchange(false, std::memory_order_relaxed)) {
    latest_traffic_ = now;
  }
  const bool in_the_way =
      now - latest_traffic_ > idle_before_unlisting &&
      std::ranges::any_of(entries(), [](const PollSet::Entry& entry) { return entry.set->size() > 1; });
  if (lease_.is_renewed(Lease::expiry) && !in_the_way) {
    return start_lease_timer(now);
  }
  const base::Held lock(lock_);
  lease_timer_runs_ = false;  // A sleeper keeps the lease, and starts this timer again when it wakes.
  if (mode_ == Mode::polled || (mode_ == Mode::slept_on && in_the_way)) {
    take_link_back(in_the_way ? Mode::watched : Mode::listed, !in_the_way);
  }
}

void Driver::count_withheld_turn() noexcept {
  if (mode_ == Mode::polled) {
    enter(Mode::listed);  // It was borrowed until now.
  }
  lease_.count_turn(engine_.traffic());
  if (!lease_.is_withheld()) {
    lease_checks_ = 0;  // The thread's habit may be the same, so the checks start short again.
    lease_timer_runs_ = false;
  }
}

}  // namespace verbena::software
