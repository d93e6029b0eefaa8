#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string>

#include "provider/software/queues/send_queue.hpp"

namespace verbena::software {

/// A posted receive.
struct Receive {
  std::uint64_t id;
  std::uint32_t capacity;
  std::uint32_t element_count;
  union {
    detail::Sge only;
    detail::Sge* several;
  };

  [[nodiscard]] std::span<const detail::Sge> elements() const noexcept {
    return {element_count <= 1 ? &only : several, element_count};
  }
};

inline std::string explain_short_receive(std::uint64_t length, const Receive& receive) {
  return fmt::format("the message has {} bytes, but the receive holds {}", length, receive.capacity);
}

/// Receives in the order of posting, for one queue pair or for many.
class ReceiveQueue {
 public:
  ReceiveQueue(std::uint32_t slots, std::uint32_t elements)
      : slot_count_(slots),
        element_limit_(elements),
        mask_(std::bit_ceil(slots) - 1),
        slots_(mask_ + 1),
        spill_(elements > 1 ? std::size_t{mask_ + 1} * elements : 1) {}

  Position taken = 0;
  Position posted = 0;
  /// Up to here the slots are free again.
  std::atomic<Position> released = 0;

  [[nodiscard]] std::uint32_t available() const noexcept { return posted - taken; }
  /// How many of them lie side by side, from front() on.
  [[nodiscard]] std::uint32_t available_in_a_row() const noexcept {
    return std::min(available(), mask_ + 1 - ((taken - origin_) & mask_));
  }
  [[nodiscard]] std::uint32_t in_use() const noexcept {
    return posted - released.load(std::memory_order_relaxed);
  }
  [[nodiscard]] const Receive& front() const noexcept { return slots_[(taken - origin_) & mask_]; }

  /// push() for the usual chain: one receive, of one element, that has room. Returns whether it is that.
  [[gnu::always_inline]] bool push_one(const detail::ReceiveWr* chain) noexcept {
    if (chain == nullptr || chain->next != nullptr || chain->element_count != 1 || in_use() == slot_count_) {
      return false;
    }
    rewind_if_empty();
    keep(*chain, slots_[(posted++ - origin_) & mask_]);
    return true;
  }

  [[gnu::always_inline]] PostResult push(const detail::ReceiveWr* chain) noexcept {
    rewind_if_empty();
    // In locals, since the compiler cannot know that a store to a slot leaves the members alone.
    Receive* const slots = &slots_[0];
    const std::uint32_t mask = mask_;
    const std::uint32_t first = posted - origin_;
    const std::uint32_t end = first + slot_count_ - in_use();
    std::uint32_t next = first;
    for (; chain != nullptr && next != end; chain = chain->next, ++next) {
      if (chain->element_count == 1) [[likely]] {
        keep(*chain, slots[next & mask]);
      } else if (!spill(*chain, next & mask)) {
        break;
      }
    }
    posted += next - first;
    if (chain != nullptr) [[unlikely]] {
      const bool too_many = static_cast<std::uint32_t>(chain->element_count) > element_limit_;
      return {too_many ? Errc::too_many_elements : Errc::queue_full, next - first};
    }
    return {Errc::none, next - first};
  }

  void trim() noexcept {
    if (taken == posted) {
      slots_.discard();
      spill_.discard();
    }
  }

 private:
  /// A queue that is never deep stays within its first page.
  void rewind_if_empty() noexcept {
    if (taken == posted) {
      origin_ = posted;
    }
  }
  /// Keeps a receive that has one element.
  static void keep(const detail::ReceiveWr& source, Receive& slot) noexcept {
    slot = {
        .id = source.id, .capacity = source.elements->length, .element_count = 1, .only = *source.elements};
  }
  /// Keeps the elements of a receive that has none or several. Returns false if there are too many.
  [[gnu::noinline]] bool spill(const detail::ReceiveWr& source, std::size_t slot) noexcept {
    Receive& receive = slots_[slot];
    receive.id = source.id;
    receive.element_count = static_cast<std::uint32_t>(source.element_count);
    if (receive.element_count > element_limit_) {
      return false;
    }
    receive.several = &spill_[element_limit_ > 1 ? slot * element_limit_ : 0];
    std::copy_n(source.elements, receive.element_count, receive.several);
    receive.capacity = static_cast<std::uint32_t>(
        std::min<std::uint64_t>(provider::total_length(source), provider::max_message_size));
    return true;
  }

  Position origin_ = 0;
  std::uint32_t slot_count_;
  std::uint32_t element_limit_;
  std::uint32_t mask_;
  base::LazyArray<Receive> slots_;
  base::LazyArray<detail::Sge> spill_;  // For receives of several elements, if there may be any.
};

}  // namespace verbena::software
