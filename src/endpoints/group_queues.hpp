#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "base/descriptor.hpp"
#include "verbs/queue_set.hpp"

namespace verbena::detail {

/// The completion queues of a threadless group, and whether any has had a completion. Thread-safe.
class GroupQueues final : private base::QueueListener {
 public:
  /// While it is armed, a completion makes `epoll` readable. Its events there have a null tag.
  explicit GroupQueues(const base::Descriptor& epoll);

  /// Endpoints may share a queue. A second call with the same key replaces the first.
  void add(std::uint64_t key, const CompletionQueue& queue);
  void remove(std::uint64_t key) noexcept;

  /// Takes what has come to the queues. It ends an arm().
  void run() noexcept;
  /// Whether there has been a completion since the last take_news().
  [[nodiscard]] bool has_news() const noexcept { return has_news_.load(); }
  bool take_news() noexcept { return has_news() && has_news_.exchange(false); }
  /// Returns false if there is news already. That then makes the epoll set readable only if `wakes_anyway`.
  bool arm(bool wakes_anyway) noexcept;

 private:
  void on_completions() noexcept override;
  void wake() noexcept;
  void remove_locked(std::uint64_t key) noexcept;

  base::Signal signal_;
  std::mutex signal_mutex_;  // Nothing else is locked while it is held.
  std::atomic<bool> is_raised_ = false;
  std::atomic<bool> is_armed_ = false;
  std::atomic<bool> has_news_ = false;
  verbs::QueueSet set_;

  std::mutex mutex_;
  std::unordered_map<std::uint64_t, CompletionQueue> queues_;
  std::unordered_map<const void*, std::size_t> users_;
};

}  // namespace verbena::detail
