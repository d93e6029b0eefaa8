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
class ChannelCore {
 public:
  enum class Sharing : std::uint8_t { one_thread, any_thread };

  ChannelCore(Endpoint& endpoint, const MessageOptions& options, Sharing sharing);

  /// Holds nothing where the application has promised to use one thread.
  [[nodiscard]] std::unique_lock<std::mutex> lock() {
    return sharing_ == Sharing::any_thread && !is_inherited() ? std::unique_lock(mutex_)
                                                              : std::unique_lock<std::mutex>();
  }

  /// Posts the receives, and greets the peer. It needs no lock, since no other call gets far before the
  /// connection is up.
  void set_up();
  /// Succeeds once the connection has been up, and the peer's greeting was good.
  Errc start() noexcept { return started_ && !is_inherited() ? Errc::none : start_slowly(); }

  /// These fail with Errc::queue_full where only a completion can help.
  Errc try_send(std::span<const std::byte> message) noexcept;
  Errc try_flush() noexcept;

  [[nodiscard]] bool has_message() noexcept {
    return !arrivals_.empty() && slots_[arrivals_.front()].is_whole;
  }
  /// Needs has_message().
  Message take_message() noexcept;
  /// Acts on completions, and posts what they call for.
  void handle(std::span<const WorkCompletion> completions) noexcept;
  /// Whether a call has failed with Errc::queue_full, and may now get further. It says so once.
  [[nodiscard]] bool take_writable() noexcept;

  /// Errc::none while the connection is good, and otherwise why it is not.
  [[nodiscard]] Errc health() const noexcept;
  /// Why the channel ended the connection, if it did. This and the two below need no lock.
  [[nodiscard]] Errc failure() const noexcept { return failure_.load(std::memory_order_acquire); }
  [[nodiscard]] std::optional<Error> error() const;
  [[nodiscard]] MessageOptions peer_options() const;

  /// Room for a passive channel to take completions in.
  [[nodiscard]] std::span<WorkCompletion> batch() noexcept { return batch_; }

  // The calls below need no lock. The first two may run at once, and orphans.cpp says how.

  /// Takes back a lent message. It never touches the endpoint.
  void release(std::uint32_t slot) noexcept;
  void mark_orphaned() noexcept { orphaned_.store(true, std::memory_order_relaxed); }
  [[nodiscard]] bool is_orphaned() const noexcept { return orphaned_.load(std::memory_order_relaxed); }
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
  Errc send_offer(std::span<const std::byte> message) noexcept;
  Errc send_frame(messages::FrameKind kind, std::span<const std::byte> body) noexcept;

  void on_frame(std::uint32_t slot, std::uint32_t length) noexcept;
  void on_offer(std::uint32_t slot, std::span<const std::byte> body) noexcept;
  void on_fetched() noexcept;
  void on_failed(const WorkCompletion& completion) noexcept;
  void fetch_offers() noexcept;
  void repost() noexcept;
  void update_peer() noexcept;
  void fail(const Error& error) noexcept;
  void reject(const char* what_the_peer_did) noexcept;

  Endpoint& endpoint_;
  const MessageOptions options_;
  const Sharing sharing_;
  const std::uint32_t update_threshold_;
  const base::ProcessStamp stamp_;
  std::mutex mutex_;

  bool started_ = false;
  bool broken_ = false;  // A request has failed, or the channel has. Nothing more is posted.
  MessageOptions peer_;
  std::optional<messages::SendRing> sends_;
  std::optional<messages::ReceiveRing> receives_;

  // Sending.
  std::uint32_t credits_ = 0;
  std::uint32_t small_size_ = 0;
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
  std::atomic<Errc> failure_ = Errc::none;  // Publishes error_.
  std::optional<Error> error_;
  std::array<WorkCompletion, 16> batch_;
};

}  // namespace verbena::detail
