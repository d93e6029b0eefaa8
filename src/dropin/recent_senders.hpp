#pragma once

#include <mutex>
#include <set>

namespace verbena::dropin {

struct QueuePair;

/// The queue pairs of a domain that have had a post since let_catch_up(), and report to a channel.
///
/// On an adapter, a call that tears something down is a trip to the firmware, and takes many times as long as
/// a request. Programs count on that without knowing it. Gloo posts a last write, deregisters a buffer, and
/// then insists that its other thread has seen the write complete. Here the peer has to run for that, so such
/// a call waits for it. Thread-safe.
class RecentSenders {
 public:
  void add(QueuePair& queue_pair) noexcept;
  void remove(QueuePair& queue_pair) noexcept;
  /// Waits until the threads that take their events have polled what was posted, for a moment at most. If
  /// that is once in vain, it never waits again: the caller may hold a lock that those threads need.
  void let_catch_up();

 private:
  std::mutex mutex_;
  std::set<QueuePair*> senders_;
  bool has_waited_in_vain_ = false;
};

}  // namespace verbena::dropin
