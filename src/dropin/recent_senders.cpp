#include "dropin/recent_senders.hpp"

#include <chrono>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "dropin/queue_pair.hpp"

namespace verbena::dropin {

void RecentSenders::add(QueuePair& queue_pair) noexcept {
  const std::scoped_lock lock(mutex_);
  queue_pair.reports_next_post = false;
  try {
    if (!has_waited_in_vain_) {
      senders_.insert(&queue_pair);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the verbs promise no such wait.
  }
}

void RecentSenders::remove(QueuePair& queue_pair) noexcept {
  const std::scoped_lock lock(mutex_);
  senders_.erase(&queue_pair);
}

void RecentSenders::let_catch_up() {
  constexpr std::chrono::microseconds pause{100};
  constexpr std::chrono::milliseconds longest_wait{100};
  std::vector<std::pair<std::shared_ptr<software::QueuePair>, software::Position>> awaited;
  std::unique_lock lock(mutex_);
  for (QueuePair* sender : std::exchange(senders_, {})) {
    sender->reports_next_post = true;
    if (const std::thread::id taker = sender->send_queue->event_taker;
        taker != std::thread::id() && taker != std::this_thread::get_id()) {
      awaited.emplace_back(sender->core, sender->core->posted());
    }
  }
  lock.unlock();
  const Deadline end = Clock::now() + longest_wait;
  while (!awaited.empty() && Clock::now() < end) {
    std::erase_if(awaited,
                  [](const auto& entry) { return entry.first->has_been_polled_until(entry.second); });
    std::this_thread::sleep_for(pause);  // After the last, too: its thread has yet to act on what it polled.
  }
  if (!awaited.empty()) {
    lock.lock();
    has_waited_in_vain_ = true;
  }
}

}  // namespace verbena::dropin
