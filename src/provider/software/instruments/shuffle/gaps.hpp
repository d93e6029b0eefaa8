#pragma once

#include <mutex>
#include <unordered_set>

#include "provider/software/queues/completion_queue.hpp"

namespace verbena::software::shuffle {

/// Widens the gap between a program's last poll and its arming, as a preemption would. A completion that
/// comes in there raises no event. Thread-safe.
class Gaps {
 public:
  /// The queue's next arming is to wait for a completion.
  void plan(const CompletionQueue& queue);
  /// Undoes plan(), and returns whether there was one.
  bool take(const void* queue) noexcept;
  /// No lock is held.
  void before_arming(CompletionQueue& queue) noexcept;

 private:
  std::mutex mutex_;  // It comes after all the device's locks.
  std::unordered_set<const void*> planned_;
};

}  // namespace verbena::software::shuffle
