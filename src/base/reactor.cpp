#include "base/reactor.hpp"

#include <algorithm>
#include <climits>

#include "base/epoll.hpp"
#include "base/thread.hpp"

namespace verbena::base {
namespace {

/// Clients count from 1.
constexpr std::uint64_t timers_changed_id = 0;

}  // namespace

Reactor::Reactor(std::string thread_name) : epoll_(open_epoll("create an epoll set")) {
  add_to_epoll(epoll_, timers_changed_.descriptor(), EPOLLIN, {.u64 = timers_changed_id});
  start_thread(std::move(thread_name), [this] { run(); }).detach();
}

void Reactor::add(Client& client) {
  Entry entry{.client = client.shared_from_this()};
  for (Slot& slot : entry.timers) {
    Alarms one{Alarm{}};
    slot.idle = one.extract(one.begin());
  }
  const std::scoped_lock lock(mutex_);
  client.id_ = ++latest_id_;
  clients_.emplace(client.id_, std::move(entry));
}

void Reactor::remove(Client& client) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto found = clients_.find(client.id_); found != clients_.end()) {
    for (Slot& slot : found->second.timers) {
      cancel(slot);
    }
    clients_.erase(found);
  }
}

void Reactor::watch(const Client& client, int descriptor, std::uint32_t events) {
  add_to_epoll(epoll_, descriptor, events, {.u64 = client.id_});
}

void Reactor::change(const Client& client, int descriptor, std::uint32_t events) noexcept {
  control_epoll(epoll_, EPOLL_CTL_MOD, descriptor, events, {.u64 = client.id_});
}

void Reactor::unwatch(int descriptor) noexcept { control_epoll(epoll_, EPOLL_CTL_DEL, descriptor); }

void Reactor::cancel(Slot& slot) noexcept {
  if (slot.idle.empty()) {
    slot.idle = alarms_.extract(slot.pending);
  }
}

void Reactor::set_timer(const Client& client, Timer timer, Deadline deadline) noexcept {
  std::unique_lock lock(mutex_);
  const auto found = clients_.find(client.id_);
  if (found == clients_.end()) {
    return;
  }
  Slot& slot = found->second.timers[static_cast<std::size_t>(timer)];
  cancel(slot);
  if (deadline == Deadline::max()) {
    return;
  }
  slot.idle.value() = {.deadline = deadline, .client = client.id_, .timer = timer};
  slot.pending = alarms_.insert(std::move(slot.idle)).position;
  slot.idle = {};
  if (deadline < asleep_until_) {
    asleep_until_ = Deadline::min();
    lock.unlock();
    timers_changed_.raise();
  }
}

int Reactor::timeout_in_milliseconds() noexcept {
  const std::scoped_lock lock(mutex_);
  asleep_until_ = alarms_.empty() ? Deadline::max() : alarms_.begin()->deadline;
  if (alarms_.empty()) {
    return -1;
  }
  const Deadline now = Clock::now();
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(std::max(asleep_until_, now) - now);
  return static_cast<int>(std::min<std::int64_t>(left.count(), INT_MAX));
}

std::shared_ptr<Reactor::Client> Reactor::find(std::uint64_t id) noexcept {
  const std::scoped_lock lock(mutex_);
  asleep_until_ = Deadline::min();
  const auto found = clients_.find(id);
  return found != clients_.end() ? found->second.client : nullptr;
}

void Reactor::fire_timers() noexcept {
  // A timer that is set again for the present waits for the next round, so that descriptors get their turn.
  const Deadline now = Clock::now();
  std::unique_lock lock(mutex_);
  asleep_until_ = Deadline::min();
  while (!alarms_.empty() && alarms_.begin()->deadline < now) {
    const Alarm alarm = *alarms_.begin();
    Entry& entry = clients_.find(alarm.client)->second;
    cancel(entry.timers[static_cast<std::size_t>(alarm.timer)]);
    std::shared_ptr<Client> client = entry.client;
    lock.unlock();
    client->on_timer(alarm.timer);
    client.reset();
    lock.lock();
  }
}

void Reactor::run() noexcept {
  constexpr int batch = 64;
  std::array<epoll_event, batch> events{};
  while (true) {
    for (const epoll_event& event : take_events(epoll_, events, timeout_in_milliseconds())) {
      if (event.data.u64 == timers_changed_id) {
        timers_changed_.clear();
      } else if (const auto client = find(event.data.u64)) {
        client->on_ready();
      }
    }
    fire_timers();
  }
}

}  // namespace verbena::base
