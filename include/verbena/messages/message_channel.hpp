#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "verbena/endpoints/active_endpoint_group.hpp"
#include "verbena/messages/message.hpp"

namespace verbena {

/// An Endpoint that carries whole messages, in order and with flow control, for an EndpointGroup. Its peer is
/// another of these or an ActiveMessageChannel.
///
/// One thread at a time may send, receive and flush. What it inherits, close() included, stays thread-safe.
/// The queues are the channel's own: set-up fails with Errc::unsupported if it is to share a completion queue
/// or a receive pool. Its greeting takes the place of any private data in the options.
///
/// What send() has accepted is delivered, also after disconnect(), close(), destruction or a normal exit. The
/// last three wait for that. close() fails with Errc::unconfirmed if the peer left first, or stalled.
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
  /// Takes the next message, or fails with Errc::timed_out. What arrived before the connection ended comes
  /// out before the cause does.
  MessageResult receive(Timeout timeout, WaitMode mode = WaitMode::spin_then_sleep) noexcept;
  /// Waits until the peer has all that was sent, or fails with Errc::timed_out.
  Result flush(Timeout timeout, WaitMode mode = WaitMode::spin_then_sleep) noexcept;

  /// The peer's MessageOptions::max_message_size. Throws Errc::not_connected until the connection is up, and
  /// Errc::protocol_error if the peer is no message channel.
  [[nodiscard]] std::uint32_t max_send_size() const;

 private:
  void on_set_up() final;

  using Endpoint::poll;
  using Endpoint::post_receive;
  using Endpoint::post_send;
  using Endpoint::prepare_post_receive;
  using Endpoint::prepare_post_send;
  using Endpoint::set_private_data;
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

 private:
  void on_set_up() final;
  void on_completion(const WorkCompletion& completion) final;

  using Endpoint::post_receive;
  using Endpoint::post_send;
  using Endpoint::prepare_post_receive;
  using Endpoint::prepare_post_send;
  using Endpoint::set_private_data;

  std::shared_ptr<detail::ChannelCore> core_;
};

}  // namespace verbena
