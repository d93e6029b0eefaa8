#include "sockets/service.hpp"

#include <algorithm>
#include <thread>

#include "base/logging.hpp"
#include "base/thread.hpp"

namespace verbena::sockets {
namespace {

/// A connection is left to the service once a whole tick has passed in which nobody polled it.
constexpr std::chrono::milliseconds tick_interval{2};
/// Events taken from one source before the others get their turn.
constexpr int events_per_turn = 64;

}  // namespace

Service::Service() {
  base::start_thread("verbena-sockets", [this] { run(); }).detach();
}

DeviceShare Service::share_for(const Device& device) {
  const std::scoped_lock lock(mutex_);
  for (const DeviceShare& share : shares_) {
    if (share.domain.device() == device) {
      return share;
    }
  }
  shares_.push_back({.domain = ProtectionDomain(device), .channel = CompletionChannel(device)});
  changed_.raise();
  return shares_.back();
}

Service::Token Service::join(std::shared_ptr<Member> member) {
  const std::scoped_lock lock(mutex_);
  const Token token = ++last_token_;
  if (const std::size_t needed = members_.size() + ticking_.size() + 1; ticking_.capacity() < needed) {
    ticking_.reserve(2 * needed);
  }
  Timers timer{{Deadline::max(), token}};
  Entry& entry = members_[token];
  entry = {.member = std::move(member), .timer = timers_.insert(timer.extract(timer.begin())).position};
  return token;
}

void Service::leave(Token token) noexcept {
  decltype(members_)::node_type gone;  // Destroyed outside the lock.
  const std::scoped_lock lock(mutex_);
  gone = members_.extract(token);
  if (gone) {
    timers_.erase(gone.mapped().timer);
  }
}

void Service::wake_by(Deadline deadline) noexcept {
  if (deadline < asleep_until_) {
    asleep_until_ = Deadline::min();
    changed_.raise();
  }
}

void Service::start_ticks(Token token) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = members_.find(token);
  if (found == members_.end() || std::exchange(found->second.ticking, true)) {
    return;
  }
  ticking_.push_back(token);
  if (next_tick_ == Deadline::max()) {
    next_tick_ = Clock::now() + tick_interval;
    wake_by(next_tick_);
  }
}

void Service::move_timer(Entry& entry, Deadline deadline) noexcept {
  auto node = timers_.extract(entry.timer);
  node.value().first = deadline;
  entry.timer = timers_.insert(std::move(node)).position;
}

void Service::set_timer(Token token, Deadline deadline) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto found = members_.find(token); found != members_.end()) {
    move_timer(found->second, deadline);
    wake_by(deadline);
  }
}

std::shared_ptr<Service::Member> Service::find(Token token) {
  const std::scoped_lock lock(mutex_);
  const auto found = members_.find(token);
  return found != members_.end() ? found->second.member : nullptr;
}

void Service::run() noexcept {
  while (true) {
    try {
      serve_once();
    } catch (const std::exception& error) {
      base::log(LogLevel::error, "the sockets' thread goes on after: {}", error.what());
      std::this_thread::sleep_for(tick_interval);
    }
  }
}

void Service::serve_once() {
  constexpr std::size_t first_channel = 2;
  std::unique_lock lock(mutex_);
  watched_.assign({{.fd = changed_.descriptor(), .events = POLLIN, .revents = 0},
                   {.fd = events_.descriptor(), .events = POLLIN, .revents = 0}});
  watched_shares_ = shares_;
  for (const DeviceShare& share : watched_shares_) {
    watched_.push_back({.fd = share.channel.descriptor(), .events = POLLIN, .revents = 0});
  }
  const Deadline deadline = std::min(next_tick_, timers_.empty() ? Deadline::max() : timers_.begin()->first);
  asleep_until_ = deadline;
  lock.unlock();
  base::poll_until(watched_, deadline);
  lock.lock();
  asleep_until_ = Deadline::min();
  lock.unlock();

  if (watched_[0].revents != 0) {
    changed_.clear();
  }
  if (watched_[1].revents != 0) {
    take_connection_events();
  }
  for (std::size_t index = 0; index < watched_shares_.size(); ++index) {
    const CompletionChannel& channel = watched_shares_[index].channel;
    if (watched_[first_channel + index].revents != 0 && !take_completion_events(channel)) {
      const std::scoped_lock relock(mutex_);
      std::erase_if(shares_, [&](const DeviceShare& share) { return share.channel == channel; });
    }
  }
  tick();
  fire_timers();
}

void Service::take_connection_events() {
  for (int turn = 0; turn < events_per_turn; ++turn) {
    const std::optional<ConnectionEvent> event = events_.get_event(Clock::duration::zero());
    if (!event) {
      return;
    }
    if (const auto member = find((event->listener ? event->listener : event->id).context())) {
      member->on_connection_event(*event);
    }
  }
}

/// Returns false if the device is gone. Its connections hear of that through their own events.
bool Service::take_completion_events(const CompletionChannel& channel) {
  for (int turn = 0; turn < events_per_turn; ++turn) {
    std::optional<CompletionQueue> queue;
    try {
      queue = channel.get_event(Clock::duration::zero());
    } catch (const Error&) {
      return false;
    }
    if (!queue) {
      break;
    }
    if (const auto member = find(queue->context())) {
      member->on_completion_event();
    }
  }
  return true;
}

void Service::tick() {
  std::unique_lock lock(mutex_);
  if (Clock::now() < next_tick_) {
    return;
  }
  next_tick_ = Deadline::max();
  // From the back, and in place: those that ask for the next tick meanwhile end up behind `due`.
  for (std::size_t due = ticking_.size(); due-- > 0;) {
    const Token token = std::exchange(ticking_[due], ticking_.back());
    ticking_.pop_back();
    if (const auto found = members_.find(token); found != members_.end()) {
      found->second.ticking = false;
      std::shared_ptr<Member> member = found->second.member;
      lock.unlock();
      if (std::exchange(member, nullptr)->on_tick()) {
        start_ticks(token);
      }
      lock.lock();
    }
  }
}

void Service::fire_timers() {
  const Deadline now = Clock::now();
  while (true) {
    std::shared_ptr<Member> member;
    {
      const std::scoped_lock lock(mutex_);
      if (timers_.empty() || timers_.begin()->first > now) {
        return;
      }
      Entry& entry = members_.at(timers_.begin()->second);
      move_timer(entry, Deadline::max());
      member = entry.member;
    }
    member->on_timer();
  }
}

}  // namespace verbena::sockets
