#include "endpoints/group_queues.hpp"

#include "base/epoll.hpp"
#include "base/scope_exit.hpp"

namespace verbena::detail {

GroupQueues::GroupQueues(const base::Descriptor& epoll)
    : set_([&epoll](int descriptor) { base::add_to_epoll(epoll, descriptor, EPOLLIN); }) {
  base::add_to_epoll(epoll, signal_.descriptor(), EPOLLIN);
}

void GroupQueues::add(std::uint64_t key, const CompletionQueue& queue) {
  const std::scoped_lock lock(mutex_);
  remove_locked(key);
  std::size_t& users = users_[verbs::identity_of(queue)];
  base::ScopeExit undo([&] {
    queues_.erase(key);
    if (users == 0) {
      users_.erase(verbs::identity_of(queue));
    }
  });
  queues_.emplace(key, queue);
  if (users == 0) {
    set_.add(queue, *this);
  }
  ++users;
  undo.dismiss();
}

void GroupQueues::remove(std::uint64_t key) noexcept {
  const std::scoped_lock lock(mutex_);
  remove_locked(key);
}

void GroupQueues::remove_locked(std::uint64_t key) noexcept {
  if (const auto removed = queues_.extract(key)) {
    if (const auto users = users_.find(verbs::identity_of(removed.mapped())); --users->second == 0) {
      users_.erase(users);
      set_.remove(removed.mapped());
    }
  }
}

void GroupQueues::run() noexcept {
  is_armed_.store(false, std::memory_order_relaxed);
  if (is_raised_) {
    const std::scoped_lock lock(signal_mutex_);
    is_raised_ = false;
    signal_.clear();
  }
  set_.run();
}

// This and on_completions() each set their own flag and then read the other's, so one of them sees both.
bool GroupQueues::arm(bool wakes_anyway) noexcept {
  set_.arm();
  is_armed_ = true;
  const bool is_quiet = !has_news();
  if (!is_quiet && wakes_anyway) {
    wake();
  }
  return is_quiet;
}

void GroupQueues::on_completions() noexcept {
  has_news_ = true;
  if (is_armed_) {
    wake();
  }
}

void GroupQueues::wake() noexcept {
  if (const std::scoped_lock lock(signal_mutex_); !is_raised_.exchange(true)) {
    signal_.raise();
  }
}

}  // namespace verbena::detail
