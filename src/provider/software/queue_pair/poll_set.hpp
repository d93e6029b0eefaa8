#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/biased_lock.hpp"

namespace verbena::software {

class Driver;
class PollingQueue;

/// The queue pairs of a completion queue. Those that have had traffic of late are *listed*, and a poll visits
/// them. So a poll costs what the active queue pairs cost.
class PollSet {
 public:
  /// A queue pair's place in one set. A queue pair lists itself under its own lock, which comes after the
  /// set's, so it goes through a lock-free inbox; and it leaves the list by saying so when it is next
  /// visited.
  struct Entry {
    Driver* driver = nullptr;
    PollingQueue* queue = nullptr;
    std::uint32_t number = 0;  // By which visit() finds it.
    bool linked = false;       // In the list or the inbox. Guarded by the queue pair's lock.
    Entry* next = nullptr;
  };

  /// How many queue pairs want to be listed, and whether there are others.
  [[nodiscard]] std::uint32_t listed() const noexcept { return listed_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool has_unlisted() const noexcept {
    return listed() < members_.load(std::memory_order_relaxed);
  }

  // These two are called with no queue pair's lock.

  void add(Entry& entry) {
    const base::Held lock(lock_);
    if (free_numbers_.empty()) {
      free_numbers_.reserve(std::max(free_numbers_.capacity(), std::bit_ceil(by_number_.size() + 1)));
      by_number_.push_back(nullptr);
      free_numbers_.push_back(static_cast<std::uint32_t>(by_number_.size() - 1));
    }
    by_number_[entry.number = free_numbers_.back()] = &entry;
    free_numbers_.pop_back();
    ++members_;
  }

  /// Its queue pair will not be listed again. It does nothing for one that is not there.
  void remove(Entry& entry) noexcept {
    for_each([&](Entry& other) { return &other != &entry; });
    const base::Held lock(lock_);
    if (entry.number < by_number_.size() && by_number_[entry.number] == &entry) {
      by_number_[entry.number] = nullptr;
      free_numbers_.push_back(entry.number);
      --members_;
    }
  }

  // These two are called under the queue pair's lock.

  void list(Entry& entry) noexcept {
    listed_.fetch_add(1, std::memory_order_relaxed);
    if (!std::exchange(entry.linked, true)) {
      entry.next = inbox_.load(std::memory_order_relaxed);
      while (!inbox_.compare_exchange_weak(entry.next, &entry)) {
      }
    }
  }
  void announce_leaving() noexcept { listed_.fetch_sub(1, std::memory_order_relaxed); }

  /// Calls `visit(entry)` for each that is listed. It returns false, having cleared `linked`, to have the
  /// entry dropped.
  template <typename Visit>
  void for_each(Visit&& visit) noexcept {
    const base::Held lock(lock_);
    if (inbox_.load() != nullptr) [[unlikely]] {
      empty_inbox();
    }
    for (Entry** link = &first_; *link != nullptr;) {
      Entry& entry = **link;
      Entry* const next = entry.next;  // An entry that is dropped may be listed again at once.
      if (visit(entry)) {
        link = &entry.next;
      } else {
        *link = next;
      }
    }
  }

  /// Calls `visit(entry)` if there is one with that number.
  template <typename Visit>
  void visit(std::uint32_t number, Visit&& visit) noexcept {
    const base::Held lock(lock_);
    if (number < by_number_.size() && by_number_[number] != nullptr) {
      std::forward<Visit>(visit)(*by_number_[number]);
    }
  }

  /// Null where there is a gap. For a caller that keeps add() and remove() out.
  [[nodiscard]] std::span<Entry* const> members() const noexcept { return by_number_; }

 private:
  [[gnu::cold]] void empty_inbox() noexcept {
    for (Entry* entry = inbox_.exchange(nullptr); entry != nullptr;) {
      Entry* const joined = std::exchange(entry, entry->next);
      joined->next = std::exchange(first_, joined);
    }
  }

  base::BiasedLock<base::LockLevel::poll_set> lock_;
  Entry* first_ = nullptr;
  std::atomic<Entry*> inbox_ = nullptr;
  std::atomic<std::uint32_t> listed_ = 0;
  std::atomic<std::uint32_t> members_ = 0;
  std::vector<Entry*> by_number_;
  std::vector<std::uint32_t> free_numbers_;  // It has room for all, so that removing needs no memory.
};

}  // namespace verbena::software
