#include "provider/software/instruments/shuffle/gaps.hpp"

#include <chrono>
#include <thread>

namespace verbena::software::shuffle {

void Gaps::plan(const CompletionQueue& queue) {
  const std::scoped_lock lock(mutex_);
  planned_.insert(&queue);
}

bool Gaps::take(const void* queue) noexcept {
  const std::scoped_lock lock(mutex_);
  return planned_.erase(queue) != 0;
}

void Gaps::before_arming(CompletionQueue& queue) noexcept {
  // Long enough for a request that both starts and completes late.
  constexpr std::chrono::milliseconds widest_gap{2};
  if (take(&queue)) {
    for (const Deadline end = Clock::now() + widest_gap; !queue.holds_completions() && Clock::now() < end;) {
      queue.run_links();
      std::this_thread::yield();
    }
  }
}

}  // namespace verbena::software::shuffle
