#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/fifo.hpp"
#include "messages/eager_ring.hpp"
#include "messages/overflow.hpp"
#include "messages/receive_ring.hpp"
#include "messages/region_pool.hpp"

namespace verbena::messages {

/// What the peer did wrong, such as "sent a malformed frame". Null if nothing.
using Violation = const char*;

/// A whole message, and the receive slot that it keeps until it is released.
struct Arrival {
  std::uint32_t slot = 0;
  std::span<std::byte> bytes{};
};

/// The receiving half of a channel. It puts messages in order, fetches the large ones, and counts what the
/// peer has yet to be told. For one thread at a time.
///
/// Each place in the window goes round four stages. It is a credit of the peer's; then a message; then
/// released by the application; and then, once its receive is posted again, owed to the peer.
class Receiver {
 public:
  explicit Receiver(const MessageOptions& options);

  /// Posts all receives. Throws as ReceiveRing does.
  void set_up(const Endpoint& endpoint, std::uint32_t max_body);
  /// The connection is up. `on_region_kept` is for the RegionPool.
  void start(const QueuePair& queue_pair, std::function<void()> on_region_kept);
  /// Either side is closing, so the peer gets no more credits.
  void stop_granting() noexcept;
  /// A frame was bad or went astray, so none behind it may be delivered.
  void discard_the_rest() noexcept { state_ = State::discarding; }
  [[nodiscard]] bool is_discarding() const noexcept { return state_ == State::discarding; }
  void trim() noexcept { pool_->clear(); }

  // Frames that come.

  [[nodiscard]] const ReceiveRing& ring() const noexcept { return *ring_; }
  /// Takes a frame that holds a message, or says where one is.
  [[nodiscard, gnu::always_inline]] Violation on_message(std::uint32_t slot, FrameKind kind,
                                                         std::span<std::byte> body) noexcept;
  [[nodiscard]] Violation on_leave(std::uint32_t slot) noexcept;
  /// Whether a message would be the next in line, and would call for no update. Needs an empty Overflow.
  [[nodiscard]] bool can_pass_through() const noexcept { return arrivals_.empty() && peer_credits_ > 1; }
  /// on_message() and take() in one, for a small message that has been checked. Needs can_pass_through().
  void pass_through() noexcept { --peer_credits_; }
  /// Lists the slot of a frame that holds no message for the next repost().
  void recycle(std::uint32_t slot) noexcept { ring_->recycle(slot); }

  // Large messages.
  // One that has come by the eager ring counts as fetched once it is copied out.

  [[nodiscard]] bool has_unfetched() const noexcept { return !unfetched_.empty(); }
  /// Whether an offer has come whose message is not yet whole.
  [[nodiscard]] bool has_incomplete() const noexcept { return incomplete_ != 0; }
  /// Starts to fetch into the pool: what the budget allows or, for a peer that is closing, `everything`.
  /// `sends` is null if nothing may be posted. Throws if there is no memory, or the post is refused.
  void fetch(SendRing* sends, bool everything);
  /// The oldest read has completed. Returns false if none was under way.
  [[nodiscard]] bool on_fetched() noexcept;

  /// A ring for the peer, if it has none and the next frame reports a fetch that a ring would have spared.
  std::optional<RemoteBuffer> grant_eager_ring(const ProtectionDomain& domain) noexcept;

  /// While this is on, fetch() leaves large messages to place_next(). While it is off, that leaves them to
  /// fetch().
  void set_placing(bool is_placing) noexcept;
  /// Sees to it that the next message, if it is large and not yet fetched, goes straight to `buffer`.
  /// Succeeds once has_message(), and until then fails with Errc::queue_full. `sends` is null if nothing may
  /// be posted.
  Errc place_next(const Buffer& buffer, std::uint64_t offset, SendRing* sends);
  /// Whether a read into the application's buffer is under way.
  [[nodiscard]] bool is_placing_message() noexcept {
    return !fetching_.empty() && !slots_[fetching_.front()].region;
  }
  /// The application has taken its memory back, so no message that is still being fetched is delivered.
  void abandon_fetches() noexcept { target_ = FetchTarget::abandoned; }

  // Messages for the application.

  [[nodiscard]] bool has_message() noexcept { return has_message_in_window() || overflow_.has_message(); }
  /// Whether the peer may have to wait until the application takes more.
  [[nodiscard]] bool is_backed_up() const noexcept {
    return has_unfetched() || (peer_credits_ == 0 && !arrivals_.empty());
  }
  /// If the window is full, moves the messages that are waiting in it to the Overflow, as far as they fit.
  void make_room() noexcept;
  /// Needs has_message().
  Arrival take() noexcept { return overflow_.has_message() ? take_from_overflow() : take_from_window(); }
  [[gnu::always_inline]] void release(std::uint32_t slot) noexcept {
    if ((slot & Overflow::tag) != 0) [[unlikely]] {
      return overflow_.release(slot);
    }
    if (slots_[slot].region) [[unlikely]] {
      give_region_back(slot);
    }
    ring_->recycle(slot);
    ++released_;
  }

  // What the peer is told. That rides on any frame, and goes in an update of its own only if it cannot wait.

  [[nodiscard]] FrameHeader header_for(FrameKind kind) const noexcept {
    return {.kind = kind,
            .fetched = static_cast<std::uint8_t>(fetched_),
            .credits = static_cast<std::uint16_t>(owed_),
            .unloaded = eager_.unreported()};
  }
  /// A goodbye's credits count the messages that have arrived and have not been returned.
  [[nodiscard]] FrameHeader goodbye_header() const noexcept;
  /// A frame with one of those headers has been posted.
  void on_reported() noexcept {
    peer_credits_ += std::exchange(owed_, 0);
    fetched_ = 0;
    eager_.on_reported();
  }
  [[nodiscard]] bool has_unreported_fetch() const noexcept { return fetched_ != 0; }
  [[nodiscard]] bool has_report() const noexcept { return owed_ + fetched_ != 0; }
  [[nodiscard]] bool is_update_due() const noexcept {
    const std::uint32_t returnable = released_ + owed_;
    return returnable >= update_threshold_ || fetched_ != 0 || (peer_credits_ == 0 && returnable != 0);
  }
  /// Whether a repost() now would let the next frame carry credits that would soon need an update.
  [[nodiscard]] bool is_repost_worthwhile() const noexcept { return 2 * released_ >= update_threshold_; }
  /// Posts the released and recycled slots again. It is refused only once the endpoint is closed.
  [[nodiscard, gnu::noinline]] bool repost() noexcept;

 private:
  enum class State : std::uint8_t { open, closing, discarding };
  enum class FetchTarget : std::uint8_t { pool, application, abandoned };

  /// The message that a receive brought, or announced.
  struct Slot {
    std::span<std::byte> bytes{};
    bool is_whole = false;
    MemoryRegion region{};  // From the pool, for a large message.
  };
  struct Unfetched {
    std::uint32_t slot = 0;
    bool is_eager = false;
    RemoteBuffer source{};  // For an eager one, the address is the offset in the ring.

    [[nodiscard]] EagerPlace place() const noexcept {
      return {.offset = static_cast<std::uint32_t>(source.address),
              .size = static_cast<std::uint32_t>(source.length)};
    }
  };

  [[nodiscard]] bool has_message_in_window() noexcept {
    return !arrivals_.empty() && slots_[arrivals_.front()].is_whole;
  }
  Arrival take_from_window() noexcept;
  [[gnu::cold]] Arrival take_from_overflow() noexcept;
  [[nodiscard]] Violation on_large_message(std::uint32_t slot, FrameKind kind,
                                           std::span<const std::byte> body) noexcept;
  [[nodiscard]] bool can_fetch_next(const SendRing* sends) noexcept {
    return unfetched_.front().is_eager || (sends != nullptr && sends->can_post());
  }
  Errc fetch_next(const Slice& target, std::span<std::byte> bytes, SendRing* sends) noexcept;
  [[gnu::noinline]] void give_region_back(std::uint32_t slot) noexcept;

  const std::uint32_t window_;
  const std::uint32_t max_message_size_;
  const std::uint32_t update_threshold_;
  State state_ = State::open;
  FetchTarget target_ = FetchTarget::pool;

  std::uint32_t peer_credits_;
  std::uint32_t released_ = 0;
  std::uint32_t owed_ = 0;
  std::uint32_t fetched_ = 0;  // Large messages of which the peer has yet to hear that they are fetched.
  std::vector<Slot> slots_;
  base::Fifo<std::uint32_t> arrivals_;
  std::optional<ReceiveRing> ring_;
  Overflow overflow_;  // Its messages come before those of arrivals_.

  EagerInbox eager_;
  bool deserves_eager_ring_ = false;  // The latest offer would have fitted.
  base::Fifo<Unfetched> unfetched_;
  base::Fifo<std::uint32_t> fetching_{max_offers};
  std::uint32_t incomplete_ = 0;
  std::uint64_t pooled_bytes_ = 0;  // Of the large messages in the pool that the application has yet to take.
  Access fetch_rights_ = Access::local_write;
  std::optional<RegionPool> pool_;
};

inline Violation Receiver::on_message(std::uint32_t slot, FrameKind kind,
                                      std::span<std::byte> body) noexcept {
  if (peer_credits_ == 0) [[unlikely]] {
    return "sent a message without credit";
  }
  --peer_credits_;
  if (kind != FrameKind::message) {
    return on_large_message(slot, kind, body);
  }
  if (body.size() > max_message_size_) [[unlikely]] {
    return "sent a message longer than max_message_size";
  }
  slots_[slot].bytes = body;
  slots_[slot].is_whole = true;
  arrivals_.push(slot);
  return nullptr;
}

inline Arrival Receiver::take_from_window() noexcept {
  const std::uint32_t number = arrivals_.pop();
  const Slot& slot = slots_[number];
  if (slot.region) [[unlikely]] {
    pooled_bytes_ -= slot.bytes.size();
  }
  return {.slot = number, .bytes = slot.bytes};
}

}  // namespace verbena::messages
