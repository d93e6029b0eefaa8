#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "verbena/endpoints/active_endpoint_group.hpp"
#include "verbena/messages/message.hpp"

namespace verbena {

/// The outcome of an atomic. A plain value.
class [[nodiscard]] AtomicResult : public Result {
 public:
  /// The outcome, and what the word held.
  constexpr AtomicResult(Result outcome, std::uint64_t old_value) noexcept
      : Result(outcome), old_value_(old_value) {}

  /// What the word held before, if the call succeeded.
  [[nodiscard]] constexpr std::uint64_t old_value() const noexcept { return old_value_; }
  /// Throws Error if the call failed, and otherwise returns old_value().
  std::uint64_t throw_if_failed() const {  // NOLINT(modernize-use-nodiscard)
    Result::throw_if_failed("run an atomic");
    return old_value_;
  }

 private:
  std::uint64_t old_value_;
};

/// An Endpoint that carries whole messages, in order and with flow control, for an EndpointGroup. Its peer is
/// another of these or an ActiveMessageChannel.
///
/// One thread may be in receive() or receive_into() while another makes one of the other calls below. What it
/// inherits, close() included, stays thread-safe.
/// The queues are the channel's own: set-up fails with Errc::unsupported if it is to share a completion queue
/// or a receive pool. The private data of a connect or an accept travels behind the channel's greeting, and
/// so has message_greeting_size bytes less room.
///
/// What send() has accepted is delivered, also after disconnect(), close(), destruction or a normal exit.
/// close() waits for that, and fails with Errc::unconfirmed if the peer left first, or stalled. The others
/// cannot report a loss, and so never give up on a peer that lives: the destructor leaves a stalled delivery
/// to a background thread, and an exit waits for it.
///
/// Until the connection is up, calls fail with Errc::not_connected. Once it has ended, they fail with the
/// cause: Errc::disconnected, Errc::connection_reset, Errc::closed, or Errc::protocol_error if the peer broke
/// the rules. error() has the details.
class VERBENA_API MessageChannel : public Endpoint {
 public:
  /// For factories. Throws Errc::invalid_argument for an option that is out of range.
  explicit MessageChannel(const MessageOptions& options = {});
  /// Closes it.
  ~MessageChannel() override;

  /// Copies `message` and queues it, waiting while the peer has no room. After Errc::timed_out,
  /// Errc::message_too_large or Errc::limit_reached nothing was sent, and the channel is still good.
  Result send(std::span<const std::byte> message, Timeout timeout,
              WaitMode mode = WaitMode::spin_then_sleep) noexcept;
  /// send() for a string or string view.
  template <std::convertible_to<std::string_view> Text>
  Result send(const Text& message, Timeout timeout, WaitMode mode = WaitMode::spin_then_sleep) noexcept {
    return send(std::as_bytes(std::span<const char>(std::string_view(message))), timeout, mode);
  }
  /// send() for one message that is made of `pieces`, in order. They are joined as they are copied.
  Result send(std::span<const MessagePiece> pieces, Timeout timeout,
              WaitMode mode = WaitMode::spin_then_sleep) noexcept;
  /// The same for pieces in braces: `send({header, payload}, 2s)`.
  Result send(std::initializer_list<MessagePiece> pieces, Timeout timeout,
              WaitMode mode = WaitMode::spin_then_sleep) noexcept {
    return send(std::span(pieces), timeout, mode);
  }
  /// Takes the next message, or fails with Errc::timed_out. What arrived before the connection ended comes
  /// out before the cause does.
  MessageResult receive(Timeout timeout, WaitMode mode = WaitMode::spin_then_sleep) noexcept;
  /// receive(), with the message's bytes in `buffer` from `offset` on. A large one is fetched straight there,
  /// unless an earlier call has fetched it. One that does not fit gives Errc::message_too_large, and stays
  /// next in line. A timeout in the middle of the fetch closes the channel, as with write(). A timeout of
  /// zero never does, since the message is then fetched as for receive(), and copied.
  MessageResult receive_into(const Buffer& buffer, std::uint64_t offset, Timeout timeout,
                             WaitMode mode = WaitMode::spin_then_sleep) noexcept;
  /// Waits until the peer has all that was sent and every request is done, or fails with Errc::timed_out.
  Result flush(Timeout timeout, WaitMode mode = WaitMode::spin_then_sleep) noexcept;

  /// Writes `source` to the start of `target`, in order with the messages, and waits until it is there.
  /// When this returns, the memory is the caller's again: if the time runs out on a request that is under
  /// way, the channel is closed, and Errc::peer_stalled means what it does for close(). One that the peer
  /// refuses ends it too, and error() says why.
  ///
  /// Two failures start nothing, and leave the channel good: Errc::timed_out for a timeout of zero or a
  /// deadline in the past, and Errc::invalid_argument for local memory that is gone or lacks a right.
  Result write(SliceList source, const RemoteBuffer& target, Timeout timeout,
               WaitMode mode = WaitMode::spin_then_sleep) noexcept {
    return transfer(verbena::write(std::move(source), target), timeout, mode);
  }
  /// Fills `target` from the start of `source`, by the rules of write().
  Result read(SliceList target, const RemoteBuffer& source, Timeout timeout,
              WaitMode mode = WaitMode::spin_then_sleep) noexcept {
    return transfer(verbena::read(std::move(target), source), timeout, mode);
  }
  /// Adds to the aligned word at `target`, by the rules of write().
  AtomicResult fetch_add(const RemoteBuffer& target, std::uint64_t addend, Timeout timeout,
                         WaitMode mode = WaitMode::spin_then_sleep) noexcept {
    return carry_out(verbena::fetch_add({}, target, addend), timeout, mode);
  }
  /// Sets the aligned word at `target` to `desired` if it equals `expected`, by the rules of write().
  AtomicResult compare_swap(const RemoteBuffer& target, std::uint64_t expected, std::uint64_t desired,
                            Timeout timeout, WaitMode mode = WaitMode::spin_then_sleep) noexcept {
    return carry_out(verbena::compare_swap({}, target, expected, desired), timeout, mode);
  }
  /// Starts a request, in order with the messages, and waits only for room. Its memory is the device's until
  /// wait_for_requests() or flush() has covered it, or close() has returned; a timeout changes nothing.
  ///
  /// A verbena::send() is a message that is not copied, and is done once the peer has it. It takes
  /// one slice, not empty, of a Buffer with Access::remote_read, whose key the peer so gets. Any other send,
  /// and immediate data, give Errc::invalid_argument.
  Result post(const SendRequest& request, Timeout timeout,
              WaitMode mode = WaitMode::spin_then_sleep) noexcept;
  /// Waits until all that were posted are done, but for the latest `at_most`.
  Result wait_for_requests(std::size_t at_most, Timeout timeout,
                           WaitMode mode = WaitMode::spin_then_sleep) noexcept;

  /// The peer's MessageOptions::max_message_size. Throws Errc::not_connected until the connection is up, and
  /// Errc::protocol_error if the peer is no message channel.
  [[nodiscard]] std::uint32_t max_send_size() const;

 private:
  void on_set_up() final;
  Result transfer(const SendRequest& request, Timeout timeout, WaitMode mode) noexcept {
    // NOLINTNEXTLINE(cppcoreguidelines-slicing): only an atomic has an old value.
    return carry_out(request, timeout, mode);
  }
  AtomicResult carry_out(const SendRequest& request, Timeout timeout, WaitMode mode) noexcept;

  using Endpoint::poll;
  using Endpoint::post_receive;
  using Endpoint::post_send;
  using Endpoint::prepare_post_receive;
  using Endpoint::prepare_post_send;
  using Endpoint::wait;
  using Endpoint::wait_for_completion;

  std::shared_ptr<detail::ChannelCore> core_;
};

/// A MessageChannel for an ActiveEndpointGroup: it is handed its messages, and only close() blocks.
/// Thread-safe.
///
/// on_message() and on_writable() take the place of on_completion() in the order of callbacks. The errors,
/// and the rules for receive pools and private data, are those of MessageChannel.
///
/// So is closing, but in a callback close() does not wait. It fails with Errc::unconfirmed if messages are
/// still under way. Their delivery goes on, and error() has the outcome in on_disconnected().
class VERBENA_API ActiveMessageChannel : public ActiveEndpoint {
 public:
  /// For factories. Throws Errc::invalid_argument for an option that is out of range.
  explicit ActiveMessageChannel(const MessageOptions& options = {});
  /// Closes it.
  ~ActiveMessageChannel() override;

  /// MessageChannel::send() that fails with Errc::queue_full instead of waiting. on_writable() then follows.
  Result try_send(std::span<const std::byte> message) noexcept;
  /// try_send() for a string or string view.
  template <std::convertible_to<std::string_view> Text>
  Result try_send(const Text& message) noexcept {
    return try_send(std::as_bytes(std::span<const char>(std::string_view(message))));
  }
  /// try_send() for one message that is made of `pieces`, in order. They are joined as they are copied.
  Result try_send(std::span<const MessagePiece> pieces) noexcept;
  /// The same for pieces in braces: `try_send({header, payload})`.
  Result try_send(std::initializer_list<MessagePiece> pieces) noexcept { return try_send(std::span(pieces)); }
  /// MessageChannel::post() that fails with Errc::queue_full instead of waiting. on_writable() then follows.
  /// The memory is the device's until on_request_done() or on_disconnected().
  Result try_post(const SendRequest& request) noexcept;
  /// MessageChannel::flush() that fails with Errc::queue_full instead of waiting. on_writable() then follows.
  Result try_flush() noexcept;

  /// MessageChannel::max_send_size().
  [[nodiscard]] std::uint32_t max_send_size() const;

 protected:
  /// Takes each message. To hold the peer back, keep it. An exception is reported, and costs no other.
  virtual void on_message(Message message) = 0;
  /// A call that failed with Errc::queue_full is worth trying again. If the connection ends first,
  /// on_disconnected() comes instead.
  virtual void on_writable() {}
  /// Reports each request of try_post() by its id, in order. `old_value` is what an atomic found, if it was
  /// given `{}` for its result.
  virtual void on_request_done(std::uint64_t /*id*/, std::uint64_t /*old_value*/) {}
  /// Ends the connection at once, with no lingering, so that on_disconnected() soon gives all memory back.
  void abandon_requests() noexcept;

 private:
  void on_set_up() final;
  void on_completion(const WorkCompletion& completion) final;

  using Endpoint::post_receive;
  using Endpoint::post_send;
  using Endpoint::prepare_post_receive;
  using Endpoint::prepare_post_send;

  std::shared_ptr<detail::ChannelCore> core_;
};

namespace detail {
template <typename E>
  requires std::derived_from<E, MessageChannel> || std::derived_from<E, ActiveMessageChannel>
inline constexpr std::size_t greeting_size_of<E> = message_greeting_size;
}  // namespace detail

}  // namespace verbena
