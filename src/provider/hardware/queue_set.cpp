#include "provider/hardware/queue_set.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <bit>

#include "base/tuning.hpp"
#include "provider/hardware/completion_queue.hpp"

namespace verbena::hardware {

void QueueSet::add(provider::CompletionQueue& queue, base::QueueListener& listener) {
  auto& member = static_cast<CompletionQueue&>(queue);
  const std::scoped_lock lock(mutex_);
  hot_.reserve(std::bit_ceil(members_ + 1));
  {
    const std::scoped_lock arrivals_lock(arrivals_mutex_);
    arrivals_.reserve(hot_.capacity());
  }
  if (member.reports_to_service() && back_up_ == BackUp::unneeded) {
    if (key() == 0) {
      EventThread::reactor().add_unowned(*this);
    }
    EventThread::reactor().watch(*this, interrupts_.epoll().get(), 0);
    enter(BackUp::ticking);
  }
  interrupts_.add(member.interrupts());
  ++members_;
  member.join(*this, listener);
}

void QueueSet::remove(provider::CompletionQueue& queue) noexcept {
  auto& member = static_cast<CompletionQueue&>(queue);
  const std::scoped_lock lock(mutex_);
  interrupts_.remove(*member.interrupts());
  member.leave();
  --members_;
  std::erase_if(hot_, [&](const Hot& hot) { return hot.queue == &member; });
  const std::scoped_lock arrivals_lock(arrivals_mutex_);
  std::erase(arrivals_, &member);
}

void QueueSet::make_hot(CompletionQueue& queue) noexcept {
  const std::scoped_lock lock(arrivals_mutex_);
  arrivals_.push_back(&queue);
}

void QueueSet::poll_hot(std::uint32_t most_empty_runs) noexcept {
  {
    const std::scoped_lock lock(arrivals_mutex_);
    for (CompletionQueue* queue : arrivals_) {
      hot_.push_back({.queue = queue});
    }
    arrivals_.clear();
  }
  std::size_t kept = 0;
  for (Hot hot : hot_) {
    hot.empty_runs = hot.queue->collect_for_set() ? 0 : hot.empty_runs + 1;
    if (hot.empty_runs >= most_empty_runs) {
      hot.queue->arm_for_set();
    } else {
      hot_[kept++] = hot;
    }
  }
  hot_.resize(kept);
}

void QueueSet::run() noexcept {
  const std::scoped_lock lock(mutex_);
  note_visit();
  if (const Deadline now = Clock::now(); std::exchange(is_armed_, false) || now >= next_listening_) {
    next_listening_ = now + base::tuning::listening_interval;
    interrupts_.dispatch();
  }
  poll_hot(base::tuning::empty_runs_before_arming);
}

void QueueSet::arm() noexcept {
  const std::scoped_lock lock(mutex_);
  note_visit();
  is_armed_ = true;
  poll_hot(0);
}

void QueueSet::note_visit() noexcept {
  was_visited_.store(true, std::memory_order_relaxed);
  if (back_up_ > BackUp::ticking) {
    enter(BackUp::ticking);
  }
}

void QueueSet::enter(BackUp state) noexcept {
  back_up_ = state;
  const bool watches = state == BackUp::watching || state == BackUp::serving;
  EventThread::reactor().change(*this, interrupts_.epoll().get(), watches ? EPOLLIN : 0U);
  if (!watches) {
    EventThread::reactor().set_timer(*this, WatcherTimer::reminder, base::next_tick(base::tuning::absence));
  }
}

void QueueSet::on_ready() {
  const std::scoped_lock lock(mutex_);
  if (back_up_ == BackUp::watching) {
    enter(BackUp::doubting);
  } else if (back_up_ == BackUp::serving) {
    interrupts_.dispatch();
    poll_hot(0);
  }
}

void QueueSet::on_timer(base::Reactor::Timer /*timer*/) {
  if (was_visited_.exchange(false, std::memory_order_relaxed)) {
    return EventThread::reactor().set_timer(*this, WatcherTimer::reminder,
                                            base::next_tick(base::tuning::absence));
  }
  const std::scoped_lock lock(mutex_);
  // A loop that has left without arming the set is not asleep on it.
  enter(back_up_ == BackUp::ticking && is_armed_ ? BackUp::watching : BackUp::serving);
  if (back_up_ == BackUp::serving) {
    poll_hot(0);
  }
}

}  // namespace verbena::hardware
