#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "sockets/wire.hpp"

namespace verbena::sockets {

/// Where the peer writes its slots: two words each, so that they can be read while the device writes.
using SlotTable = std::array<std::array<std::uint64_t, 2>, slot_count>;

/// What the peer allows this side to send: credits for messages, and buffers for their bytes. It does no I/O.
class SendWindow {
 public:
  /// Without `receiver_waits`, as on iWARP, a message that finds no receive ends the connection.
  SendWindow(const Greeting& peer, SlotTable& table, bool receiver_waits) noexcept;

  /// The most bytes that the next message may carry; 0 if it must wait.
  [[nodiscard]] std::uint32_t room() const noexcept {
    return credits_left() > withheld_ ? slots_[current_].length : 0;
  }
  /// Whether so many credits are spent that the peer is bound to send a grant.
  [[nodiscard]] bool is_short_of_credits() const noexcept { return credits_left() < peer_credits_ / 4; }

  /// The count of data messages, which wraps.
  [[nodiscard]] std::uint16_t sent() const noexcept { return sent_; }
  /// Leaves no room() for good.
  void close() noexcept { withheld_ = UINT16_MAX; }

  /// Where the next bytes go.
  [[nodiscard]] const Slot& next() const noexcept { return slots_[current_]; }
  /// Spends a credit on `length` bytes, at most room(), and returns where they go.
  Slot take(std::uint32_t length) noexcept {
    ++sent_;
    return advance(length);
  }
  /// Gives up the current buffer if it, or the next, was advertised with more than `size` bytes.
  /// Control::release must follow.
  bool release_if_larger(std::uint32_t size) noexcept;
  [[nodiscard]] bool holds_larger(std::uint32_t size) const noexcept {
    return std::ranges::max(advertised_) > size;
  }

  [[nodiscard, gnu::noinline]] Violation on_grant(std::uint32_t value) noexcept;

 private:
  [[nodiscard]] std::uint16_t credits_left() const noexcept {
    return static_cast<std::uint16_t>(limit_ - sent_);
  }

  Slot advance(std::uint32_t length) noexcept {
    Slot& slot = slots_[current_];
    const Slot target{.address = slot.address, .key = slot.key, .length = length};
    slot.address += length;
    slot.length -= length;
    if (slot.length == 0) {
      advertised_[current_] = 0;
      current_ = (current_ + 1) % slot_count;
    }
    return target;
  }

  std::array<Slot, slot_count> slots_{};  // Private copies, which the peer cannot change once checked.
  std::array<std::uint32_t, slot_count> advertised_{};
  std::uint32_t current_ = 0;
  std::uint16_t sent_ = 0;
  std::uint16_t limit_;
  std::uint16_t peer_credits_;
  std::uint16_t withheld_;
  SlotTable* table_;
};

}  // namespace verbena::sockets
