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
/// sent or taken nothing. close() never waits: it acts as it does in an ActiveMessageChannel's callback, and
/// the executor has work until the rest is delivered.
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
  /// Waits until the peer has all that was sent. The signature is `void(std::error_code)`.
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
          receivers_.push(std::move(operation),
                          [this, alive = shared_from_this()] { return attempt_receive(); });
        });
  }

 private:
  /// A message to send, or nothing for a flush.
  using Outgoing = std::optional<std::span<const std::byte>>;

  using Senders = detail::AsioAttemptQueue<std::tuple<>>;
  using Receivers = detail::AsioAttemptQueue<Message>;

  using ActiveMessageChannel::try_flush;
  using ActiveMessageChannel::try_send;

  template <typename Token>
  auto submit(Outgoing outgoing, Token&& token) {
    return start<void(std::error_code), std::tuple<>, detail::DropValue>(
        std::forward<Token>(token), [this, outgoing](auto operation) {
          senders_.push(std::move(operation),
                        [this, alive = shared_from_this(), outgoing] { return attempt_send(outgoing); });
        });
  }

  std::optional<Senders::Outcome> attempt_send(const Outgoing& outgoing) {
    if (const std::error_code code = refusal()) {
      // A flush may have been satisfied by the very last completion.
      return {{.code = !outgoing && try_flush() ? std::error_code() : code}};
    }
    const Result result = !is_up() ? Errc::queue_full : outgoing ? try_send(*outgoing) : try_flush();
    if (result.code() == Errc::queue_full || (!result && !is_connected())) {
      return std::nullopt;  // A hook follows.
    }
    return {{.code = result ? std::error_code() : result.code()}};
  }

  std::optional<Receivers::Outcome> attempt_receive() {
    if (inbox_.empty()) {
      const std::error_code code = refusal();
      return code ? std::optional(Receivers::Outcome{.code = code}) : std::nullopt;
    }
    Receivers::Outcome outcome{.code = {}, .value = std::move(inbox_.front())};
    inbox_.pop_front();
    return outcome;
  }

  void resume() final {
    // Nothing has been sent yet, so this only reads the greeting. A receive would wait for ever on a
    // stranger.
    static_cast<void>(try_flush());
    senders_.serve();
  }

  void on_writable() final { senders_.serve(); }

  void on_message(Message message) final {
    inbox_.push_back(std::move(message));
    receivers_.serve();
  }

  bool prepare_to_linger() noexcept final {
    const auto lock = driver_->lock();
    if (is_connected() && !std::exchange(is_lingering_, true)) {
      driver_->begin_operation();
      while (senders_.attempt_now()) {
      }
    }
    return false;
  }

  void abandon(std::error_code /*cause*/) final {
    senders_.close();
    receivers_.close();
    if (is_lingering_) {
      driver_->end_operation();
    }
  }

  Senders senders_;
  Receivers receivers_;
  bool is_lingering_ = false;
  std::deque<Message> inbox_;  // The window bounds it.
};

}  // namespace verbena
