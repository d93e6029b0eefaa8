#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "verbena/asio/connection.hpp"
#include "verbena/messages/message_channel.hpp"

namespace VERBENA_ASIO_PUBLIC {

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
  /// async_send() for one message that is made of `pieces`, in order. Only the bytes that they point to must
  /// stay valid.
  template <typename Token>
  auto async_send(std::span<const MessagePiece> pieces, Token&& token) {
    return submit(Pieces(pieces.begin(), pieces.end()), std::forward<Token>(token));
  }
  /// The same for pieces in braces: `async_send({header, payload}, token)`.
  template <typename Token>
  auto async_send(std::initializer_list<MessagePiece> pieces, Token&& token) {
    return async_send(std::span(pieces), std::forward<Token>(token));
  }
  /// Waits until the peer has all that was sent. The signature is `void(std::error_code)`.
  template <typename Token>
  auto async_flush(Token&& token) {
    return submit(Flush(), std::forward<Token>(token));
  }
  /// Takes the next message. What arrived before the connection ended comes out before the cause does.
  /// The signature is `void(std::error_code, Message)`.
  template <typename Token>
  auto async_receive(Token&& token) {
    return start<void(AsioErrorCode, Message), Message, detail::KeepValue>(
        std::forward<Token>(token), [this](auto operation) {
          receivers_.push(std::move(operation),
                          [this, alive = shared_from_this()] { return attempt_receive(); });
        });
  }
  /// MessageChannel::post(), which completes when the request is done. The signature is
  /// `void(std::error_code)`. Once it is posted it takes only terminal cancellation, which closes the
  /// channel.
  template <typename Token>
  auto async_post(const SendRequest& request, Token&& token) {
    return submit_request<void(AsioErrorCode), detail::DropValue>(request, std::forward<Token>(token));
  }
  /// async_post() of a write of `source` to the start of `target`.
  template <typename Token>
  auto async_write(SliceList source, const RemoteBuffer& target, Token&& token) {
    return async_post(verbena::write(std::move(source), target), std::forward<Token>(token));
  }
  /// async_post() of a read that fills `target` from the start of `source`.
  template <typename Token>
  auto async_read(SliceList target, const RemoteBuffer& source, Token&& token) {
    return async_post(verbena::read(std::move(target), source), std::forward<Token>(token));
  }
  /// Adds to the aligned word at `target`. The signature is `void(std::error_code, std::uint64_t old)`.
  template <typename Token>
  auto async_fetch_add(const RemoteBuffer& target, std::uint64_t addend, Token&& token) {
    return submit_request<void(AsioErrorCode, std::uint64_t), detail::KeepValue>(
        verbena::fetch_add({}, target, addend), std::forward<Token>(token));
  }
  /// Sets the aligned word at `target` to `desired` if it equals `expected`.
  /// The signature is `void(std::error_code, std::uint64_t old)`.
  template <typename Token>
  auto async_compare_swap(const RemoteBuffer& target, std::uint64_t expected, std::uint64_t desired,
                          Token&& token) {
    return submit_request<void(AsioErrorCode, std::uint64_t), detail::KeepValue>(
        verbena::compare_swap({}, target, expected, desired), std::forward<Token>(token));
  }

 private:
  struct Flush {};
  using Pieces = std::vector<MessagePiece>;
  using Posted = detail::AsioOperationPointer<std::uint64_t>;

  /// Holds a request's place among the senders. Only a failure to post completes the request.
  class Turn final : public detail::AsioOperation<std::tuple<>> {
   public:
    explicit Turn(Posted request) : request_(std::move(request)) {}

    void complete(AsioErrorCode code, std::tuple<> /*value*/) override {
      if (code) {
        request_->on_cancel = nullptr;
        request_->complete(code);
      }
    }
    void complete_in_handler(Attempt attempt) override { complete(attempt().value().code, {}); }

   private:
    Posted request_;
  };

  using Senders = detail::AsioAttemptQueue<std::tuple<>>;
  using Receivers = detail::AsioAttemptQueue<Message>;

  using ActiveMessageChannel::try_flush;
  using ActiveMessageChannel::try_post;
  using ActiveMessageChannel::try_send;

  template <typename Outgoing, typename Token>
  auto submit(Outgoing outgoing, Token&& token) {
    return start<void(AsioErrorCode), std::tuple<>, detail::DropValue>(
        std::forward<Token>(token), [this, outgoing = std::move(outgoing)](auto operation) mutable {
          senders_.push(std::move(operation),
                        [this, alive = shared_from_this(), outgoing = std::move(outgoing)] {
                          return attempt_send(outgoing);
                        });
        });
  }

  template <typename Signature, typename Select, typename Token>
  auto submit_request(const SendRequest& request, Token&& token) {
    return start<Signature, std::uint64_t, Select>(
        std::forward<Token>(token), [this, request](Posted operation) {
          const auto turn = std::make_shared<Turn>(operation);
          operation->on_cancel = [weak = std::weak_ptr(turn)](asio::cancellation_type_t type) {
            if (const auto waiting = weak.lock()) {
              decltype(waiting->on_cancel)(waiting->on_cancel)(type);  // A copy, since it drops itself.
            }
          };
          senders_.push(turn, [this, alive = shared_from_this(), request, operation = std::move(operation)] {
            return attempt_post(request, operation);
          });
        });
  }

  std::optional<Senders::Outcome> attempt_post(const SendRequest& request, const Posted& operation) {
    if (const AsioErrorCode code = refusal()) {
      return {{.code = code}};
    }
    const Result result = is_up() ? try_post(request) : Errc::queue_full;
    if (result) {
      close_on_terminal_cancellation(*operation);
      posted_.push_back(operation);
    }
    return outcome_of(result);
  }

  template <typename Outgoing>
  std::optional<Senders::Outcome> attempt_send(const Outgoing& message) {
    if (const AsioErrorCode code = refusal()) {
      return {{.code = code}};
    }
    return outcome_of(is_up() ? try_send(message) : Errc::queue_full);
  }

  std::optional<Senders::Outcome> attempt_send(Flush /*flush*/) {
    if (const AsioErrorCode code = refusal()) {
      // It may have been satisfied by the very last completion.
      return {{.code = try_flush() ? AsioErrorCode() : code}};
    }
    return outcome_of(is_up() ? try_flush() : Errc::queue_full);
  }

  [[nodiscard]] std::optional<Senders::Outcome> outcome_of(Result result) const {
    if (result.code() == Errc::queue_full || (!result && !is_connected())) {
      return std::nullopt;  // A hook follows.
    }
    return {{.code = result ? AsioErrorCode() : result.code()}};
  }

  std::optional<Receivers::Outcome> attempt_receive() {
    if (inbox_.empty()) {
      const AsioErrorCode code = refusal();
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

  void on_request_done(std::uint64_t /*id*/, std::uint64_t old_value) final {
    posted_.front()->complete({}, old_value);
    posted_.pop_front();
  }

  void on_message(Message message) final {
    inbox_.push_back(std::move(message));
    receivers_.serve();
  }

  bool prepare_to_linger() noexcept final {
    const auto lock = driver_->lock();
    if (cause_ == AsioErrorCode(asio::error::operation_aborted) && !posted_.empty()) {
      abandon_requests();
    }
    if (is_connected() && !std::exchange(is_lingering_, true)) {
      driver_->begin_operation();
      while (senders_.attempt_now()) {
      }
    }
    return false;
  }

  void abandon(AsioErrorCode cause) final {
    for (const Posted& operation : std::exchange(posted_, {})) {
      operation->complete(cause);
    }
    senders_.close();
    receivers_.close();
    if (is_lingering_) {
      driver_->end_operation();
    }
  }

  Senders senders_;
  Receivers receivers_;
  std::deque<Posted> posted_;
  bool is_lingering_ = false;
  std::deque<Message> inbox_;  // The window bounds it.
};

}  // namespace VERBENA_ASIO_PUBLIC
