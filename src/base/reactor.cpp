#include "base/reactor.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/epoll.hpp"
#include "base/logging.hpp"
#include "base/scope_exit.hpp"
#include "base/thread.hpp"
#include "base/timerfd.hpp"

namespace verbena::base {
namespace {

/// Since Linux 6.12, a thread with a short time slice runs as soon as it is woken, where it would wait for up
/// to a tick beside a thread that spins. Its share of the CPU stays the same. Earlier kernels ignore this.
void ask_for_short_slices() noexcept {
  struct {  // `sched_attr`, which the C library lacks.
    std::uint32_t size;
    std::uint32_t policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime;
    std::uint64_t deadline;
    std::uint64_t period;
  } attributes{};
  if (::syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0 &&
      attributes.policy == SCHED_OTHER) {
    attributes.runtime = 100'000;
    ::syscall(SYS_sched_setattr, 0, &attributes, 0);
  }
}

class ReadingClient final : public Reactor::Client {
 public:
  ReadingClient(Reactor& reactor, int descriptor, std::function<bool()> step) noexcept
      : reactor_(reactor), descriptor_(descriptor), step_(std::move(step)) {}

  void on_ready() override {
    if (!step_()) {
      reactor_.unwatch(descriptor_);
      reactor_.remove(*this);
    }
  }

 private:
  Reactor& reactor_;
  int descriptor_;
  std::function<bool()> step_;
};

}  // namespace

Reactor::Reactor(std::string thread_name)
    : epoll_(open_epoll("create an epoll set")), timerfd_(open_timerfd()) {
  add_to_epoll(epoll_, timerfd_.get(), EPOLLIN, {.u64 = 0});
  start_thread(std::move(thread_name), [this] { run(); }).detach();
}

void Reactor::add(Client& client, std::shared_ptr<Client> owner) {
  Entry entry{.client = client.weak_from_this(), .owner = std::move(owner)};
  for (Slot& slot : entry.timers) {
    Alarms one{Alarm{}};
    slot.idle = one.extract(one.begin());
  }
  const std::scoped_lock lock(mutex_);
  client.key_ = ++latest_key_;
  clients_.emplace(client.key_, std::move(entry));
}

void Reactor::remove(const Client& client) noexcept {
  decltype(clients_)::node_type removed;  // Destroyed outside the lock.
  const std::scoped_lock lock(mutex_);
  removed = clients_.extract(client.key_);
  if (removed) {
    for (Slot& slot : removed.mapped().timers) {
      cancel(slot);
    }
  }
}

std::shared_ptr<Reactor::Client> Reactor::find(Key key) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = clients_.find(key);
  return found != clients_.end() ? found->second.client.lock() : nullptr;
}

std::vector<Reactor::Key> Reactor::keys() {
  const std::scoped_lock lock(mutex_);
  std::vector<Key> keys(clients_.size());
  std::ranges::transform(clients_, keys.begin(), [](const auto& entry) { return entry.first; });
  return keys;
}

void Reactor::watch(const Client& client, int descriptor, std::uint32_t events) {
  add_to_epoll(epoll_, descriptor, events, {.u64 = client.key_});
}

void Reactor::change(const Client& client, int descriptor, std::uint32_t events) noexcept {
  control_epoll(epoll_, EPOLL_CTL_MOD, descriptor, events, {.u64 = client.key_});
}

void Reactor::unwatch(int descriptor) noexcept { control_epoll(epoll_, EPOLL_CTL_DEL, descriptor); }

void Reactor::serve(int descriptor, std::function<bool()> step) {
  const auto client = std::make_shared<ReadingClient>(*this, descriptor, std::move(step));
  add(*client);
  ScopeExit undo([&] { remove(*client); });
  watch(*client, descriptor, EPOLLIN);
  undo.dismiss();
}

void Reactor::cancel(Slot& slot) noexcept {
  if (slot.idle.empty()) {
    slot.idle = alarms_.extract(slot.pending);
  }
}

void Reactor::set_timer(Key key, Timer timer, Deadline deadline) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = clients_.find(key);
  if (found == clients_.end()) {
    return;
  }
  Slot& slot = found->second.timers.at(timer.index);
  cancel(slot);
  if (deadline == Deadline::max()) {
    return;
  }
  slot.idle.value() = {.deadline = deadline, .client = key, .timer = timer};
  slot.pending = alarms_.insert(std::move(slot.idle)).position;
  slot.idle = {};
  if (asleep_ && deadline < armed_for_) {
    arm(deadline);
  }
}

void Reactor::arm(Deadline deadline) noexcept {
  set_timerfd(timerfd_, deadline);
  armed_for_ = deadline;
}

bool Reactor::prepare_to_sleep() noexcept {
  const std::scoped_lock lock(mutex_);
  const Deadline next = alarms_.empty() ? Deadline::max() : alarms_.begin()->deadline;
  asleep_ = next > Clock::now() && tasks_.empty();
  if (asleep_ && next != armed_for_) {
    arm(next);
  }
  return asleep_;
}

template <typename Call>
void Reactor::dispatch(Key key, Call call) noexcept {
  try {
    if (const auto client = find(key)) {
      call(*client);
    }
  } catch (const std::exception& error) {
    log(LogLevel::error, "a background thread goes on after: {}", error.what());
    std::this_thread::sleep_for(std::chrono::milliseconds(2));  // The descriptor may still be ready.
  }
}

void Reactor::fire_timers() noexcept {
  // A timer that is set again for the present waits for the next round, so that descriptors get their turn.
  const Deadline now = Clock::now();
  std::unique_lock lock(mutex_);
  while (!alarms_.empty() && alarms_.begin()->deadline < now) {
    const Alarm alarm = *alarms_.begin();
    cancel(clients_.find(alarm.client)->second.timers[alarm.timer.index]);
    lock.unlock();
    dispatch(alarm.client, [&](Client& client) { client.on_timer(alarm.timer); });
    lock.lock();
  }
}

void Reactor::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (std::exchange(asleep_, false)) {
    arm(Deadline());
  }
}

void Reactor::run_tasks() noexcept {
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (const auto& task : tasks) {
    try {
      task();
    } catch (const std::exception& error) {
      log(LogLevel::error, "a background thread goes on after: {}", error.what());
    }
  }
}

void Reactor::run() noexcept {
  constexpr int batch = 64;
  std::array<epoll_event, batch> storage{};
  ask_for_short_slices();
  while (true) {
    const auto events = take_events(epoll_, storage, prepare_to_sleep() ? -1 : 0);
    {
      const std::scoped_lock lock(mutex_);
      asleep_ = false;
    }
    for (const epoll_event& event : events) {
      dispatch(event.data.u64, [](Client& client) { client.on_ready(); });
    }
    fire_timers();
    run_tasks();
  }
}

}  // namespace verbena::base
