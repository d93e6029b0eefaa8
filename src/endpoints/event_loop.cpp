#include "endpoints/event_loop.hpp"

#include <algorithm>
#include <array>

#include "base/cancellation.hpp"
#include "base/epoll.hpp"
#include "base/scope_exit.hpp"
#include "base/thread.hpp"
#include "base/tuning.hpp"

namespace verbena::detail {
namespace {

constexpr std::chrono::milliseconds min_event_timeout{2000};
constexpr std::string_view creating_group = "create an endpoint group";

}  // namespace

/// Marks the current thread as inside a loop. They nest, since one group's callback may drive another group.
class EventLoop::Inside {
 public:
  enum class As : std::uint8_t { thread, round };

  Inside(const EventLoop& loop, As role) noexcept
      : loop_(loop), role_(role), outer_(std::exchange(innermost(), this)) {}
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { innermost() = outer_; }

  static std::optional<As> of(const EventLoop& loop) noexcept {
    for (const Inside* scope = innermost(); scope != nullptr; scope = scope->outer_) {
      if (&scope->loop_ == &loop) {
        return scope->role_;
      }
    }
    return std::nullopt;
  }

  static const Inside*& innermost() noexcept {
    static constinit thread_local const Inside* scope = nullptr;
    return scope;
  }

 private:
  const EventLoop& loop_;
  const As role_;
  const Inside* outer_;
};

EventLoop::Threadless::Threadless(const base::Descriptor& inner)
    : epoll(base::open_epoll(creating_group)), queues(inner) {
  base::add_to_epoll(epoll, inner.get(), EPOLLIN);
  base::add_to_epoll(epoll, taken.descriptor(), EPOLLIN);
}

EventLoop::EventLoop(const GroupOptions& options, std::function<std::size_t()> extra)
    : event_timeout_(std::max(options.event_timeout, min_event_timeout)),
      reporter_(options.on_error),
      extra_(std::move(extra)),
      epoll_(base::open_epoll(creating_group)) {
  base::add_to_epoll(epoll_, tasks_ready_.descriptor(), EPOLLIN);
  if (options.threadless) {
    threadless_.emplace(epoll_);
  }
}

bool EventLoop::is_inside() const noexcept { return Inside::of(*this).has_value(); }
bool EventLoop::is_inside_any() noexcept { return Inside::innermost() != nullptr; }
bool EventLoop::is_in_round() const noexcept { return Inside::of(*this) == Inside::As::round; }

void EventLoop::watch(int descriptor, Task handler) {
  const std::scoped_lock lock(mutex_);
  base::add_to_epoll(epoll_, descriptor, EPOLLIN, {.ptr = &handlers_.emplace_back(std::move(handler))});
}

void EventLoop::unwatch(int descriptor) noexcept { base::control_epoll(epoll_, EPOLL_CTL_DEL, descriptor); }

void EventLoop::post(Task task) {
  std::list<Task> one;
  one.push_back(std::move(task));
  post_reserved(std::move(one));
}

void EventLoop::post_reserved(std::list<Task> tasks) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!stopping_) {
    tasks_.splice(tasks_.end(), tasks);
    tasks_ready_.raise();
  }
}

void EventLoop::add_queue(std::uint64_t key, const CompletionQueue& queue) {
  threadless_->queues.add(key, queue);
}

void EventLoop::forget_queue(std::uint64_t key) noexcept {
  if (threadless_) {
    threadless_->queues.remove(key);
  }
}

void EventLoop::add_thread(std::string name, Task body, const std::vector<unsigned>& cpus,
                           std::shared_ptr<void> keep_alive) {
  if (stopping_) {
    throw Error(Errc::closed, "start the thread " + name, "the group is closed");
  }
  threads_.reserve(threads_.size() + 1);  // A running thread must not be dropped.
  threads_.push_back(base::start_thread(
      std::move(name),
      [this, body = std::move(body), keep_alive = std::move(keep_alive)] {
        const Inside inside(*this, Inside::As::thread);
        reporter_.guard("run a thread of the group", body);
      },
      cpus));
}

void EventLoop::start(std::shared_ptr<void> keep_alive) {
  const std::scoped_lock lock(mutex_);
  if (threadless_ || has_thread_) {
    return;
  }
  add_thread("verbena-events", [this] { run(); }, {}, std::move(keep_alive));
  has_thread_ = true;
}

void EventLoop::run() {
  while (!finished_) {
    const Timeout timeout = connecting_ != 0 ? Timeout(event_timeout_) : forever;
    if (base::wait_readable(epoll_.get(), timeout.deadline())) {
      take_turn(Deadline::max());
    } else if (const std::size_t waiting = connecting_; waiting != 0) {
      base::log(LogLevel::warning, "no connection event came for {} ms; connections on their way up: {}",
                event_timeout_.count(), waiting);
    }
  }
}

void EventLoop::start_thread(std::string name, Task body, const std::vector<unsigned>& cpus,
                             std::shared_ptr<void> keep_alive) {
  const std::scoped_lock lock(mutex_);
  add_thread(std::move(name), std::move(body), cpus, std::move(keep_alive));
}

void EventLoop::stop(Task last) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(stopping_, true)) {
    last_ = std::move(last);
    tasks_.splice(tasks_.end(), finish_);
    tasks_ready_.raise();
  }
}

void EventLoop::join() noexcept {
  std::unique_lock lock(mutex_);
  const bool has_thread = has_thread_;
  const bool is_nested = turn_holder_ == std::this_thread::get_id();
  lock.unlock();
  if (is_nested) {  // A handler is destroying the group, so the rest cannot wait for it to return.
    while (run_round() != 0) {
    }
  } else if (!has_thread) {
    while (take_turn(Deadline::max()) != 0) {
    }
  }

  // After stop() no thread is added. A second caller waits here until the first has joined them all.
  const base::CancellationGuard no_cancel;
  const std::scoped_lock joining(joining_);
  for (std::thread& thread : std::exchange(threads_, {})) {
    if (thread.get_id() == std::this_thread::get_id()) {
      thread.detach();
    } else {
      thread.join();
    }
  }
}

std::size_t EventLoop::take_turn(Deadline deadline, bool is_blocked_call) {
  const base::CancellationGuard no_cancel;
  std::unique_lock lock(mutex_);
  if (!changed_.wait_until(lock, deadline, [this] { return turn_holder_ == std::thread::id(); })) {
    return 0;
  }
  turn_holder_ = std::this_thread::get_id();
  lock.unlock();
  const std::size_t handled = run_round();
  // The round has ended the arming, on which another thread may be asleep.
  if (threadless_ && (threadless_->is_armed || blocked_calls_ > (is_blocked_call ? 1U : 0U))) {
    threadless_->queues.arm(true);
  }
  lock.lock();
  turn_holder_ = {};
  if (handled != 0) {
    notify_locked();
  } else {
    changed_.notify_all();
  }
  return handled;
}

bool EventLoop::run_between_rounds(const Task& task) noexcept {
  std::unique_lock lock(mutex_);
  const std::thread::id holder = turn_holder_;
  if (holder != std::thread::id() && holder != std::this_thread::get_id()) {
    return false;
  }
  turn_holder_ = std::this_thread::get_id();
  lock.unlock();
  reporter_.guard("deliver completions", task);
  lock.lock();
  turn_holder_ = holder;
  changed_.notify_all();
  return true;
}

std::size_t EventLoop::run_round() noexcept {
  const Inside inside(*this, Inside::As::round);
  std::array<epoll_event, 16> events{};
  const auto ready = finished_ ? std::span<const epoll_event>() : base::take_events(epoll_, events);
  std::size_t handled = 0;
  for (const epoll_event& event : ready) {
    if (const auto* handler = static_cast<const Task*>(event.data.ptr); handler != nullptr && !finished_) {
      reporter_.guard("handle an event", *handler);
      ++handled;
    }
  }
  handled += run_tasks();
  if (threadless_ && !drained_) {
    threadless_->queues.run();
    reporter_.guard("make progress", [&] { handled += extra_(); });
    handled += threadless_->queues.take_news() ? 1U : 0U;
    drained_ = finished_ && handled == 0;
  }
  return handled;
}

std::size_t EventLoop::run_tasks() noexcept {
  std::unique_lock lock(mutex_);
  const std::size_t due = tasks_.size();
  for (std::size_t left = due; left > 0 && !tasks_.empty(); --left) {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    if (tasks_.empty() && !stopping_) {
      tasks_ready_.clear();
    }
    lock.unlock();
    reporter_.guard("run a callback", task);
    task = nullptr;  // It may hold the last reference to an endpoint.
    lock.lock();
  }
  return due;
}

void EventLoop::require_threadless(std::string_view operation) const {
  if (!threadless_) {
    throw Error(Errc::invalid_state, operation, "the group has a thread of its own",
                "set GroupOptions::threadless");
  }
}

std::size_t EventLoop::progress() {
  require_threadless("make progress");
  if (is_inside()) {
    return 0;
  }
  threadless_->is_armed.store(false, std::memory_order_relaxed);
  return take_turn(Deadline::max());
}

void EventLoop::progress_for_library() {
  if (!is_inside() && take_turn(Deadline::max()) != 0) {
    note_taken();
  }
}

bool EventLoop::take_news() noexcept {
  const std::scoped_lock lock(mutex_);
  const bool taken = std::exchange(threadless_->is_taken, false) && threadless_->taken.clear();
  return std::exchange(threadless_->has_news, false) || taken;
}

bool EventLoop::arm(bool spins_here) {
  require_threadless("arm a group");
  Threadless& own = *threadless_;
  const std::scoped_lock spinning(own.spinning);
  if (take_news() || own.queues.has_news()) {
    own.spinner.on_work();
    return false;
  }
  for (std::uint32_t round = 1; own.spinner.keep_spinning(); ++round) {
    if (!spins_here) {
      return false;
    }
    own.queues.run();
    if (own.queues.has_news() ||
        (round % base::tuning::polls_per_descriptor_poll == 0 && base::wait_readable(own.epoll.get(), {}))) {
      if (blocked_calls_ != 0) {
        own.queues.arm(true);  // Spinning has ended the arming, and the caller may never come round again.
      }
      return false;
    }
  }
  own.is_armed = true;
  return own.queues.arm(false) && !take_news();
}

int EventLoop::descriptor() const {
  require_threadless("get a group's descriptor");
  return threadless_->epoll.get();
}

bool EventLoop::help(Deadline deadline) {
  if (take_turn(deadline, true) == 0 && (Clock::now() >= deadline || threadless_->queues.arm(false))) {
    return false;
  }
  note_taken();
  return true;
}

void EventLoop::note_taken() noexcept {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(threadless_->is_taken, true)) {
    threadless_->taken.raise();
  }
}

bool EventLoop::wait_until(std::string_view operation, Deadline deadline, const std::function<bool()>& done) {
  const std::size_t own_share = threadless_ && !is_inside() ? 1 : 0;
  blocked_calls_ += own_share;
  const base::ScopeExit leave([&] { blocked_calls_ -= own_share; });
  while (true) {
    std::unique_lock lock(mutex_);
    const std::uint64_t seen = generation_;
    lock.unlock();
    if (done()) {
      return true;
    }
    const bool inside = is_inside();
    const bool helped = threadless_ && !inside && help(deadline);
    if (Clock::now() >= deadline) {
      return done();
    }
    if (inside) {
      throw Error(Errc::invalid_state, operation, "a callback cannot wait for its own group",
                  "use the form of the call that does not block");
    }
    if (!helped) {
      sleep(seen, deadline);
    }
  }
}

void EventLoop::sleep(std::uint64_t seen, Deadline deadline) {
  std::unique_lock lock(mutex_);
  const auto may_watch = [this] { return threadless_ && !threadless_->has_sleeper; };
  const base::CancellationGuard no_cancel;
  changed_.wait_until(lock, deadline, [&] { return generation_ != seen || may_watch(); });
  if (generation_ != seen || !may_watch()) {
    return;
  }
  threadless_->has_sleeper = true;
  lock.unlock();
  std::array watched{pollfd{.fd = epoll_.get(), .events = POLLIN, .revents = 0},
                     pollfd{.fd = threadless_->wakeup.descriptor(), .events = POLLIN, .revents = 0}};
  base::poll_until(watched, deadline);
  lock.lock();
  threadless_->has_sleeper = false;
  if (generation_ != seen) {
    threadless_->wakeup.clear();
  }
  changed_.notify_all();
}

void EventLoop::notify() noexcept {
  const std::scoped_lock lock(mutex_);
  notify_locked();
}

void EventLoop::notify_locked() noexcept {
  ++generation_;
  changed_.notify_all();
  if (threadless_) {
    threadless_->has_news = true;
    if (threadless_->has_sleeper) {
      threadless_->wakeup.raise();
    }
  }
}

}  // namespace verbena::detail
