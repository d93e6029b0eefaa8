#include "provider/software/queue_pair/polling_queue.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/scope_exit.hpp"
#include "base/tuning.hpp"
#include "provider/software/queue_pair/driver.hpp"
#include "provider/software/tuning.hpp"

namespace verbena::software {

PollingQueue::PollingQueue(std::shared_ptr<provider::Device> device, provider::CompletionQueueSetup setup)
    : CompletionQueue(std::move(device), std::move(setup)) {
  Sleeper::prepare();
}

PollingQueue::~PollingQueue() { Sleeper::trim(); }

void PollingQueue::add(PollSet::Entry& entry) {
  const std::scoped_lock lock(members_mutex_);
  poll_set_.add(entry);
  if (order_) {
    order_->add(entry);
  }
  if (hub_) {
    entry.driver->join_hub(entry, *hub_);
  }
}

void PollingQueue::remove(PollSet::Entry& entry) noexcept {
  const std::scoped_lock lock(members_mutex_);
  entry.driver->leave_hub(entry);
  if (order_) {
    order_->remove(entry);
  }
  poll_set_.remove(entry);
}

void PollingQueue::join(const std::shared_ptr<PollingQueue>& hub, base::QueueListener& listener) {
  const std::scoped_lock lock(members_mutex_);
  base::ScopeExit undo([this] { leave_hub_locked(); });
  hub_ = hub;
  has_hub_ = true;
  set_listener(&listener);
  for (PollSet::Entry* entry : poll_set_.members()) {
    if (entry != nullptr) {
      entry->driver->join_hub(*entry, *hub);
    }
  }
  undo.dismiss();
}

void PollingQueue::leave_hub() noexcept {
  const std::scoped_lock lock(members_mutex_);
  leave_hub_locked();
}

void PollingQueue::leave_hub_locked() noexcept {
  set_listener(nullptr);
  for (PollSet::Entry* entry : poll_set_.members()) {
    if (entry != nullptr) {
      entry->driver->leave_hub(*entry);
    }
  }
  has_hub_ = false;
  hub_.reset();
}

std::shared_ptr<PollingQueue> PollingQueue::hub() noexcept {
  const std::scoped_lock lock(members_mutex_);
  return hub_;
}

void PollingQueue::run_as_hub() noexcept {
  note_visit();
  if (is_awaited()) {
    set_awaited_by_loop(false);
    // The loop has probably been woken, and its descriptors stay readable until they are dealt with.
    if (wait_set() != nullptr) {
      run_signaled_links();
    }
  } else {
    run_links();
  }
}

void PollingQueue::arm_as_hub() noexcept {
  set_awaited_by_loop(true);
  prepare_links();
}

// A program may poll the queue and never run its set, so this does what the hub would.
void PollingQueue::poll_as_member(bool has_delivered) noexcept {
  if (has_delivered) {
    return tell_listener();
  }
  if (const std::shared_ptr<PollingQueue> host = has_entries() ? nullptr : hub()) {
    host->note_visit();
    if (host->wait_set() != nullptr && poll_set_.has_unlisted() && host->is_listening_due()) {
      host->run_signaled_links();
    }
  }
}

void PollingQueue::take_rings() noexcept {
  std::array<Bell::Token, 16> storage;
  const auto consuming = begin_consuming();
  const std::span<const Bell::Token> tokens = wait_set()->take_rings(storage);
  if (tokens.empty()) {
    return;
  }
  const std::uint32_t events_before = events_raised();
  const bool may_have_been_seen = wait_set()->bell_listeners().channel;
  for (const Bell::Token token : tokens) {
    poll_set_.visit(Waker::entry_of(token),
                    [&](PollSet::Entry& entry) { entry.driver->on_ring(Waker::kind_of(token)); });
  }
  if (may_have_been_seen) {
    account_for_wake_up(events_before);
  }
  update_listeners();
}

void PollingQueue::take_ready_sockets() noexcept {
  std::array<epoll_event, 64> storage;
  for (const epoll_event& event : wait_set()->ready_sockets(storage)) {
    poll_set_.visit(event.data.u32, [](PollSet::Entry& entry) { entry.driver->on_input(); });
  }
}

void PollingQueue::run_signaled_links() noexcept {
  take_ready_sockets();
  take_rings();
}

// A thread that has polled this often since it last listened is spinning, and will soon be back. It reads the
// clock each time that the count has doubled, so at any steady pace it is late by one interval at most.
[[gnu::always_inline]] inline bool PollingQueue::may_skip_listening() noexcept {
  const std::uint32_t polls = polls_since_listening_.load(std::memory_order_relaxed) + 1;
  polls_since_listening_.store(polls, std::memory_order_relaxed);
  return polls > tuning::polls_per_clock_reading && !std::has_single_bit(polls) &&
         polls % tuning::most_polls_between_clock_readings != 0;
}

bool PollingQueue::is_listening_due() noexcept {
  const Deadline now = Clock::now();
  if (now < next_listening_.load(std::memory_order_relaxed)) {
    return false;
  }
  polls_since_listening_.store(0, std::memory_order_relaxed);
  next_listening_.store(now + base::tuning::listening_interval, std::memory_order_relaxed);
  return true;
}

void PollingQueue::listen_if_due() noexcept {
  note_visit();
  take_ready_sockets();
  if (is_listening_due()) {
    take_rings();
  }
}

[[gnu::always_inline]] inline void PollingQueue::drive(PollArray& array) noexcept {
  poll_set_.for_each([&](PollSet::Entry& entry) { return entry.driver->poll(entry, array); });
  if (has_hub_.load(std::memory_order_relaxed)) [[unlikely]] {
    poll_as_member(array.count != 0);
  } else if (wait_set() != nullptr && poll_set_.has_unlisted() && !may_skip_listening()) [[unlikely]] {
    listen_if_due();
  }
}

void PollingQueue::run_links() noexcept {
  PollArray no_room{.queue = this, .completions = nullptr, .capacity = 0, .count = 0};
  drive(no_room);
}

std::uint32_t PollingQueue::take_in_order(std::span<WorkCompletion> completions) noexcept {
  const std::uint32_t count =
      order_->is_mixed() ? order_->pop(completions) : pop(completions.data(), completions.size());
  order_->await_receipts_for(completions.first(count));
  return count;
}

[[gnu::noinline]] PollResult PollingQueue::drive_and_pop(std::span<WorkCompletion> completions) noexcept {
  PollArray array{
      .queue = this,
      .completions = completions.data(),
      .capacity = static_cast<std::uint32_t>(std::min<std::size_t>(completions.size(), UINT32_MAX)),
      .count = 0};
  if (order_) {
    order_->prepare_for_poll();
    array.capacity = order_->is_mixed() ? 0 : array.capacity;
  }
  if (const std::uint32_t left = polls_until_earnest_.load(std::memory_order_relaxed); left != 0)
      [[unlikely]] {
    polls_until_earnest_.store(left - 1, std::memory_order_relaxed);
  }
  drive(array);
  if (has_entries()) {
    polls_until_visit_.store(tuning::polls_per_visit, std::memory_order_relaxed);
    array.count += take(completions.subspan(array.count));
  } else if (has_overflowed() && array.count == 0) [[unlikely]] {
    return Errc::queue_overflow;
  }
  return {Errc::none, array.count};
}

[[gnu::flatten]] PollResult PollingQueue::poll(std::span<WorkCompletion> completions) noexcept {
  if (const std::uint32_t left = polls_until_visit_.load(std::memory_order_relaxed);
      has_entries() && left != 0) {
    polls_until_visit_.store(left - 1, std::memory_order_relaxed);
    return {Errc::none, take(completions)};
  }
  return drive_and_pop(completions);
}

void PollingQueue::expect_wait() noexcept {
  if (poll_set_.listed() > 1) {
    poll_set_.for_each([](PollSet::Entry& entry) { return entry.driver->expect_wait(entry); });
  }
}

// Arming and sleeping both make the queue awaited before they visit its listed queue pairs. A driver checks
// that under its own lock before it gives a poller the link, so either it does not, or the visit finds it.
void PollingQueue::prepare_links() noexcept {
  expect_wait();
  poll_set_.for_each([](PollSet::Entry& entry) { return entry.driver->prepare_for_wait(entry, nullptr); });
  if (WaitSet* const set = wait_set(); set != nullptr && set->bell().stale_rings != 0) {
    take_rings();
  }
}

Result PollingQueue::request_notify(Notify which) noexcept {
  const bool is_for_sleep = which == Notify::solicited && !reports_to_service();
  polls_until_earnest_.store(is_for_sleep ? tuning::polls_after_arming : 0, std::memory_order_relaxed);
  arm(which);
  return {};
}

void PollingQueue::sleep_as(Sleeper& sleeper, int channel, const Sleeper::Block& block) {
  // The sleeper's bell, the channel, the wait set's two descriptors, and sockets. poll() skips those that are
  // -1.
  constexpr std::size_t first_socket = 4;
  std::array<pollfd, first_socket + tuning::most_visited_with_sockets> descriptors;
  descriptors.fill({.fd = -1, .events = POLLIN, .revents = 0});
  std::array<Driver::SocketWatch, tuning::most_visited_with_sockets> watches;
  std::size_t count = 0;
  expect_wait();
  poll_set_.for_each([&](PollSet::Entry& entry) {
    const bool stays =
        entry.driver->prepare_for_wait(entry, count < watches.size() ? &watches[count] : nullptr);
    if (count < watches.size() && watches[count].driver) {
      descriptors[first_socket + count].fd = watches[count].socket;
      ++count;
    }
    return stays;
  });
  descriptors[1].fd = channel;
  const std::shared_ptr<PollingQueue> kept_hub = has_hub_ ? hub() : nullptr;
  PollingQueue& host = kept_hub ? *kept_hub : *this;
  if (WaitSet* const set = host.wait_set()) {
    descriptors[2].fd = set->bell().descriptor();
    descriptors[3].fd = set->sockets();
  }

  const base::ScopeExit wake_up([&] {
    // Still as a sleeper, so that input which completes nothing raises no event.
    for (std::size_t index = 0; index < count; ++index) {
      if (descriptors[first_socket + index].revents != 0) {
        watches[index].driver->on_input();
      }
    }
    if (descriptors[2].revents != 0) {
      host.take_rings();
    }
    if (descriptors[3].revents != 0) {
      host.take_ready_sockets();
    }
    remove_sleeper(sleeper);
    for (const Driver::SocketWatch& watch : std::span(watches).first(count)) {
      watch.driver->end_watch();
    }
    // No link may go on ringing the bell of a sleeper that has left.
    poll_set_.for_each([](PollSet::Entry& entry) { return entry.driver->end_wait(entry); });
  });
  sleeper.sleep(std::span(descriptors).first(first_socket + count), block);
}

Result PollingQueue::sleep(Deadline deadline) noexcept {
  Sleeper sleeper;
  if (!add_sleeper(sleeper, Sleep::until_entry)) {
    return {};
  }
  if (sleeper.bell() != Bell::nobody) {
    sleep_as(sleeper, -1,
             [deadline](std::span<pollfd> descriptors) { base::poll_until(descriptors, deadline); });
  } else {
    prepare_links();
    sleeper.sleep(deadline);
    remove_sleeper(sleeper);
  }
  return {};
}

bool PollingQueue::sleep_for_event(int channel, const Sleeper::Block& block) {
  Sleeper sleeper;
  if (sleeper.bell() == Bell::nobody) {
    return false;
  }
  if (add_sleeper(sleeper, Sleep::until_event)) {
    sleep_as(sleeper, channel, block);
  }
  return true;
}

}  // namespace verbena::software
