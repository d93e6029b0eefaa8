#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "verbena/base/flags.hpp"
#include "verbena/verbs/slice.hpp"

namespace verbena {

/// What a request does, and so what a completion reports.
enum class Opcode : std::uint32_t {
  send = 0,                       ///< Into the peer's next posted receive.
  write = 1,                      ///< Into the peer's memory.
  read = 2,                       ///< From the peer's memory.
  compare_swap = 3,               ///< On 8 bytes of the peer's memory.
  fetch_add = 4,                  ///< On 8 bytes of the peer's memory.
  receive = 128,                  ///< A receive that a send filled.
  receive_write_immediate = 129,  ///< A receive that a write with immediate used up, and left untouched.
};

/// How a request is sent.
enum class SendFlags : std::uint32_t {
  none = 0,       ///< Unsignaled: success is reported only by a later request's completion.
  fenced = 1,     ///< Start only when earlier reads and atomics have completed.
  signaled = 2,   ///< Report success with a completion. Failure is always reported.
  solicited = 4,  ///< Wake a peer that asked for solicited notifications only.
  inlined = 8,    ///< Copy the data while posting: the memory is free at once, and needs no key.
};

/// SendFlags values combine with `|`.
template <>
inline constexpr bool is_flag_set<SendFlags> = true;

/// The most scatter/gather elements in a request, on any device.
inline constexpr std::uint32_t max_elements = 32;

/// The local memory of a request: one Slice, `{several, slices}`, a whole region or buffer, or `{}` for
/// none. Only a list of two or more allocates. A plain value, which does not keep the memory alive.
class SliceList {
 public:
  /// No memory.
  SliceList() noexcept = default;
  /// One slice.
  SliceList(const Slice& slice) noexcept : one_(slice), size_(1) {}
  /// All of a MemoryRegion or Buffer.
  template <typename Memory>
    requires requires(const Memory& memory) {
      { memory.slice() } -> std::same_as<Slice>;
    }
  SliceList(const Memory& memory) : SliceList(memory.slice()) {}
  /// Slices that are gathered or scattered in order.
  SliceList(std::span<const Slice> slices) : size_(slices.size()) {
    if (size_ == 1) {
      one_ = slices.front();
    } else {
      many_.assign(slices.begin(), slices.end());
    }
  }
  /// Slices that are gathered or scattered in order.
  SliceList(const std::vector<Slice>& slices) : SliceList(std::span(slices)) {}
  /// Slices that are gathered or scattered in order.
  SliceList(std::initializer_list<Slice> slices) : SliceList(std::span(slices.begin(), slices.size())) {}

  /// The slices.
  [[nodiscard]] std::span<const Slice> slices() const noexcept {
    return size_ == 1 ? std::span(&one_, 1) : std::span(many_);
  }

 private:
  Slice one_;
  std::vector<Slice> many_;
  std::size_t size_ = 0;
};

/// Work for a send queue. A plain value: start from send(), write(), read(), fetch_add() or compare_swap().
/// Each modifier returns a changed copy.
///
/// The memory belongs to the device from the post until the request is reported. An unsignaled request keeps
/// its slot until a later signaled one completes, so signal at least one in each queueful.
struct [[nodiscard]] SendRequest {
  Opcode opcode = Opcode::send;              ///< What to do.
  SliceList local{};                         ///< The source, or the place for the result.
  RemoteBuffer remote{};                     ///< The target of all but a send; no shorter than `local`.
  std::uint64_t id = 0;                      ///< The caller's own, given back in the completion.
  SendFlags flags = SendFlags::none;         ///< How to send it.
  std::optional<std::uint32_t> immediate{};  ///< For the peer's completion, with a send or write.
  std::uint64_t compare_or_add = 0;          ///< An atomic's expected value, or its addend.
  std::uint64_t swap = 0;                    ///< A compare-and-swap's new value.

  /// With this `id`.
  SendRequest with_id(std::uint64_t value) const {
    SendRequest changed = *this;
    changed.id = value;
    return changed;
  }
  /// With this `immediate`. A write then uses up one of the peer's receives.
  SendRequest with_immediate(std::uint32_t value) const {
    SendRequest changed = *this;
    changed.immediate = value;
    return changed;
  }
  /// With `added` among its flags.
  SendRequest with_flags(SendFlags added) const {
    SendRequest changed = *this;
    changed.flags |= added;
    return changed;
  }
  /// With SendFlags::signaled.
  SendRequest signaled() const { return with_flags(SendFlags::signaled); }
  /// With SendFlags::inlined.
  SendRequest inlined() const { return with_flags(SendFlags::inlined); }
  /// With SendFlags::solicited.
  SendRequest solicited() const { return with_flags(SendFlags::solicited); }
  /// With SendFlags::fenced.
  SendRequest fenced() const { return with_flags(SendFlags::fenced); }
};

/// A place for one incoming message. A plain value: start from receive().
struct [[nodiscard]] ReceiveRequest {
  SliceList local{};     ///< Where the message goes. Needs Access::local_write.
  std::uint64_t id = 0;  ///< The caller's own, given back in the completion.

  /// With this `id`.
  ReceiveRequest with_id(std::uint64_t value) const { return {.local = local, .id = value}; }
};

/// Sends `source` into the peer's next posted receive.
inline SendRequest send(SliceList source) { return {.opcode = Opcode::send, .local = std::move(source)}; }

/// Sends a few bytes from any memory, up to the queue pair's inline limit. They are copied when posted.
inline SendRequest send_inline(std::span<const std::byte> source) {
  return {.opcode = Opcode::send, .local = Slice::unregistered(source), .flags = SendFlags::inlined};
}

/// Writes `source` to the start of `target`. The peer is not told, unless there is immediate data.
inline SendRequest write(SliceList source, const RemoteBuffer& target) {
  return {.opcode = Opcode::write, .local = std::move(source), .remote = target};
}

/// Fills `target` from the start of `source`. The peer is not told.
inline SendRequest read(SliceList target, const RemoteBuffer& source) {
  return {.opcode = Opcode::read, .local = std::move(target), .remote = source};
}

/// Adds to the aligned 64-bit word at `target`, and puts its old value in the 8 bytes of `result`.
inline SendRequest fetch_add(SliceList result, const RemoteBuffer& target, std::uint64_t addend) {
  return {
      .opcode = Opcode::fetch_add, .local = std::move(result), .remote = target, .compare_or_add = addend};
}

/// Sets the aligned 64-bit word at `target` to `desired` if it equals `expected`, and puts its old value in
/// the 8 bytes of `result`.
inline SendRequest compare_swap(SliceList result, const RemoteBuffer& target, std::uint64_t expected,
                                std::uint64_t desired) {
  return {.opcode = Opcode::compare_swap,
          .local = std::move(result),
          .remote = target,
          .compare_or_add = expected,
          .swap = desired};
}

/// Receives one message into `target`. With no memory, it still takes immediate data and empty sends.
inline ReceiveRequest receive(SliceList target = {}) { return {.local = std::move(target)}; }

/// The requests of a chain, as an argument: one request, `{several, requests}`, or a vector, array or span.
/// Like `std::span` it owns nothing, so do not keep one.
template <typename Request>
class Chain : public std::span<const Request> {
 public:
  /// One request.
  Chain(const Request& request) noexcept : std::span<const Request>(&request, 1) {}
  /// A braced list.
  Chain(std::initializer_list<Request> requests) noexcept
      : std::span<const Request>(requests.begin(), requests.size()) {}
  /// A contiguous container.
  template <typename Range>
    requires std::constructible_from<std::span<const Request>, const Range&>
  Chain(const Range& requests) noexcept : std::span<const Request>(requests) {}
};

}  // namespace verbena
