#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <optional>
#include <string>
#include <thread>

#include "base/biased_lock.hpp"
#include "endpoints/endpoint_core.hpp"
#include "messages/closer.hpp"
#include "messages/failures.hpp"
#include "service/service.hpp"

namespace verbena::detail {

/// One message channel: a Sender, a Receiver and a Closer, joined to an endpoint and to the service. It hands
/// each completion to the part that it concerns. Its calls need lock(), except where noted.
///
/// From set-up on the service keeps it, until its channel has gone, its last message is released, and it has
/// nothing left to deliver.
///
/// All that lies between a small message's arrival and the post of its answer is inline. The rest is done
/// once that answer is on its way, or before the wait for the next message.
class ChannelCore final : public Protocol, public service::Client {
 public:
  /// A passive channel polls a completion queue of its own. An active one gets its completions from its
  /// group.
  enum class Kind : std::uint8_t { passive, active };
  using Lock = base::BiasedLock<base::LockLevel::message_channel>;

  static std::shared_ptr<ChannelCore> create(Endpoint& endpoint, const MessageOptions& options, Kind kind);
  ChannelCore(EndpointCore& endpoint, const MessageOptions& options, Kind kind);

  /// Not for a core that is_inherited().
  [[nodiscard]] Lock& lock() noexcept { return lock_; }
  [[nodiscard]] messages::Sender& sender() noexcept { return sender_; }
  [[nodiscard]] messages::Receiver& receiver() noexcept { return receiver_; }

  /// Succeeds once the connection has been up, and the peer's greeting was good.
  Errc start() noexcept { return state_ != State::connecting ? Errc::none : read_greeting(); }
  /// Begins each call of a passive channel, which fetches what receive_into() has left.
  void note_call() noexcept {
    if (receiver_.has_unfetched()) [[unlikely]] {
      fetch_large_messages();
    }
  }

  // These call start(), and fail with Errc::queue_full where only a completion can help.

  template <typename Body>
  [[gnu::always_inline]] Errc try_send(const Body& message) noexcept {
    if (endpoint_->state() == EndpointState::connected && sender_.can_send_small(message.size())) [[likely]] {
      return sender_.send_small(message);
    }
    return try_send_any(message);
  }
  Errc try_post(const SendRequest& request) noexcept;
  Errc try_flush() noexcept;

  /// Takes the next message into `buffer`, or fails with Errc::queue_full.
  Errc try_receive_into(const Buffer& buffer, std::uint64_t offset, Message& message) noexcept;
  /// Needs Receiver::has_message().
  [[gnu::always_inline]] Message take_message() noexcept;
  /// handle() and take_message() in one step, for a good small message that is the next in line and reports
  /// only credits. For anything else it changes nothing, and returns no message.
  [[gnu::always_inline]] Message lend_at_once(const WorkCompletion& completion) noexcept;
  /// Acts on completions, and posts what they call for.
  void handle(std::span<const WorkCompletion> completions) noexcept;

  // For a passive channel.
  [[nodiscard]] const CompletionQueue& queue() const noexcept { return queue_; }
  [[nodiscard]] std::span<WorkCompletion> batch() noexcept { return batch_; }
  /// Lets go of the lock until completions come, and handles them. It may also succeed with none.
  /// What lend_at_once() takes goes to `lent`, if that is given. It must be empty.
  Errc wait(Deadline until, WaitMode mode = WaitMode::sleep, Message* lent = nullptr) noexcept;
  /// Whether another thread is in wait(). The queue and the batch are then that thread's.
  [[nodiscard]] bool has_other_waiter() const noexcept {
    // A waiter on this thread is running a hook of a threadless group, and has no completion in hand.
    return waiter_ != std::thread::id() && waiter_ != std::this_thread::get_id();
  }
  /// Lets go of the lock until that thread has handled what it was waiting for, or fails with
  /// Errc::timed_out.
  Errc follow_waiter(Deadline until) noexcept;
  /// Comes before a call waits. If both windows are full, the peer may be waiting in a send too, and would
  /// never receive. So this lets it go on.
  void unblock_peer() noexcept;
  /// Handles all that is in the queue, unless another thread waits on it.
  void poll_own_queue() noexcept;

  // channel_ending.cpp has these.

  /// Errc::none while the connection is good, and otherwise why it is not.
  [[nodiscard]] Errc health() noexcept;
  /// A call gives up on memory that the device may still use. Returns whether the channel has to be closed.
  bool abandon(Errc cause) noexcept;
  /// The Result of a call that has failed with `code`. `request` is what it was to post, if anything.
  [[nodiscard, gnu::noinline]] Result explain(Errc code, messages::Call call,
                                              const SendRequest* request = nullptr) noexcept;

  // The calls below need no lock.

  /// Posts the receives, and greets the peer. start() fails until it is done.
  void set_up(Endpoint& endpoint);
  [[nodiscard]] messages::Greeting peer_greeting() const;
  [[nodiscard]] bool is_inherited() const noexcept { return stamp_.is_inherited(); }
  /// Takes back a lent message, which may destroy the core.
  [[gnu::always_inline]] void release(std::uint32_t slot) noexcept;
  /// The channel has been dropped, and is about to be destroyed.
  void detach() noexcept;

  void watch_queue(const Device& device, CompletionQueueOptions& options) override;
  void take_completion(const WorkCompletion& completion) noexcept override;
  void start_lingering() noexcept override;
  bool has_finished() noexcept override;
  bool has_stalled(Ending ending) noexcept override;
  void give_up() noexcept override;
  bool continue_in_background() noexcept override;
  bool is_delivered() noexcept override;
  std::optional<Error> final_error(std::optional<Error> reported, bool has_ended) override;

 private:
  enum class State : std::uint8_t {
    connecting,  // The peer's greeting has yet to be read.
    running,
    drained,  // A request has failed, so all that arrived before the end has been handled.
  };
  enum class Timer : std::uint8_t { attend, trim, linger };
  enum class Trim : std::uint8_t { unplanned, planned, awaits_completion };

  /// Why the channel itself ended the connection.
  struct Failure {
    Errc code = Errc::none;
    messages::Cause cause = messages::Cause::as_code;
  };

  Errc read_greeting() noexcept;
  Errc check_open() noexcept;
  [[gnu::noinline]] Errc try_send_any(std::span<const std::byte> message) noexcept;
  [[gnu::noinline]] Errc try_send_any(const messages::Gather& message) noexcept;
  Message lend(const messages::Arrival& arrival) noexcept {
    ++loans_;
    return {*this, arrival.bytes, arrival.slot};
  }
  void update_peer() noexcept {
    if (receiver_.is_update_due()) [[unlikely]] {
      sender_.send_update();
    }
  }
  void on_sent(std::uint64_t id) noexcept;
  [[nodiscard, gnu::always_inline]] messages::Violation on_frame(std::uint32_t slot,
                                                                 std::uint32_t length) noexcept;
  [[nodiscard, gnu::noinline]] messages::Violation on_any_frame(std::uint32_t slot,
                                                                std::span<std::byte> frame) noexcept;
  [[gnu::noinline]] void fetch_large_messages() noexcept;

  // channel_ending.cpp
  void on_failed(const WorkCompletion& completion) noexcept;
  void reject(messages::Violation violation) noexcept;
  void fail(const Error& error, messages::Cause cause) noexcept;
  [[nodiscard]] std::string peer_name() const;
  [[nodiscard]] std::string describe_request(std::uint64_t id);
  [[nodiscard]] std::optional<Error> judge_end(std::optional<Error> reported) const noexcept;
  [[nodiscard]] Errc cause_of_end() const noexcept;
  [[nodiscard]] messages::Cause why_waiting(messages::Call call) const noexcept;
  [[nodiscard]] messages::Cause why_ended(Errc code) const noexcept;
  void linger() noexcept;
  [[nodiscard]] bool make_progress() noexcept;

  // channel_background.cpp
  void on_completion_event() override;
  void on_timer(base::Reactor::Timer timer) override;
  bool is_ready_for_exit(Deadline exit_began) noexcept override;
  std::string describe_undelivered() override;
  void join_service();
  [[nodiscard]] bool is_unused() const noexcept { return loans_ == 0 && endpoint_ == nullptr; }
  [[gnu::cold]] void leave_service() noexcept;
  void set_timer(Timer timer, Clock::duration delay) noexcept;
  [[gnu::cold]] void attend(Notify at_least = Notify::solicited) noexcept;
  void trim() noexcept;
  void plan_trimming() noexcept;
  void plan_lingering() noexcept;
  void on_linger_timer() noexcept;
  void end_background_delivery() noexcept;
  [[nodiscard]] std::shared_ptr<EndpointCore> shared_endpoint() noexcept;

  EndpointCore* endpoint_;  // Null once the channel has gone and has nothing left to deliver.
  const MessageOptions options_;
  const Kind kind_;
  const base::ProcessStamp stamp_;
  Lock lock_;

  State state_ = State::connecting;
  Trim trim_ = Trim::unplanned;
  bool is_watched_ = false;  // The service hears of its queue.
  bool has_missed_event_ = false;
  bool uses_eager_rings_ = false;
  std::uint32_t loans_ = 0;  // Messages that the application has not released.
  CompletionQueue queue_;
  messages::Receiver receiver_;
  messages::Sender sender_;
  messages::Closer closer_;
  std::array<WorkCompletion, 16> batch_;
  std::thread::id waiter_;               // Who is in wait().
  bool* is_waiter_overtaken_ = nullptr;  // Set if a hook within that wait() handles completions.
  bool has_followers_ = false;  // Notifying costs a mutex, which an RPC client would pay with each reply.
  std::condition_variable_any wait_ended_;

  Failure failure_;
  std::string failed_operation_;  // The first request that failed, in the application's terms.

  // The service's timer clears this without the lock, which a busy caller would have to win back.
  std::atomic<bool> has_moved_bulk_ = false;
  bool is_detached_ = false;
  std::shared_ptr<EndpointCore> background_endpoint_;  // Keeps the connection for a delivery after a drop.
  Deadline last_fed_;                                  // See is_ready_for_exit().
};

inline Message ChannelCore::lend_at_once(const WorkCompletion& completion) noexcept {
  // A frame that is shorter than a header wraps round to a size that is too large.
  const std::uint32_t size = completion.length() - messages::FrameHeader::size;
  if (is_waiter_overtaken_ != nullptr || !receiver_.can_pass_through() || sender_.ring().is_stopped() ||
      !completion.is_success() || !receiver_.ring().owns(completion.id()) || size > options_.max_message_size)
      [[unlikely]] {
    return {};
  }
  const std::uint32_t slot = messages::ReceiveRing::slot_of(completion.id());
  std::byte* const frame = receiver_.ring().frame(slot);
  const std::uint64_t credits = messages::FrameHeader::credits_of_plain_message(frame);
  if (!sender_.has_spent(credits)) [[unlikely]] {
    return {};
  }
  sender_.add_credits(static_cast<std::uint32_t>(credits));
  receiver_.pass_through();
  return lend({.slot = slot, .bytes = {frame + messages::FrameHeader::size, size}});
}

inline void ChannelCore::release(std::uint32_t slot) noexcept {
  lock_.lock();
  receiver_.release(slot);
  update_peer();
  --loans_;
  const bool was_last_use = is_unused();
  lock_.unlock();
  if (was_last_use) [[unlikely]] {
    leave_service();
  }
}

inline Message ChannelCore::take_message() noexcept {
  const messages::Arrival arrival = receiver_.take();
  if (receiver_.has_unfetched()) [[unlikely]] {
    fetch_large_messages();
  }
  return lend(arrival);
}

}  // namespace verbena::detail
