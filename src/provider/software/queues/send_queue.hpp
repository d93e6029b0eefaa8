#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>
#include <utility>

#include "base/lazy_array.hpp"
#include "provider/queues.hpp"
#include "provider/software/memory/copy.hpp"

namespace verbena::software {

using provider::traits;

/// Counts the requests of one queue from its first. It wraps, so compare by subtracting.
using Position = std::uint32_t;

/// SendFlags of the device's own, for what only the C interface offers.
namespace private_flags {
/// On a send with immediate: that is a key, for the peer to invalidate.
inline constexpr SendFlags invalidates{0x10};
/// It holds the place of a LocalRequest, and no link sees it. Only its id and flags mean anything.
inline constexpr SendFlags local{0x20};
/// With `local`: its completion is that of a bind, and not of an invalidation.
inline constexpr SendFlags binds{0x40};
}  // namespace private_flags

/// An accepted send-queue request, with all that it needs copied. One cache line.
class Request {
 public:
  std::uint64_t id;
  std::uint64_t remote_address;
  std::uint32_t remote_key;
  std::uint32_t immediate;  // In network order.
  std::uint32_t length;

  [[nodiscard]] detail::SendOpcode opcode() const noexcept { return detail::SendOpcode{opcode_}; }
  [[nodiscard]] SendFlags flags() const noexcept { return SendFlags{flags_ & (ahead - 1U)}; }
  [[nodiscard]] bool is(SendFlags flag) const noexcept { return has(flags(), flag); }

  /// Whether it has succeeded, and only waits for those before it to be reported.
  [[nodiscard]] bool is_ahead() const noexcept { return (flags_ & ahead) != 0; }

  /// Of an inline request.
  [[nodiscard]] const std::byte* inline_data() const noexcept {
    return length <= embedded_bytes ? bytes_.data() : spilled_;
  }
  /// Of any other.
  [[nodiscard]] std::span<const detail::Sge> elements() const noexcept {
    return {element_count_ <= elements_.size() ? elements_.data()
                                               : reinterpret_cast<const detail::Sge*>(spilled_),
            element_count_};
  }
  /// Of an atomic, which has one element and keeps its operands in the place of the second.
  [[nodiscard]] std::uint64_t compare_or_add() const noexcept { return operands()[0]; }
  [[nodiscard]] std::uint64_t swap() const noexcept { return operands()[1]; }

 private:
  friend class SendQueue;
  using Operands = std::array<std::uint64_t, 2>;
  static constexpr std::size_t embedded_bytes = 32;
  static constexpr std::uint8_t ahead = 0x80;  // Above all SendFlags.

  [[nodiscard]] Operands operands() const noexcept { return std::bit_cast<Operands>(elements_[1]); }

  std::uint8_t opcode_;
  std::uint8_t flags_;
  std::uint8_t element_count_;
  // NOLINTBEGIN(readability-identifier-naming): they are private, as their union is.
  union {
    std::array<std::byte, embedded_bytes> bytes_;
    std::array<detail::Sge, 2> elements_;
    std::byte* spilled_;
  };
  // NOLINTEND(readability-identifier-naming)
};
static_assert(sizeof(Request) == base::cache_line);

/// The requests between their post and their completion: done <= sent <= posted.
class SendQueue {
 public:
  explicit SendQueue(const QueuePairLimits& limits)
      : mask_(std::bit_ceil(limits.sends) - 1),
        spill_size_(base::round_up(
            std::max<std::size_t>(limits.inline_bytes, limits.send_elements * sizeof(detail::Sge)),
            sizeof(detail::Sge))),
        slots_(mask_ + 1 + (base::round_up((mask_ + 1) * spill_size_, sizeof(Request)) / sizeof(Request))) {}

  Position done = 0;
  Position sent = 0;
  Position posted = 0;
  /// Up to here the application has polled, which frees the slots. Whichever poll reports a request writes
  /// it.
  std::atomic<Position> released = 0;

  [[nodiscard]] const Request& at(Position position) const noexcept { return slots_[index(position)]; }
  [[nodiscard]] std::uint32_t in_use() const noexcept {
    return posted - released.load(std::memory_order_relaxed);
  }

  void mark_ahead(Position position) noexcept { slots_[index(position)].flags_ |= Request::ahead; }
  void swap_with_next(Position position) noexcept {
    std::swap(slots_[index(position)], slots_[index(position + 1)]);
  }
  void mark_signaled(Position position) noexcept {
    slots_[index(position)].flags_ |= static_cast<std::uint8_t>(SendFlags::signaled);
  }
  /// The first signaled request from `done` on, or else `end`.
  [[nodiscard]] Position next_signaled(Position end) const noexcept {
    Position position = done;
    while (position != end && !at(position).is(SendFlags::signaled)) {
      ++position;
    }
    return position;
  }

  /// A queue that is never deep stays within its first page.
  void rewind_if_empty() noexcept {
    if (done == posted) {
      origin_ = posted;
    }
  }
  /// Keeps only what a completion needs. The caller has checked the request, and that there is room.
  Request& record(Position position, std::uint64_t id, detail::SendOpcode opcode, std::uint32_t length,
                  SendFlags flags) noexcept {
    Request& request = slots_[index(position)];
    request.id = id;
    request.length = length;
    request.opcode_ = static_cast<std::uint8_t>(opcode);
    request.flags_ = static_cast<std::uint8_t>(flags);
    return request;
  }

  /// Keeps all that is needed to carry the request out later.
  void push(const detail::SendWr& source, std::uint32_t length, std::uint32_t flags) noexcept {
    rewind_if_empty();
    Request& request = record(posted++, source.id, source.opcode, length, SendFlags{flags});
    const std::size_t slot = index(posted - 1);
    request.remote_address = source.remote_address;
    request.remote_key = source.rdma.key;
    request.immediate = source.immediate;
    request.element_count_ = static_cast<std::uint8_t>(source.element_count);

    const std::span<const detail::Sge> elements(source.elements, request.element_count_);
    if (request.is(SendFlags::inlined)) {
      std::byte* to = length <= Request::embedded_bytes ? request.bytes_.data() : spill(request, slot);
      for (const detail::Sge& element : elements) {
        copy_bytes(to, inline_source(element), element.length);
        to += element.length;
      }
    } else if (elements.size() == 1) {
      request.elements_[0] = elements[0];
      if (detail::is_atomic(source.opcode)) {
        request.remote_key = source.atomic.key;
        request.elements_[1] =
            std::bit_cast<detail::Sge>(Request::Operands{source.atomic.compare_or_add, source.atomic.swap});
      }
    } else {
      std::byte* to =
          elements.size() <= request.elements_.size() ? request.bytes_.data() : spill(request, slot);
      copy_bytes(to, std::as_bytes(elements).data(), elements.size_bytes());
    }
  }

  void trim() noexcept {
    if (done == posted) {
      slots_.discard();
    }
  }

 private:
  [[nodiscard]] std::size_t index(Position position) const noexcept { return (position - origin_) & mask_; }
  std::byte* spill(Request& request, std::size_t slot) noexcept {
    return request.spilled_ = reinterpret_cast<std::byte*>(&slots_[mask_ + 1]) + (slot * spill_size_);
  }

  Position origin_ = 0;
  std::uint32_t mask_;
  std::size_t spill_size_;
  // After the slots come the element lists and inline data that do not fit in them. A second array would keep
  // one more page resident, at its ends.
  base::LazyArray<Request> slots_;
};

}  // namespace verbena::software
