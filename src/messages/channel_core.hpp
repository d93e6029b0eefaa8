#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "base/fifo.hpp"
#include "base/fork.hpp"
#include "messages/receive_ring.hpp"
#include "messages/region_pool.hpp"
#include "messages/send_ring.hpp"

namespace verbena::detail {

/// The protocol of one message channel, which never waits. Its calls need lock(), except where noted.
///
/// A message or an offer costs its sender a credit, which comes back once the receiving application has
/// released the message and its receive is posted again. Credits ride on whatever is sent the other way.
///
/// What lies between a small message's arrival and the post of its answer is inline, at the end of this file.
/// All else waits until that answer is on its way, or is done before the wait for the next message.
class ChannelCore {
 public:
  enum class Sharing : std::uint8_t { one_thread, any_thread };

  ChannelCore(Endpoint& endpoint, const MessageOptions& options, Sharing sharing);

  /// Holds nothing where the application has promised to use one thread.
  [[nodiscard]] std::unique_lock<std::mutex> lock() {
    return sharing_ == Sharing::any_thread && !is_inherited() ? std::unique_lock(mutex_)
                                                              : std::unique_lock<std::mutex>();
  }

  /// Posts the receives, and greets the peer. It needs no lock, since start() fails until it is done.
  void set_up();
  /// Succeeds once the connection has been up, and the peer's greeting was good.
  Errc start() noexcept { return started_ && !is_inherited() ? Errc::none : start_slowly(); }

  /// These call start(), and fail with Errc::queue_full where only a completion can help.
  Errc try_send(std::span<const std::byte> message) noexcept;
  Errc try_flush() noexcept;

  [[nodiscard]] bool has_message() noexcept {
    return !arrivals_.empty() && slots_[arrivals_.front()].is_whole;
  }
  /// Needs has_message().
  Message take_message() noexcept;
  /// Whether lend_at_once() may be tried: a message would be the next in line, and call for no update.
  [[nodiscard]] bool expects_plain_message() const noexcept {
    return arrivals_.empty() && peer_credits_ > 1 && !broken_;
  }
  /// handle() and take_message() in one step, for a good small message that reports no fetch. For anything
  /// else it changes nothing, and returns no message.
  Message lend_at_once(const WorkCompletion& completion) noexcept;
  /// Acts on completions, and posts what they call for.
  void handle(std::span<const WorkCompletion> completions) noexcept;
  /// Whether a call has failed with Errc::queue_full, and may now get further. It says so once.
  [[nodiscard]] bool take_writable() noexcept;

  /// Errc::none while the connection is good, and otherwise why it is not.
  [[nodiscard]] Errc health() const noexcept;
  /// Why the channel ended the connection, if it did.
  [[nodiscard]] Errc failure() const noexcept { return failure_; }
  /// It needs no lock.
  [[nodiscard]] MessageOptions peer_options() const;

  /// Room for a passive channel to take completions in.
  [[nodiscard]] std::span<WorkCompletion> batch() noexcept { return batch_; }

  // The calls below need no lock. The first two may run at once, and orphans.cpp says how.

  /// Takes back a lent message, and returns whether the core was an orphan. It never touches the endpoint.
  [[nodiscard]] bool release(std::uint32_t slot) noexcept {
    return sharing_ == Sharing::one_thread ? take_back(slot) : take_back_locked(slot);
  }
  void mark_orphaned() noexcept { orphaned_.store(true, std::memory_order_relaxed); }
  /// Once this is false for an orphan, nothing touches it again.
  [[nodiscard]] bool has_loans() noexcept;
  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }

 private:
  /// The message that a receive brought, or announced.
  struct Slot {
    std::span<std::byte> bytes{};
    bool is_whole = false;
    MemoryRegion region{};  // Where a large message is read to.
  };
  struct IncomingOffer {
    std::uint32_t slot = 0;
    RemoteBuffer source{};
  };
  struct OutgoingOffer {
    MemoryRegion region{};
    std::uint64_t size = 0;
  };

  Errc start_slowly() noexcept;
  Errc refuse() noexcept;
  Errc try_send_slowly(std::span<const std::byte> message) noexcept;
  Errc spend_credit(Errc posted) noexcept;
  Errc send_offer(std::span<const std::byte> message) noexcept;
  Errc send_frame(messages::FrameKind kind, std::span<const std::byte> body) noexcept;

  Message lend(std::uint32_t slot, std::span<std::byte> bytes) noexcept;
  bool take_back(std::uint32_t slot) noexcept;
  bool take_back_locked(std::uint32_t slot) noexcept;
  void give_region_back(std::uint32_t slot) noexcept;

  void on_sent(std::uint64_t id) noexcept;
  void on_frame(std::uint32_t slot, std::uint32_t length) noexcept;
  void on_offer(std::uint32_t slot, std::span<const std::byte> body) noexcept;
  void on_failed(const WorkCompletion& completion) noexcept;
  void fetch_offers() noexcept;
  void repost() noexcept;
  void update_peer() noexcept;
  void send_update() noexcept;
  void fail(const Error& error) noexcept;
  void reject(const char* what_the_peer_did) noexcept;

  Endpoint& endpoint_;
  const MessageOptions options_;
  const Sharing sharing_;
  const std::uint32_t update_threshold_;
  const base::ProcessStamp stamp_;
  std::mutex mutex_;

  std::atomic<bool> is_set_up_ = false;  // Publishes the two rings.
  bool started_ = false;
  bool broken_ = false;              // A request has failed, or the channel has. Nothing more is posted.
  bool has_lost_its_place_ = false;  // A frame was bad or went astray, so none behind it is delivered.
  MessageOptions peer_;
  std::optional<messages::SendRing> sends_;
  std::optional<messages::ReceiveRing> receives_;

  // Sending.
  std::uint32_t credits_ = 0;      // None until start() has succeeded.
  std::uint32_t small_size_ = 0;   // The longest message that goes in a send, and that the peer takes.
  std::uint64_t flush_point_ = 0;  // The latest request that the peer must not miss.
  bool refused_ = false;
  bool advanced_ = false;  // Since then a request has completed, or the peer has given something back.
  base::Fifo<OutgoingOffer> offered_{messages::max_offers};
  std::uint64_t offered_bytes_ = 0;
  std::optional<messages::RegionPool> outgoing_pool_;

  // Receiving. Each place in the window is the peer's credit, a message, released or owed.
  std::uint32_t peer_credits_;
  std::uint32_t released_ = 0;  // Not yet posted again.
  std::uint32_t owed_ = 0;      // Posted again, and the peer has yet to hear.
  std::vector<Slot> slots_;
  base::Fifo<std::uint32_t> arrivals_;
  base::Fifo<IncomingOffer> unfetched_{messages::max_offers};
  base::Fifo<std::uint32_t> fetching_{messages::max_offers};
  std::uint32_t fetched_ = 0;        // The peer has yet to hear of these.
  std::uint64_t fetched_ahead_ = 0;  // The bytes of large messages that the application has yet to take.
  std::optional<messages::RegionPool> incoming_pool_;

  std::atomic<std::uint32_t> loans_ = 0;  // Changed under lock(), so with plain stores.
  std::atomic<bool> orphaned_ = false;
  Errc failure_ = Errc::none;
  std::array<WorkCompletion, 16> batch_;
};

[[gnu::always_inline]] inline Message ChannelCore::lend_at_once(const WorkCompletion& completion) noexcept {
  // A frame that is shorter than a header wraps round to a size that is too large.
  const std::uint32_t size = completion.length() - messages::FrameHeader::size;
  if (!completion.is_success() || !receives_->owns(completion.id()) || size > options_.max_message_size)
      [[unlikely]] {
    return {};
  }
  const std::uint32_t slot = messages::ReceiveRing::slot_of(completion.id());
  std::byte* const frame = receives_->frame(slot);
  const std::uint64_t credits = messages::FrameHeader::credits_of_plain_message(frame);
  if (credits > peer_.window - credits_) [[unlikely]] {
    return {};
  }
  credits_ += static_cast<std::uint32_t>(credits);
  --peer_credits_;
  return lend(slot, {frame + messages::FrameHeader::size, size});
}

inline Message ChannelCore::lend(std::uint32_t slot, std::span<std::byte> bytes) noexcept {
  loans_.store(loans_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  return {*this, bytes, slot};
}

[[gnu::always_inline]] inline bool ChannelCore::take_back(std::uint32_t slot) noexcept {
  if (slots_[slot].region) [[unlikely]] {
    give_region_back(slot);
  }
  receives_->recycle(slot);
  ++released_;
  update_peer();
  const bool is_orphaned = orphaned_.load(std::memory_order_relaxed);  // After the next line it may be gone.
  loans_.store(loans_.load(std::memory_order_relaxed) - 1, std::memory_order_release);
  return is_orphaned;
}

inline void ChannelCore::update_peer() noexcept {
  const std::uint32_t returnable = released_ + owed_;
  if (returnable >= update_threshold_ || fetched_ != 0 || (peer_credits_ == 0 && returnable != 0))
      [[unlikely]] {
    send_update();
  }
}

[[gnu::always_inline]] inline Errc ChannelCore::try_send(std::span<const std::byte> message) noexcept {
  if (!endpoint_.is_connected() || credits_ == 0 || message.size() > small_size_ || !sends_->has_room() ||
      broken_) [[unlikely]] {
    return try_send_slowly(message);
  }
  return spend_credit(send_frame(messages::FrameKind::message, message));
}

[[gnu::always_inline]] inline Errc ChannelCore::send_frame(messages::FrameKind kind,
                                                           std::span<const std::byte> body) noexcept {
  const Errc code = sends_->post_frame({.kind = kind,
                                        .fetched = static_cast<std::uint8_t>(fetched_),
                                        .credits = static_cast<std::uint16_t>(owed_)},
                                       body);
  if (code == Errc::none) [[likely]] {
    if (kind == messages::FrameKind::message || fetched_ != 0) {
      flush_point_ = sends_->posted();
    }
    peer_credits_ += std::exchange(owed_, 0);
    fetched_ = 0;
  }
  return code;
}

inline Errc ChannelCore::spend_credit(Errc posted) noexcept {
  if (posted == Errc::none) [[likely]] {
    --credits_;
    // Now, while the message is on its way, and early enough that the next one carries the credits.
    if (2 * released_ >= update_threshold_) {
      repost();
    }
  }
  return posted;
}

}  // namespace verbena::detail
