#include "provider/software/queue_pair/polling_queue.hpp"

#include <algorithm>
#include <array>

#include "base/scope_exit.hpp"
#include "provider/software/queue_pair/driver.hpp"

namespace verbena::software {

PollingQueue::PollingQueue(std::shared_ptr<provider::Device> device, provider::CompletionQueueSetup setup)
    : CompletionQueue(std::move(device), std::move(setup)) {
  Sleeper::prepare();
}

PollingQueue::~PollingQueue() { Sleeper::trim(); }

void PollingQueue::take_rings() noexcept {
  WaitSet& set = *wait_set();
  // If the channel listens, the program may have seen its descriptor readable, and is then owed an event.
  const std::uint32_t events_before = events_raised();
  const bool may_have_been_seen = set.bell_listeners().channel;
  std::array<Bell::Token, 16> storage;
  const std::span<const Bell::Token> tokens = set.bell().take(storage);
  for (const Bell::Token token : tokens) {
    poll_set_.visit(Waker::entry_of(token),
                    [&](PollSet::Entry& entry) { entry.driver->on_ring(Waker::kind_of(token)); });
  }
  if (!tokens.empty()) {
    may_have_been_seen ? account_for_wake_up(events_before) : update_listeners();
  }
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

void PollingQueue::listen_if_due() noexcept {
  note_visit();
  take_ready_sockets();
  if (const Deadline now = Clock::now(); now >= next_listening_.load(std::memory_order_relaxed)) {
    next_listening_.store(now + tuning::listening_interval, std::memory_order_relaxed);
    take_rings();
  }
}

[[gnu::always_inline]] inline void PollingQueue::drive(PollArray& array) noexcept {
  poll_set_.for_each([&](PollSet::Entry& entry) { return entry.driver->poll(entry, array); });
  if (wait_set() != nullptr && poll_set_.has_unlisted()) [[unlikely]] {
    listen_if_due();
  }
}

void PollingQueue::run_links() noexcept {
  PollArray no_room{.queue = this, .completions = nullptr, .capacity = 0, .count = 0};
  drive(no_room);
}

[[gnu::noinline]] PollResult PollingQueue::drive_and_pop(std::span<WorkCompletion> completions) noexcept {
  PollArray array{
      .queue = this,
      .completions = completions.data(),
      .capacity = static_cast<std::uint32_t>(std::min<std::size_t>(completions.size(), UINT32_MAX)),
      .count = 0};
  if (!is_polled_in_earnest()) [[unlikely]] {
    polls_since_arming_.fetch_add(1, std::memory_order_relaxed);
  }
  drive(array);
  if (has_entries()) {
    polls_until_visit_.store(tuning::polls_per_visit, std::memory_order_relaxed);
    array.count += pop(array.completions + array.count, array.capacity - array.count);
  } else if (has_overflowed() && array.count == 0) [[unlikely]] {
    return Errc::queue_overflow;
  }
  return {Errc::none, array.count};
}

[[gnu::flatten]] PollResult PollingQueue::poll(std::span<WorkCompletion> completions) noexcept {
  if (const std::uint32_t left = polls_until_visit_.load(std::memory_order_relaxed);
      has_entries() && left != 0) {
    polls_until_visit_.store(left - 1, std::memory_order_relaxed);
    return {Errc::none, pop(completions.data(), completions.size())};
  }
  return drive_and_pop(completions);
}

// Arming and sleeping both make the queue awaited before they visit its listed queue pairs. A driver checks
// that under its own lock before it gives a poller the link, so either it does not, or the visit finds it.
void PollingQueue::prepare_links() noexcept {
  poll_set_.for_each([](PollSet::Entry& entry) { return entry.driver->prepare_for_wait(entry, nullptr); });
  if (WaitSet* const set = wait_set(); set != nullptr && set->bell().stale_rings != 0) {
    take_rings();
  }
}

Result PollingQueue::request_notify(Notify which) noexcept {
  polls_since_arming_.store(which == Notify::all ? tuning::polls_around_arming : 0,
                            std::memory_order_relaxed);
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
  if (WaitSet* const set = wait_set()) {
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
      take_rings();
    }
    if (descriptors[3].revents != 0) {
      take_ready_sockets();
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
