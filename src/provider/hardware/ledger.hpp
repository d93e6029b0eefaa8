#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "verbena/detail/layout.hpp"

namespace verbena::hardware {

/// The requests that a send or receive queue has accepted and not yet reported, oldest first.
///
/// Verbs cannot say how full a queue is, nor which queue a failed completion is from. And a device that is
/// removed, or given work after it has failed, may never report it. The ledger answers all three.
///
/// One thread at a time writes at the tail, and one at a time retires at the head.
class Ledger {
 public:
  /// Flags of an entry, beside its SendFlags.
  static constexpr std::uint32_t probe = 1U << 30U;     // The library's own request.
  static constexpr std::uint32_t reported = 1U << 31U;  // It completed ahead of an earlier one.

  struct Operation {
    detail::SendOpcode opcode;
    std::uint32_t flags;
  };
  struct Entry {
    std::uint64_t id;
    Operation operation;
  };

  explicit Ledger(std::uint32_t capacity) : ring_(capacity + 1), tail_(ring_.data()), head_(ring_.data()) {}

  [[nodiscard]] std::uint32_t size() const noexcept;
  /// How many entries were ever added. For the writer.
  [[nodiscard]] std::uint64_t total() const noexcept;

  /// Adds an entry, for which there must be room. It has to be here before the device can complete it.
  void push(const Entry& entry) noexcept;
  /// Takes back the latest `count` entries, which the device refused.
  void unpush(std::uint32_t count) noexcept;

  /// Lets try_push() add up to `count` entries, for which there must be room.
  void allow(std::uint32_t count) noexcept;
  /// push() in the fewest instructions. Returns false when the allowance is used up, or the ring has to wrap.
  bool try_push(const Entry& entry) noexcept {
    Entry* const place = tail_.load(std::memory_order_relaxed);
    if (place >= allowed_end_) [[unlikely]] {
      return false;
    }
    *place = entry;
    tail_.store(place + 1, std::memory_order_release);
    return true;
  }

  [[nodiscard]] std::optional<Entry> oldest() const noexcept;
  void drop_oldest() noexcept;
  /// Retires and returns the entry that a completion reports, with the unsignaled ones before it.
  /// If `any_may_report`, it need not be signaled itself.
  std::optional<Entry> retire(std::uint64_t id, bool any_may_report) noexcept;

  /// Calls `visit` on each unreported entry, and leaves them all in place.
  template <typename Visit>
  void for_each(Visit visit) const {
    const Entry* const end = tail();
    for (Entry* entry = head_.load(std::memory_order_relaxed); entry != end; entry = wrapped(entry + 1)) {
      if ((entry->operation.flags & reported) == 0) {
        visit(*entry);
      }
    }
  }

 private:
  [[nodiscard]] Entry* wrapped(Entry* place) const noexcept {
    return place == ring_.data() + ring_.size() ? place - ring_.size() : place;
  }
  [[nodiscard]] Entry* tail() const noexcept { return wrapped(tail_.load(std::memory_order_acquire)); }

  std::vector<Entry> ring_;   // One entry stays free, to tell full from empty.
  std::atomic<Entry*> tail_;  // May be one past the end, until the next push() wraps it.
  Entry* allowed_end_ = ring_.data();
  std::uint64_t laps_ = 0;
  std::atomic<Entry*> head_;
};

}  // namespace verbena::hardware
