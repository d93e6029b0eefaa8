#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "sockets/wire.hpp"

namespace verbena::sockets {

/// A range of registered memory, with its local or its remote key.
struct Area {
  std::byte* data = nullptr;
  std::uint32_t size = 0;
  std::uint32_t key = 0;

  [[nodiscard]] Slot slot() const noexcept { return {reinterpret_cast<std::uintptr_t>(data), key, size}; }
};

/// What this side allows the peer to send, and where that is. It does no I/O.
///
/// It advertises the halves of a small ring, and those of a large one only while data comes in bulk, so a
/// quiet connection holds little memory. A credit comes back when its message arrives, not when that is read.
class ReceiveWindow {
 public:
  struct Grant {
    std::uint16_t limit;
    std::optional<Slot> slot{};
    /// Of the slot. Its place in the peer's table is this modulo the table's size.
    std::uint64_t sequence = 0;
  };

  ReceiveWindow(Area small_ring, std::uint16_t credits) noexcept;

  [[nodiscard]] Slot first_buffer() const noexcept { return buffers_[0].area.slot(); }
  [[nodiscard]] std::uint16_t credits() const noexcept { return credits_; }

  /// The count of data messages, which wraps.
  [[nodiscard]] std::uint16_t received() const noexcept { return static_cast<std::uint16_t>(received_); }
  /// The same count, which does not come round between two looks.
  [[nodiscard]] std::uint64_t arrivals() const noexcept { return received_; }
  /// Whether the peer can send nothing until something is read.
  [[nodiscard]] bool is_full() const noexcept { return filled_ == advertised_ && !can_advertise(); }

  [[nodiscard]] Violation on_data(std::uint32_t length) noexcept;
  [[nodiscard, gnu::noinline]] Violation on_mapping() noexcept;
  [[nodiscard, gnu::noinline]] Violation on_release() noexcept;

  [[nodiscard]] std::size_t unread() const noexcept { return unread_; }
  /// The first unread bytes that lie together.
  [[nodiscard]] std::span<const std::byte> front() const noexcept {
    const Area& area = buffer(consumed_).area;
    return {area.data + read_offset_, (consumed_ == filled_ ? fill_offset_ : area.size) - read_offset_};
  }
  /// Marks `length` bytes of front() as read. Returns whether that has freed a buffer.
  bool consume(std::size_t length) noexcept {
    read_offset_ += static_cast<std::uint32_t>(length);
    unread_ -= length;
    return consumed_ != filled_ && retire_buffers();
  }

  [[nodiscard]] bool is_grant_due() const noexcept { return is_short_of_credits() || can_advertise(); }
  /// Whether the peer can do without one for now: it has credits, and half of a large buffer.
  [[nodiscard]] bool can_grant_wait() const noexcept {
    const Buffer& filling = buffer(filled_);
    return !is_short_of_credits() && filled_ != advertised_ && filling.ring == large &&
           fill_offset_ <= filling.area.size / 2;
  }
  /// The receives for its credits must be posted before it is sent.
  Grant next_grant() noexcept;

  [[nodiscard]] bool wants_large_ring() const noexcept { return is_bulk() && rings_[large].area.size == 0; }
  [[nodiscard]] bool uses_large_ring() const noexcept { return rings_[large].halves_in_use != 0; }
  /// Only while it has none. Just `usual_size` bytes of it are advertised, and so touched, until data
  /// streams.
  void add_large_ring(Area area, std::uint32_t usual_size) noexcept {
    rings_[large] = {.area = area, .used_size = usual_size};
  }
  /// Only while it does not use it.
  void remove_large_ring() noexcept {
    rings_[large] = {};
    bulk_until_ = 0;
  }

 private:
  enum Size : std::uint8_t { small, large };
  struct Ring {
    Area area{};
    std::uint32_t used_size = 0;
    std::uint8_t halves_in_use = 0;
    std::uint8_t next_half = 0;
  };
  struct Buffer {
    Area area{};
    Size ring = small;
  };

  [[nodiscard]] const Buffer& buffer(std::uint64_t sequence) const noexcept {
    return buffers_[sequence % buffers_.size()];
  }
  [[nodiscard]] Buffer& buffer(std::uint64_t sequence) noexcept {
    return buffers_[sequence % buffers_.size()];
  }
  [[nodiscard]] bool is_short_of_credits() const noexcept {
    return static_cast<std::uint16_t>(limit_ - received_) <= credits_ / 2;
  }
  [[nodiscard]] bool is_bulk() const noexcept { return filled_ < bulk_until_; }
  [[nodiscard]] Size next_ring() const noexcept {
    return is_bulk() && rings_[large].area.size != 0 ? large : small;
  }
  /// A slot may be written again only once its last buffer is full.
  [[nodiscard]] bool can_advertise() const noexcept {
    return advertised_ - filled_ < slot_count && rings_[next_ring()].halves_in_use < 2;
  }
  Slot advertise() noexcept;
  void finish_buffer() noexcept;
  [[gnu::noinline]] bool retire_buffers() noexcept;

  // Buffers are counted from the first: consumed_ <= filled_ <= advertised_.
  std::uint64_t consumed_ = 0;
  std::uint64_t filled_ = 0;
  std::uint64_t advertised_ = 0;
  std::uint64_t bulk_until_ = 0;
  std::uint64_t received_ = 0;  // Messages, of which the protocol counts the low 16 bits.
  std::size_t unread_ = 0;
  std::uint32_t read_offset_ = 0;
  std::uint32_t fill_offset_ = 0;
  std::uint16_t credits_;
  std::uint16_t limit_;
  std::array<Buffer, 4> buffers_{};
  std::array<Ring, 2> rings_{};
};

}  // namespace verbena::sockets
