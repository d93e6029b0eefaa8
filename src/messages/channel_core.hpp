#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <optional>
#include <thread>
#include <vector>

#include "base/biased_lock.hpp"
#include "base/fifo.hpp"
#include "base/reactor.hpp"
#include "endpoints/endpoint_core.hpp"
#include "messages/receive_ring.hpp"
#include "messages/region_pool.hpp"
#include "messages/send_ring.hpp"

namespace verbena::detail {

/// The protocol of one message channel. Its calls need lock(), except where noted. From set-up on the service
/// keeps it, until its channel has gone and its last message is released.
///
/// A message or an offer costs its sender a credit, which comes back once the receiving application has
/// released the message and its receive is posted again. Credits ride on whatever is sent the other way.
///
/// What lies between a small message's arrival and the post of its answer is inline, at the end of this file.
/// All else waits until that answer is on its way, or is done before the wait for the next message.
class ChannelCore final : public Protocol, public base::Reactor::Client {
 public:
  enum class Kind : std::uint8_t { passive, active };
  using Lock = base::BiasedLock<base::LockLevel::message_channel>;

  static std::shared_ptr<ChannelCore> create(Endpoint& endpoint, const MessageOptions& options, Kind kind);
  ChannelCore(EndpointCore& endpoint, const MessageOptions& options, Kind kind);

  /// Not for a core that is_inherited().
  [[nodiscard]] Lock& lock() noexcept { return lock_; }

  /// Succeeds once the connection has been up, and the peer's greeting was good.
  Errc start() noexcept { return started_ ? Errc::none : start_slowly(); }
  /// Begins each call of a passive channel.
  void note_call() noexcept {
    if (!was_called_.load(std::memory_order_relaxed)) [[unlikely]] {
      unpark();
    }
  }

  /// These call start(), and fail with Errc::queue_full where only a completion can help.
  Errc try_send(std::span<const std::byte> message) noexcept;
  Errc try_flush() noexcept;

  // channel_requests.cpp: the application's own requests, which are numbered from 0.

  /// A request of the application's. The id is its own, and the word is what an atomic found.
  struct Request {
    std::uint64_t id = 0;
    Opcode opcode = Opcode::write;
    std::uint64_t number = 0;
    std::uint64_t completion_id = 0;
    std::uint64_t bytes = 0;
    std::optional<std::uint64_t> word_offset{};  // In words_, if the application gave no place.
    std::uint64_t word = 0;
    bool is_done = false;
  };
  /// Like try_send().
  Errc try_post(const SendRequest& request) noexcept;
  /// Fails with Errc::queue_full until the latest request is done, and the peer has what it wrote.
  Errc try_finish_last() noexcept;
  /// What the latest request found, once it is done, if it was an atomic.
  [[nodiscard]] std::uint64_t last_word() const noexcept { return last_word_; }
  /// How many requests there are from the oldest one on that is not done.
  [[nodiscard]] std::uint64_t requests_under_way() const noexcept {
    return requests_.empty() ? 0 : next_request_ - requests_.front().number;
  }
  /// For an active channel: takes the oldest request if it is done.
  std::optional<Request> take_finished() noexcept;
  /// A call gives up on memory that the device may still use. Returns whether the channel has to be closed.
  bool abandon(Errc cause) noexcept;

  /// While this is on, large messages are fetched only by try_receive_into().
  void set_placing(bool is_placing) noexcept;
  /// Takes the next message into `buffer`, or fails with Errc::queue_full.
  Errc try_receive_into(const Buffer& buffer, std::uint64_t offset, Message& message) noexcept;
  /// Whether a read for try_receive_into() is under way.
  [[nodiscard]] bool is_placing_message() noexcept {
    return !fetching_.empty() && !slots_[fetching_.front()].region;
  }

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
  [[nodiscard]] Errc health() noexcept;

  // For a passive channel.
  [[nodiscard]] const CompletionQueue& queue() const noexcept { return queue_; }
  [[nodiscard]] std::span<WorkCompletion> batch() noexcept { return batch_; }
  /// Lets go of the lock until completions come, and handles them. It may also succeed with none.
  Errc wait(Deadline until) noexcept;

  // The calls below need no lock.

  /// Posts the receives, and greets the peer. start() fails until it is done.
  void set_up(Endpoint& endpoint);
  [[nodiscard]] MessageOptions peer_options() const;
  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }
  /// Takes back a lent message, which may destroy the core.
  void release(std::uint32_t slot) noexcept;
  /// The channel is closed, and about to be destroyed.
  void detach() noexcept;

  void watch_queue(const Device& device, CompletionQueueOptions& options) override;
  void take_completion(const WorkCompletion& completion) noexcept override;
  void start_lingering() noexcept override;
  void finish_lingering() noexcept;
  bool has_finished() noexcept override;
  bool is_delivered() noexcept override;
  std::optional<Error> final_error(std::optional<Error> reported) override;

 private:
  enum class Stage : std::uint8_t { open, lingering, ended };
  enum class Timer : std::uint8_t { park, trim, linger };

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
    std::optional<std::uint64_t> request{};  // In place of a region: the application's memory is offered.
  };

  Errc start_slowly() noexcept;
  Errc refuse() noexcept;
  Errc check_open() noexcept;
  Errc check_sendable(std::uint64_t size) noexcept;
  [[nodiscard]] bool can_offer(std::uint64_t size) const noexcept;
  Errc try_send_slowly(std::span<const std::byte> message) noexcept;
  Errc spend_credit(Errc posted) noexcept;
  Errc send_offer(std::span<const std::byte> message) noexcept;
  Errc send_frame(messages::FrameKind kind, std::span<const std::byte> body) noexcept;

  Message lend(std::uint32_t slot, std::span<std::byte> bytes) noexcept;
  Errc confirm_sends() noexcept;
  [[nodiscard]] Errc cause_of_end() const noexcept;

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

  // channel_requests.cpp
  Errc post_offer(const SendRequest& request);
  Errc post_one_sided(SendRequest request);
  void on_request_completed(std::uint64_t completion_id) noexcept;
  void finish_request(const std::deque<Request>::iterator& request) noexcept;

  // channel_closing.cpp
  [[nodiscard]] bool has_delivered() const noexcept;
  [[nodiscard]] Clock::duration linger_time() const noexcept;
  [[nodiscard]] std::optional<Error> judge_end(std::optional<Error> reported) const noexcept;
  void send_goodbye() noexcept;
  void linger() noexcept;
  void on_linger_timer() noexcept;
  [[gnu::cold]] void leave_service() noexcept;

  // channel_background.cpp
  void on_ready() override;
  void on_timer(base::Reactor::Timer timer) override;
  void join_service();
  void set_timer(Timer timer, Clock::duration delay) noexcept;
  [[gnu::cold]] void unpark() noexcept;
  void serve_parked() noexcept;
  void poll_own_queue() noexcept;
  [[gnu::noinline]] void give_back(messages::RegionPool& pool, MemoryRegion region) noexcept;

  EndpointCore* endpoint_;  // Null once detached.
  const MessageOptions options_;
  const Kind kind_;
  const std::uint32_t update_threshold_;
  const base::ProcessStamp stamp_;
  Lock lock_;

  bool started_ = false;
  bool broken_ = false;          // A request has failed, or the channel has. Nothing more is posted.
  bool refuses_sends_ = false;   // Either side is closing.
  bool is_out_of_sync_ = false;  // A frame was bad or went astray, so none behind it is delivered.
  MessageOptions peer_;
  CompletionQueue queue_;
  std::optional<messages::SendRing> sends_;
  std::optional<messages::ReceiveRing> receives_;

  // Sending.
  std::uint32_t credits_ = 0;       // None until start() has succeeded.
  std::uint32_t small_size_ = 0;    // The longest message that goes in a send, and that the peer takes.
  std::uint64_t last_message_ = 0;  // The numbers of the latest requests that the peer must not miss.
  std::uint64_t last_report_ = 0;
  bool refused_ = false;
  bool advanced_ = false;  // Since then a request has completed, or the peer has given something back.
  base::Fifo<OutgoingOffer> offered_{messages::max_offers};
  std::uint64_t offered_bytes_ = 0;
  std::optional<messages::RegionPool> outgoing_pool_;

  // The application's requests.
  std::uint32_t unanswered_ = 0;        // Reads and atomics. The sends and writes behind them are fenced.
  std::uint32_t unanswered_reads_ = 0;  // The atomics behind them too.
  std::uint64_t last_write_ = 0;        // As last_message_.
  std::deque<Request> requests_;        // A passive channel drops each as soon as it is done.
  std::uint64_t next_request_ = 0;
  std::uint64_t request_bytes_ = 0;
  std::uint64_t words_used_ = 0;
  std::uint64_t last_word_ = 0;
  MemoryRegion words_;  // One for each request that can be under way.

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
  Access fetch_rights_ = Access::local_write;
  bool is_placing_ = false;
  bool has_abandoned_ = false;  // The application has its memory back, so a message in there is not lent.

  std::uint32_t incomplete_ = 0;  // Offers that have come, and have not been fetched.
  std::uint32_t loans_ = 0;

  // Ending.
  Stage stage_ = Stage::open;
  bool owes_goodbye_ = false;  // The peer takes one, and so will send one.
  bool peer_said_goodbye_ = false;
  bool peer_has_all_ = false;  // Its goodbye counted every message.
  bool is_drained_ = false;    // A request has failed, so all that arrived has been handled.
  Errc failure_ = Errc::none;  // Why the channel ended the connection, if it did.
  Deadline last_progress_;

  // The background. The atomics are also cleared without the lock.
  bool is_watched_ = false;  // Its queue reports to the service.
  bool is_parked_ = false;
  bool will_trim_ = false;
  std::atomic<bool> was_called_ = false;
  std::atomic<bool> pools_were_used_ = false;
  std::thread::id waiter_;  // Who is in wait().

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
  ++loans_;
  return {*this, bytes, slot};
}

[[gnu::always_inline]] inline void ChannelCore::release(std::uint32_t slot) noexcept {
  lock_.lock();
  if (slots_[slot].region) [[unlikely]] {
    give_back(*incoming_pool_, std::move(slots_[slot].region));
  }
  receives_->recycle(slot);
  ++released_;
  update_peer();
  const bool is_unused = --loans_ == 0 && endpoint_ == nullptr;
  lock_.unlock();
  if (is_unused) [[unlikely]] {
    leave_service();
  }
}

inline void ChannelCore::update_peer() noexcept {
  const std::uint32_t returnable = released_ + owed_;
  if (returnable >= update_threshold_ || fetched_ != 0 || (peer_credits_ == 0 && returnable != 0))
      [[unlikely]] {
    send_update();
  }
}

[[gnu::always_inline]] inline Errc ChannelCore::try_send(std::span<const std::byte> message) noexcept {
  if (endpoint_->state() != EndpointState::connected || credits_ == 0 || message.size() > small_size_ ||
      !sends_->has_room() || broken_ || refuses_sends_ || unanswered_ != 0) [[unlikely]] {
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
    if (kind == messages::FrameKind::message) {
      last_message_ = sends_->posted();
    }
    if (fetched_ != 0) [[unlikely]] {
      last_report_ = sends_->posted();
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
