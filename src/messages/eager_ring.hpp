#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "messages/gather.hpp"
#include "messages/wire.hpp"
#include "verbena/verbs/protection_domain.hpp"

// Where a read has to wait for the peer's CPU, fetching a message takes three trips across the wire instead
// of one. So a receiver that has fetched a message grants its sender an eager ring, and the sender writes the
// next ones there unasked. A message that finds no room is offered as before, so nobody ever waits for the
// ring.
//
// The peer can write to the ring at any time. So a message is copied out before the application sees it.

namespace verbena::messages {

/// The receiver's end of an eager ring. For one thread at a time.
class EagerInbox {
 public:
  /// Whether it has memory, which stays after the peer has left until the last message is unloaded.
  [[nodiscard]] bool exists() const noexcept { return static_cast<bool>(memory_); }
  /// Returns what to grant, or nothing if there is no memory for it. Needs !exists().
  std::optional<RemoteBuffer> open(const ProtectionDomain& domain) noexcept;
  /// The peer writes no more.
  void on_left() noexcept;

  /// Returns false unless the peer may have written a message there.
  [[nodiscard]] bool on_message(EagerPlace place) noexcept;
  /// Copies the oldest message out.
  void unload(EagerPlace place, std::byte* target) noexcept;

  /// FrameHeader::unloaded.
  [[nodiscard]] std::uint32_t unreported() const noexcept { return unreported_; }
  void on_reported() noexcept { unreported_ = 0; }

 private:
  void free_if_abandoned() noexcept;

  std::uint32_t unreported_ = 0;
  std::uint32_t waiting_ = 0;
  bool is_granted_ = false;
  MemoryRegion memory_;
};

/// The sender's end. For one thread at a time.
class EagerOutbox {
 public:
  [[nodiscard]] bool is_open() const noexcept { return ring_.length != 0; }
  void open(const RemoteBuffer& ring) noexcept;
  void close() noexcept { ring_ = {}; }

  /// Where a message of `size` bytes can go now, if anywhere.
  [[nodiscard]] std::optional<EagerPlace> find_room(std::uint64_t size) noexcept;
  [[nodiscard]] RemoteBuffer target_of(EagerPlace place) const {
    return ring_.slice(place.offset, place.size);
  }
  /// Copies `message` to registered memory, which stays as it is until the peer has unloaded that place.
  /// Throws as ProtectionDomain::allocate() does.
  Slice stage(EagerPlace place, const Gather& message, const ProtectionDomain& domain);
  void on_written(EagerPlace place) noexcept { head_ = place.end(); }
  /// The peer has unloaded every message up to the one that ends there.
  void on_unloaded(std::uint32_t end) noexcept { tail_ = end; }

  /// How much of the ring is not known to be free.
  [[nodiscard]] std::uint32_t bytes_in_use() const noexcept {
    return head_ >= tail_ ? head_ - tail_ : head_ + eager_ring_size - tail_;
  }
  [[nodiscard]] bool has_staging() const noexcept { return static_cast<bool>(staging_); }
  /// Only once every write from there has completed.
  void free_staging() noexcept { staging_ = {}; }

 private:
  RemoteBuffer ring_;
  std::uint32_t head_ = 0;  // The two are equal only while the ring is empty.
  std::uint32_t tail_ = 0;
  MemoryRegion staging_;  // Laid out as the ring is.
};

}  // namespace verbena::messages
