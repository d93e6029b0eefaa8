#pragma once

#include <concepts>
#include <cstddef>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

#include "verbena/asio/connection.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena {

/// A MessageChannel whose calls are Asio operations. An AsioGroup makes it, and the last `shared_ptr` closes
/// it. Thread-safe.
///
/// Operations take their turns in the order in which they start. Each takes any cancellation, and then has
/// sent or taken nothing.
class AsioMessageChannel : public AsioConnection<ActiveMessageChannel> {
 public:
  /// For factories. Throws Errc::invalid_argument for an option that is out of range.
  explicit AsioMessageChannel(const MessageOptions& options = {}) : AsioConnection(options) {}

  /// Copies `message` and queues it, once the peer has room. Until then it must stay valid.
  /// The signature is `void(std::error_code)`.
  template <typename Token>
  auto async_send(std::span<const std::byte> message, Token&& token) {
    return submit(message, std::forward<Token>(token));
  }
  /// async_send() for a string or string view.
  template <std::convertible_to<std::string_view> Text, typename Token>
  auto async_send(const Text& message, Token&& token) {
    return submit(std::as_bytes(std::span<const char>(std::string_view(message))),
                  std::forward<Token>(token));
  }
  /// Waits until closing would lose nothing that was sent. The signature is `void(std::error_code)`.
  template <typename Token>
  auto async_flush(Token&& token) {
    return submit(std::nullopt, std::forward<Token>(token));
  }
  /// Takes the next message. What arrived before the connection ended comes out before the cause does.
  /// The signature is `void(std::error_code, Message)`.
  template <typename Token>
  auto async_receive(Token&& token) {
    return start<void(std::error_code, Message), Message, detail::KeepValue>(
        std::forward<Token>(token), [this](auto operation) {
          if (!inbox_.empty()) {
            operation->complete({}, std::move(inbox_.front()));
            inbox_.pop_front();
          } else if (const std::error_code code = refusal()) {
            operation->complete(code);
          } else {
            receivers_.push(std::move(operation));
          }
        });
  }

 private:
  /// A message to send, or nothing for a flush.
  using Outgoing = std::optional<std::span<const std::byte>>;

  using ActiveMessageChannel::try_flush;
  using ActiveMessageChannel::try_send;

  template <typename Token>
  auto submit(Outgoing outgoing, Token&& token) {
    return start<void(std::error_code), std::tuple<>, detail::DropValue>(
        std::forward<Token>(token), [this, outgoing](auto operation) {
          if (const std::error_code code = refusal()) {
            return operation->complete(!outgoing && try_flush() ? std::error_code() : code);
          }
          senders_.push(std::move(operation), outgoing, [this] { send_waiting(); });
          send_waiting();
        });
  }

  void resume() final {
    // Nothing has been sent yet, so this only reads the greeting. A receive would wait for ever on a
    // stranger.
    static_cast<void>(try_flush());
    send_waiting();
  }

  void send_waiting() {
    while (is_up() && !senders_.empty()) {
      const Outgoing& outgoing = senders_.next_request();
      const Result result = outgoing ? try_send(*outgoing) : try_flush();
      if (result.code() == Errc::queue_full || (!result && !is_connected())) {
        return;  // A hook follows.
      }
      senders_.pop()->complete(result ? std::error_code() : result.code());
    }
  }

  void on_writable() final { send_waiting(); }

  void on_message(Message message) final {
    if (receivers_.empty()) {
      inbox_.push_back(std::move(message));
    } else {
      receivers_.pop()->complete({}, std::move(message));
    }
  }

  void abandon(std::error_code cause) final {
    send_waiting();  // A flush may have been satisfied by the very last completion.
    senders_.fail_all(cause);
    receivers_.fail_all(cause);
  }

  detail::AsioWaitingLine<std::tuple<>, Outgoing> senders_;
  detail::AsioWaitingLine<Message> receivers_;
  std::deque<Message> inbox_;  // The window bounds it.
};

}  // namespace verbena
