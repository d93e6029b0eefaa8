#include "provider/software/queues/completion_queue.hpp"

#include <array>
#include <bit>

#include "provider/internals.hpp"
#include "provider/software/queue_pair/driver.hpp"
#include "provider/software/queues/sleeper.hpp"

namespace verbena::software {
namespace {

/// A poll that finds completions waiting still drives the links this often, so that none is starved.
constexpr std::uint32_t drive_interval = 32;
/// An event loop polls a few times around each arming. Taking the links back for that would cost more system
/// calls than it saves.
constexpr std::uint32_t polls_after_arming = 8;
/// With more active connections than this, a sleeper leaves them to the background thread's epoll.
constexpr std::size_t most_watched = 32;

}  // namespace

CompletionQueue::CompletionQueue(std::shared_ptr<provider::Device> device,
                                 provider::CompletionQueueSetup setup)
    : provider::CompletionQueue(std::move(device), std::move(setup)),
      entries_(std::bit_ceil(this->setup().capacity)),
      mask_(std::bit_ceil(this->setup().capacity) - 1),
      room_(this->setup().capacity) {}

CompletionQueue::~CompletionQueue() {
  if (channel() != nullptr) {
    channel()->forget(events_);
  }
}

CompletionChannel* CompletionQueue::channel() const noexcept {
  return static_cast<CompletionChannel*>(setup().channel.get());
}

[[gnu::always_inline]] inline std::uint32_t CompletionQueue::move_out(WorkCompletion* completions,
                                                                      std::size_t room) noexcept {
  const std::uint32_t size = size_.load(std::memory_order_relaxed);
  std::uint32_t count = 0;
  for (; count != size && count != room; ++count) {
    const Completion& entry = entries_[(head_ + count) & mask_];
    detail::Wc& native = detail::Internals::native(completions[count]);
    native.id = entry.id;
    native.status = entry.status;
    native.opcode = entry.opcode;
    native.vendor_error = 0;
    native.length = entry.length;
    native.immediate = entry.immediate;
    native.queue_pair_number = entry.queue_pair_number;
    native.flags = entry.flags;
    if (entry.released != nullptr) {
      entry.released->store(entry.position, std::memory_order_relaxed);
    }
  }
  head_ = count == size ? 0 : head_ + count;  // A queue that is never deep stays within its first page.
  size_.store(size - count, std::memory_order_release);
  return count;
}

[[gnu::always_inline]] inline std::uint32_t CompletionQueue::pop(WorkCompletion* completions,
                                                                 std::size_t room) noexcept {
  return lock_.hold_for([this](WorkCompletion* to, std::size_t most) { return move_out(to, most); },
                        completions, room);
}

[[gnu::noinline]] PollResult CompletionQueue::drive_and_pop(std::span<WorkCompletion> completions) noexcept {
  Outlet outlet{.queue = this,
                .completions = completions.data(),
                .capacity = static_cast<std::uint32_t>(std::min<std::size_t>(completions.size(), mask_ + 1)),
                .count = 0};
  if (const std::uint32_t left = polls_before_driving_.load(std::memory_order_relaxed); left > 0)
      [[unlikely]] {
    polls_before_driving_.store(left - 1, std::memory_order_relaxed);
  } else {
    polled_set_.for_each([&](PolledSet::Seat& seat) { return seat.driver->poll(seat, outlet); });
  }
  if (size_.load(std::memory_order_relaxed) != 0) {
    outlet.count += pop(outlet.completions + outlet.count, outlet.capacity - outlet.count);
  } else if (overflowed_.load(std::memory_order_relaxed) && outlet.count == 0) [[unlikely]] {
    return Errc::queue_overflow;
  }
  return {Errc::none, outlet.count};
}

[[gnu::flatten]] PollResult CompletionQueue::poll(std::span<WorkCompletion> completions) noexcept {
  if (size_.load(std::memory_order_relaxed) != 0) {
    const std::uint32_t polls = polls_.load(std::memory_order_relaxed) + 1;
    polls_.store(polls, std::memory_order_relaxed);
    if (polls % drive_interval != 0) {
      return {Errc::none, pop(completions.data(), completions.size())};
    }
  }
  return drive_and_pop(completions);
}

void CompletionQueue::overflow() noexcept {
  room_ = 0;
  if (!overflowed_.exchange(true)) {
    announce(true);
  }
}

void CompletionQueue::update_awaited() noexcept {
  awaited_.store(sleepers_ != nullptr ? Armed::for_all : armed_);
}

void CompletionQueue::announce(bool urgent) noexcept {
  if (armed_ == Armed::for_all || (armed_ == Armed::for_solicited && urgent)) {
    armed_ = Armed::no;
    update_awaited();
    channel()->raise(events_);
  }
  for (Sleeper* sleeper = sleepers_; sleeper != nullptr; sleeper = sleeper->next) {
    sleeper->wake();
  }
}

void CompletionQueue::wake() noexcept {
  const base::Held lock(lock_);
  for (Sleeper* sleeper = sleepers_; sleeper != nullptr; sleeper = sleeper->next) {
    sleeper->wake();
  }
}

void CompletionQueue::forget(const std::atomic<Position>& released) noexcept {
  const base::Held lock(lock_);
  for (std::uint32_t index = 0; index < size_.load(std::memory_order_relaxed); ++index) {
    if (Completion& entry = entries_[(head_ + index) & mask_]; entry.released == &released) {
      entry.released = nullptr;
    }
  }
}

// Arming and sleeping both make the queue awaited before they visit its connections. A connection checks that
// under its own lock before it lets a poller take it, so either it stays armed or the visit finds it.

Result CompletionQueue::request_notify(Notify which) noexcept {
  {
    const base::Held lock(lock_);
    armed_ = std::max(armed_, which == Notify::all ? Armed::for_all : Armed::for_solicited);
    update_awaited();
  }
  polls_before_driving_.store(polls_after_arming, std::memory_order_relaxed);
  polled_set_.for_each([](PolledSet::Seat& seat) { return seat.driver->stop_polling(seat); });
  return {};
}

Result CompletionQueue::sleep(Deadline deadline) noexcept {
  Sleeper sleeper(polled_set_.size() > 0 && polled_set_.size() <= most_watched);
  {
    const base::Held lock(lock_);
    if (size_.load(std::memory_order_relaxed) != 0 || overflowed_.load(std::memory_order_relaxed) ||
        is_woken()) {
      return {};
    }
    sleeper.next = std::exchange(sleepers_, &sleeper);
    update_awaited();
  }
  sleep_as(sleeper, deadline);
  {
    const base::Held lock(lock_);
    Sleeper** link = &sleepers_;
    while (*link != &sleeper) {
      link = &(*link)->next;
    }
    *link = sleeper.next;
    update_awaited();
  }
  return {};
}

void CompletionQueue::sleep_as(Sleeper& sleeper, Deadline deadline) noexcept {
  std::array<std::shared_ptr<Driver>, most_watched> watched;
  std::array<pollfd, most_watched + 1> descriptors{};
  std::size_t count = 0;
  polled_set_.for_each([&](PolledSet::Seat& seat) {
    if (!sleeper.can_watch() || count == most_watched) {
      return seat.driver->stop_polling(seat);
    }
    watched[count] = seat.driver->begin_sleep(descriptors[count + 1]);
    count += watched[count] ? 1U : 0U;
    return true;
  });
  sleeper.sleep(std::span(descriptors).first(count + 1), deadline);
  for (std::size_t index = 0; index < count; ++index) {
    watched[index]->end_sleep(descriptors[index + 1]);
  }
}

}  // namespace verbena::software
