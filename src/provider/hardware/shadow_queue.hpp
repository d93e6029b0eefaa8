#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "provider/queues.hpp"

namespace verbena::hardware {

/// The requests that a send or receive queue has accepted and not yet reported, oldest first.
///
/// Verbs cannot say how full a queue is, nor which queue a failed completion is from. And a device that is
/// removed, or given work after it has failed, may never report it. The shadow queue answers all three.
///
/// One thread at a time writes at the tail, and one at a time retires at the head.
class ShadowQueue {
 public:
  /// Flags of an entry, beside its SendFlags.
  static constexpr std::uint32_t probe = 1U << 30U;     // The library's own request.
  static constexpr std::uint32_t reported = 1U << 31U;  // It completed ahead of an earlier one.

  /// Each half mirrors 16 bytes of a LoneSend, so that two copies record one.
  struct Entry {
    std::uint32_t length = 0;  // It counts only if there are elements.
    std::uint32_t unused_key = 0;
    std::uint64_t id = 0;

    std::int32_t element_count = 0;
    detail::SendOpcode opcode{};
    std::uint32_t flags = 0;
    std::uint32_t unused_immediate = 0;
  };
  using LoneSend = provider::LoneRequest<detail::SendWr>;

  /// With `signal_all`, every request has a completion of its own, whatever its flags.
  explicit ShadowQueue(std::uint32_t capacity, bool signal_all = false)
      : ring_(capacity + 1), tail_(ring_.data()), head_(ring_.data()), signal_all_(signal_all) {}

  [[nodiscard]] std::uint32_t size() const noexcept;
  /// How many entries were ever added. For the writer.
  [[nodiscard]] std::uint64_t total() const noexcept;
  /// The sum of their lengths. Nobody may write or retire meanwhile.
  [[nodiscard]] std::uint64_t total_bytes() const noexcept;

  /// Adds an entry, for which there must be room. It has to be here before the device can complete it.
  void push(const Entry& entry) noexcept;
  /// Takes back the latest `count` entries, which the device refused.
  void unpush(std::uint32_t count) noexcept;

  /// Lets try_push() add up to `count` entries, for which there must be room.
  void allow(std::uint32_t count) noexcept;
  /// push() in the fewest instructions, for the request of a LoneSend. Returns false when the allowance is
  /// used up, or the ring has to wrap.
  bool try_push(const detail::SendWr& request) noexcept {
    Entry* const place = tail_.load(std::memory_order_relaxed);
    if (place >= allowed_end_) [[unlikely]] {
      return false;
    }
    const auto* const lone = reinterpret_cast<const std::byte*>(&request) - offsetof(LoneSend, request);
    auto* const entry = reinterpret_cast<std::byte*>(place);
    std::memcpy(entry, lone + offsetof(LoneSend, element.length), half);
    std::memcpy(entry + half, lone + offsetof(LoneSend, request.element_count), half);
    advance_tail();
    return true;
  }

  [[nodiscard]] std::optional<Entry> oldest() const noexcept;
  void drop_oldest() noexcept;
  /// Retires and returns the entry that a completion reports, with the unsignaled ones before it.
  /// If it `failed`, it need not be signaled itself.
  std::optional<Entry> retire(std::uint64_t id, bool failed) noexcept;

  /// Calls `visit` on each unreported entry, and leaves them all in place.
  template <typename Visit>
  void for_each(Visit visit) const {
    const Entry* const end = tail();
    for (Entry* entry = head_.load(std::memory_order_relaxed); entry != end; entry = wrapped(entry + 1)) {
      if ((entry->flags & reported) == 0) {
        visit(*entry);
      }
    }
  }

 private:
  static constexpr std::size_t half = sizeof(Entry) / 2;
  static_assert(offsetof(LoneSend, request.id) - offsetof(LoneSend, element.length) == offsetof(Entry, id));
  static_assert(offsetof(detail::SendWr, flags) - offsetof(detail::SendWr, element_count) ==
                offsetof(Entry, flags) - half);

  /// A releasing increment that needs no bus lock, there being one writer. GCC makes three instructions of
  /// it.
  void advance_tail() noexcept {
#if defined(__x86_64__) && !defined(__clang__)
    asm volatile("addq %1, %0" : "+m"(reinterpret_cast<Entry*&>(tail_)) : "i"(sizeof(Entry)) : "memory");
#else
    tail_.store(tail_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
#endif
  }
  [[nodiscard]] Entry* wrapped(Entry* place) const noexcept {
    return place == ring_.data() + ring_.size() ? place - ring_.size() : place;
  }
  [[nodiscard]] Entry* tail() const noexcept { return wrapped(tail_.load(std::memory_order_acquire)); }
  [[nodiscard]] bool is_awaited(const Entry& entry) const noexcept;

  std::vector<Entry> ring_;   // One entry stays free, to tell full from empty.
  std::atomic<Entry*> tail_;  // May be one past the end, until the next push() wraps it.
  Entry* allowed_end_ = ring_.data();
  std::uint64_t laps_ = 0;
  std::atomic<Entry*> head_;
  std::uint64_t retired_bytes_ = 0;
  bool signal_all_;
};

}  // namespace verbena::hardware
