#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/biased_lock.hpp"

namespace verbena::software {

class Driver;

/// The connections of a completion queue that have had traffic of late, and that a poll therefore drives.
/// The rest are the background thread's, so a poll costs what the active connections cost.
class PolledSet {
 public:
  /// Beyond this many, epoll finds the ready connections faster than a poll that visits each.
  static constexpr std::uint32_t capacity = 256;

  /// A connection's place in one set. A connection joins under its own lock, which comes after the set's, so
  /// it goes through a lock-free inbox; and it leaves by saying so when it is next visited.
  struct Seat {
    Driver* driver = nullptr;
    PolledSet* set = nullptr;
    bool linked = false;  // In the list or the inbox. Guarded by the connection's lock.
    Seat* next = nullptr;
  };

  /// How many connections want to be in it.
  [[nodiscard]] std::uint32_t size() const noexcept { return size_.load(std::memory_order_relaxed); }

  /// These two are called under the connection's lock.
  void join(Seat& seat) noexcept {
    size_.fetch_add(1, std::memory_order_relaxed);
    if (!std::exchange(seat.linked, true)) {
      seat.next = inbox_.load(std::memory_order_relaxed);
      while (!inbox_.compare_exchange_weak(seat.next, &seat)) {
      }
    }
  }
  void announce_leaving() noexcept { size_.fetch_sub(1, std::memory_order_relaxed); }

  /// Calls `visit(seat)` for each. It returns false, having cleared `linked`, to have the seat dropped.
  template <typename Visit>
  void for_each(Visit&& visit) noexcept {
    const base::Held lock(lock_);
    if (inbox_.load() != nullptr) [[unlikely]] {
      empty_inbox();
    }
    for (Seat** link = &first_; *link != nullptr;) {
      Seat& seat = **link;
      Seat* const next = seat.next;  // A seat that is dropped may join again at once.
      if (visit(seat)) {
        link = &seat.next;
      } else {
        *link = next;
      }
    }
  }

 private:
  [[gnu::cold]] void empty_inbox() noexcept {
    for (Seat* seat = inbox_.exchange(nullptr); seat != nullptr;) {
      Seat* const joined = std::exchange(seat, seat->next);
      joined->next = std::exchange(first_, joined);
    }
  }

  base::BiasedLock<base::LockLevel::polled_set> lock_;
  Seat* first_ = nullptr;
  std::atomic<Seat*> inbox_ = nullptr;
  std::atomic<std::uint32_t> size_ = 0;
};

}  // namespace verbena::software
