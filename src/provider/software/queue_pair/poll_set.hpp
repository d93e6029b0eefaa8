#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

#include "base/biased_lock.hpp"

namespace verbena::software {

class Driver;

/// The queue pairs of a completion queue that have had traffic of late, and that a poll therefore drives.
/// The rest are the background thread's, so a poll costs what the active queue pairs cost.
class PollSet {
 public:
  /// Beyond this many, epoll finds the ready queue pairs faster than a poll that visits each.
  static constexpr std::uint32_t capacity = 256;

  /// A queue pair's place in one set. A queue pair joins under its own lock, which comes after the set's, so
  /// it goes through a lock-free inbox; and it leaves by saying so when it is next visited.
  struct Entry {
    Driver* driver = nullptr;
    PollSet* set = nullptr;
    bool linked = false;  // In the list or the inbox. Guarded by the queue pair's lock.
    Entry* next = nullptr;
  };

  /// How many queue pairs want to be in it.
  [[nodiscard]] std::uint32_t size() const noexcept { return size_.load(std::memory_order_relaxed); }

  /// These two are called under the queue pair's lock.
  void join(Entry& entry) noexcept {
    size_.fetch_add(1, std::memory_order_relaxed);
    if (!std::exchange(entry.linked, true)) {
      entry.next = inbox_.load(std::memory_order_relaxed);
      while (!inbox_.compare_exchange_weak(entry.next, &entry)) {
      }
    }
  }
  void announce_leaving() noexcept { size_.fetch_sub(1, std::memory_order_relaxed); }

  /// For a poll that finds completions waiting: whether it still drives the links, so that none is starved.
  /// This and the next are hints, so races between pollers do no harm.
  [[nodiscard]] bool is_visit_due() noexcept {
    const std::uint32_t polls = polls_.load(std::memory_order_relaxed) + 1;
    polls_.store(polls, std::memory_order_relaxed);
    return polls % visit_interval == 0;
  }
  void ask_for_visit() noexcept { polls_.store(visit_interval - 1, std::memory_order_relaxed); }

  /// Calls `visit(entry)` for each. It returns false, having cleared `linked`, to have the entry dropped.
  template <typename Visit>
  void for_each(Visit&& visit) noexcept {
    const base::Held lock(lock_);
    if (inbox_.load() != nullptr) [[unlikely]] {
      empty_inbox();
    }
    for (Entry** link = &first_; *link != nullptr;) {
      Entry& entry = **link;
      Entry* const next = entry.next;  // An entry that is dropped may join again at once.
      if (visit(entry)) {
        link = &entry.next;
      } else {
        *link = next;
      }
    }
  }

 private:
  static constexpr std::uint32_t visit_interval = 32;

  [[gnu::cold]] void empty_inbox() noexcept {
    for (Entry* entry = inbox_.exchange(nullptr); entry != nullptr;) {
      Entry* const joined = std::exchange(entry, entry->next);
      joined->next = std::exchange(first_, joined);
    }
  }

  base::BiasedLock<base::LockLevel::poll_set> lock_;
  Entry* first_ = nullptr;
  std::atomic<Entry*> inbox_ = nullptr;
  std::atomic<std::uint32_t> size_ = 0;
  std::atomic<std::uint32_t> polls_ = 0;
};

}  // namespace verbena::software
