#include "provider/software/queue_pair/polling_queue.hpp"

#include <array>

#include "provider/software/queue_pair/driver.hpp"
#include "provider/software/queues/sleeper.hpp"

namespace verbena::software {
namespace {

/// An event loop polls a few times around each arming. Taking the links back for that would cost more system
/// calls than it saves.
constexpr std::uint32_t polls_after_arming = 8;
/// With more active queue pairs than this, a sleeper leaves them to the background thread's epoll.
constexpr std::size_t most_watched = 32;

}  // namespace

PollingQueue::PollingQueue(std::shared_ptr<provider::Device> device, provider::CompletionQueueSetup setup)
    : CompletionQueue(std::move(device), std::move(setup)) {
  Sleeper::prepare();
}

PollingQueue::~PollingQueue() { Sleeper::trim(); }

[[gnu::noinline]] PollResult PollingQueue::drive_and_pop(std::span<WorkCompletion> completions) noexcept {
  PollArray array{
      .queue = this,
      .completions = completions.data(),
      .capacity = static_cast<std::uint32_t>(std::min<std::size_t>(completions.size(), UINT32_MAX)),
      .count = 0};
  if (const std::uint32_t left = polls_before_driving_.load(std::memory_order_relaxed); left > 0)
      [[unlikely]] {
    polls_before_driving_.store(left - 1, std::memory_order_relaxed);
  } else {
    poll_set_.for_each([&](PollSet::Entry& entry) { return entry.driver->poll(entry, array); });
  }
  if (has_entries()) {
    array.count += pop(array.completions + array.count, array.capacity - array.count);
  } else if (has_overflowed() && array.count == 0) [[unlikely]] {
    return Errc::queue_overflow;
  }
  return {Errc::none, array.count};
}

[[gnu::flatten]] PollResult PollingQueue::poll(std::span<WorkCompletion> completions) noexcept {
  if (has_entries() && !poll_set_.is_visit_due()) {
    return {Errc::none, pop(completions.data(), completions.size())};
  }
  return drive_and_pop(completions);
}

// Arming and sleeping both make the queue awaited before they visit its queue pairs. A driver checks that
// under its own lock before it lets a poller take the link, so either it stays armed or the visit finds it.

Result PollingQueue::request_notify(Notify which) noexcept {
  arm(which);
  polls_before_driving_.store(polls_after_arming, std::memory_order_relaxed);
  poll_set_.for_each([](PollSet::Entry& entry) { return entry.driver->stop_polling(entry); });
  return {};
}

Result PollingQueue::sleep(Deadline deadline) noexcept {
  Sleeper sleeper(poll_set_.size() > 0 && poll_set_.size() <= most_watched);
  if (!add_sleeper(sleeper)) {
    return {};
  }
  std::array<std::shared_ptr<Driver>, most_watched> watched;
  std::array<pollfd, most_watched + 1> descriptors{};
  std::size_t count = 0;
  poll_set_.for_each([&](PollSet::Entry& entry) {
    if (!sleeper.can_watch() || count == most_watched) {
      return entry.driver->stop_polling(entry);
    }
    watched[count] = entry.driver->begin_sleep(descriptors[count + 1]);
    count += watched[count] ? 1U : 0U;
    return true;
  });
  sleeper.sleep(std::span(descriptors).first(count + 1), deadline);
  for (std::size_t index = 0; index < count; ++index) {
    watched[index]->end_sleep(descriptors[index + 1]);
  }
  remove_sleeper(sleeper);
  return {};
}

}  // namespace verbena::software
