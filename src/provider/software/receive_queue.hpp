#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "provider/software/send_queue.hpp"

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

/// Receives in the order of posting, for one queue pair or for many.
class ReceiveQueue {
 public:
  ReceiveQueue(std::uint32_t slots, std::uint32_t elements)
      : slot_count_(slots),
        element_limit_(elements),
        mask_(std::bit_ceil(slots) - 1),
        slots_(mask_ + 1),
        spill_(std::size_t{mask_ + 1} * elements) {}

  Position taken = 0;
  Position posted = 0;
  /// Up to here the slots are free again.
  std::atomic<Position> released = 0;

  [[nodiscard]] std::uint32_t available() const noexcept { return posted - taken; }
  [[nodiscard]] std::uint32_t in_use() const noexcept {
    return posted - released.load(std::memory_order_relaxed);
  }
  [[nodiscard]] const Receive& front() const noexcept { return slots_[(taken - origin_) & mask_]; }

  PostResult push(const detail::ReceiveWr* chain) noexcept {
    if (taken == posted) {
      origin_ = posted;  // A queue that is never deep stays within its first page.
    }
    const std::uint32_t room = slot_count_ - in_use();
    std::uint32_t accepted = 0;
    for (const detail::ReceiveWr* source = chain; source != nullptr; source = source->next, ++accepted) {
      const auto count = static_cast<std::uint32_t>(source->element_count);
      if (count > element_limit_ || accepted == room) [[unlikely]] {
        return {count > element_limit_ ? Errc::too_many_elements : Errc::queue_full, accepted};
      }
      const std::size_t slot = (posted++ - origin_) & mask_;
      Receive& receive = slots_[slot];
      receive.id = source->id;
      receive.element_count = count;
      if (count == 1) [[likely]] {
        receive.only = *source->elements;
        receive.capacity = receive.only.length;
      } else {
        receive.several = &spill_[slot * element_limit_];
        std::copy_n(source->elements, count, receive.several);
        receive.capacity = static_cast<std::uint32_t>(
            std::min<std::uint64_t>(provider::total_length(*source), provider::max_message_size));
      }
    }
    return {Errc::none, accepted};
  }

  void trim() noexcept {
    if (taken == posted) {
      slots_.discard();
      spill_.discard();
    }
  }

 private:
  Position origin_ = 0;
  std::uint32_t slot_count_;
  std::uint32_t element_limit_;
  std::uint32_t mask_;
  LazyArray<Receive> slots_;
  LazyArray<detail::Sge> spill_;
};

}  // namespace verbena::software
