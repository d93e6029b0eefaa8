// The one timer that takes a link back from an application that stays away. It ticks while the link is in
// use, runs once more to trim it, and then stops, so that an idle process uses no CPU.

#include <algorithm>

#include "provider/software/queue_pair/driver.hpp"
#include "provider/software/queue_pair/polling_queue.hpp"
#include "provider/software/queue_pair/test_settings.hpp"

namespace verbena::software {

void Driver::set_tick(Clock::duration period) noexcept {
  reactor_.set_timer(*this, DeviceTimer::tick, base::next_tick(period));
}

// The wait set backs all its sockets up with one timer. A tick for each would cost a loop that has many of
// them more than its own work does.
bool Driver::needs_ticks() const noexcept {
  return place_ != Place::parked || !link_->polls_socket() ||
         has_work_in_hand_.load(std::memory_order_relaxed);
}

void Driver::keep_ticking() noexcept {
  if (std::exchange(pace_, Pace::ticking) != Pace::ticking) {
    set_tick(tuning::tick);
  }
}

void Driver::hurry_tick() noexcept {
  if (has_work_in_hand_.load() && !is_tick_short_.load() && !is_tick_short_.exchange(true)) {
    set_tick(tuning::short_tick);
  }
}

void Driver::set_work_in_hand(bool has_some) noexcept {
  if (!has_some) {
    has_work_in_hand_.store(false, std::memory_order_relaxed);
  } else if (!has_work_in_hand_.exchange(true)) {
    keep_ticking();
    hurry_tick();
  }
}

void Driver::on_tick() noexcept {
  const Deadline now = Clock::now();
  const bool is_quiet = (traffic_.fetch_and(since_wait, std::memory_order_relaxed) & since_tick) == 0;
  if (!is_quiet) {
    latest_traffic_ = now;
  }
  const bool has_gone_quiet = !std::exchange(was_quiet_, is_quiet) && is_quiet;
  const auto has_company = [this](const PollSet::Entry& entry) {
    return twin_of(entry).is_active || entry.queue->poll_set().listed() > 1;
  };
  const bool is_in_the_way =
      now - latest_traffic_ > tuning::silence_before_parking && std::ranges::any_of(entries(), has_company);
  const bool was_visited = was_visited_.exchange(false, std::memory_order_relaxed);
  if (was_visited && !has_gone_quiet && !is_in_the_way) {
    return tick_again();
  }

  const base::Held lock(lock_);
  if (mode_ >= Mode::armed && needs_ticks()) {
    if (!was_visited && !was_visited_.load(std::memory_order_relaxed)) {  // A long call is no absence.
      take_link_back();
    } else if (is_in_the_way && mode_ == Mode::polled && most_listed() > 1) {
      enter(Mode::armed);
      move_to(Place::parked);
    }
    if (has_gone_quiet) {
      guard([this] { link_->on_quiet(); });
    }
    settle();
  }
  if (mode_ == Mode::polled || !is_quiet || (traffic_.load(std::memory_order_relaxed) & since_tick) != 0) {
    pace_ = Pace::ticking;
    if (needs_ticks()) {
      return tick_again();
    }
  }
  is_tick_short_.store(false);
  has_work_in_hand_.store(false, std::memory_order_relaxed);
  rest();
}

void Driver::tick_again() noexcept {
  set_tick(tuning::tick);
  is_tick_short_.store(
      false);  // Either the next line sees new work in hand, or set_work_in_hand() sees this.
  hurry_tick();
}

void Driver::take_link_back() noexcept {
  if (test_settings().lease_is_endless && mode_ == Mode::polled && !link_->polls_socket() &&
      !has_work_in_hand_) {
    return;
  }
  socket_.kept_waiting = tuning::absences_before_sharing;  // A whole tick is no mere preemption.
  guard([this] { on_traffic(link_->progress()); });
  if (mode_ == Mode::polled) {
    enter(Mode::armed);
  }
}

void Driver::plan_trimming() noexcept {
  pace_ = Pace::trimming;
  reactor_.set_timer(*this, DeviceTimer::tick, Clock::now() + tuning::idle_before_trimming);
}

void Driver::rest() noexcept {
  if (pace_ == Pace::ticking) {
    return plan_trimming();
  }
  pace_ = Pace::stopped;
  if (mode_ == Mode::armed) {
    engine_.trim();
    Sleeper::trim();
    guard([this] { link_->trim(); });
    settle();
  }
}

}  // namespace verbena::software
