#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "verbena/asio/detail/operation.hpp"
#include "verbena/asio/detail/socket_selector.hpp"

namespace VERBENA_ASIO_DETAIL {

/// A non-blocking channel and its operations, which all give a `Value`. It outlives its Asio object for as
/// long as an operation is under way.
template <typename Channel, typename Value>
class AsioSocketState final : public AsioOwner, public AsioSelectable {
 public:
  using Outcome = typename AsioOperation<Value>::Outcome;

  static std::shared_ptr<AsioSocketState> create(const asio::any_io_executor& executor, Channel opened) {
    auto state = std::make_shared<AsioSocketState>(executor, std::move(opened));
    state->selector_.add(state, state->channel_);
    return state;
  }
  AsioSocketState(const asio::any_io_executor& executor, Channel opened)
      : AsioOwner(executor),
        selector_(asio::use_service<AsioSocketSelector>(asio::query(executor, asio::execution::context))),
        channel_(std::move(opened)) {}

  [[nodiscard]] Channel& channel() noexcept { return channel_; }

  /// Queues `operation`, which keeps this object alive. When it is its turn, `attempt(channel)` is called
  /// until that has an outcome, with a wait for `interest` in between. It needs the lock.
  template <typename Attempt>
  void push(AsioOperationPointer<Value> operation, Interest interest, Attempt attempt) {
    // A connect may look a name up, which must not block the call that starts it.
    operation->attempts_on_executor |= interest == Interest::connect;
    queue_for(interest).push(
        std::move(operation),
        [this, interest, attempt]() mutable { return attempt_or_await(interest, attempt); },
        undo_of(interest, attempt));
  }

  void cancel() override {
    const auto held = lock();
    for (auto& queue : queues_) {
      queue.cancel_all();
    }
  }

  /// cancel(), and takes the channel out of the selector.
  void detach() {
    cancel();
    selector_.remove(*this);
  }

 private:
  template <typename Attempt>
  std::optional<Outcome> attempt_or_await(Interest interest, Attempt& attempt) {
    try {
      std::optional<Outcome> outcome = attempt(channel_);
      if (!outcome) {
        selector_.await(*this, interest);
      }
      return outcome;
    } catch (const Error& error) {
      return Outcome{.code = error.code()};
    }
  }

  /// An attempt that leaves work under way has an `undo(channel)`. The others are not copied, which spares an
  /// allocation.
  template <typename Attempt>
  auto undo_of(Interest interest, [[maybe_unused]] const Attempt& attempt) {
    const auto stop_awaiting = [this, interest] { selector_.stop_awaiting(*this, interest); };
    if constexpr (requires { attempt.undo(channel_); }) {
      return [this, stop_awaiting, attempt] {
        stop_awaiting();
        attempt.undo(channel_);
      };
    } else {
      return stop_awaiting;
    }
  }

  void on_ready(Interest ready) override {
    const auto held = lock();
    for (const Interest interest : {Interest::accept, Interest::connect, Interest::read, Interest::write}) {
      if (has(ready, interest)) {
        queue_for(interest).serve();
      }
    }
  }

  AsioAttemptQueue<Value>& queue_for(Interest interest) noexcept {
    return interest == Interest::read ? queues_[0] : (interest == Interest::write ? queues_[1] : queues_[2]);
  }

  AsioSocketSelector& selector_;
  Channel channel_;
  std::array<AsioAttemptQueue<Value>, 3> queues_;  // Reads, writes, and connects or accepts.
};

/// What Asio's sockets and acceptors share.
template <typename Channel, typename Value>
class AsioSocketBase : public asio::socket_base {
 public:
  /// The form in which Asio's own sockets give an address.
  using endpoint_type = asio::ip::tcp::endpoint;
  /// Where handlers run unless they have an executor of their own.
  using executor_type = asio::any_io_executor;

  AsioSocketBase(const AsioSocketBase&) = delete;
  AsioSocketBase& operator=(const AsioSocketBase&) = delete;

  /// Its executor.
  [[nodiscard]] executor_type get_executor() const { return state()->executor(); }
  /// The channel, for its options and its error. Close it only through this object.
  [[nodiscard]] Channel& channel() const { return state()->channel(); }
  /// False once it is closed or released, and for one that is empty.
  [[nodiscard]] bool is_open() const noexcept { return state_ && state_->channel().is_open(); }
  /// BasicSocket::local_address().
  [[nodiscard]] SocketAddress local_address() const { return channel().local_address(); }
  /// local_address(), as Asio's own sockets give it.
  [[nodiscard]] endpoint_type local_endpoint() const { return endpoint_of(local_address()); }
  /// local_endpoint() that sets `code` instead of throwing.
  endpoint_type local_endpoint(AsioErrorCode& code) const {
    return with_code(code, [this] { return local_endpoint(); });
  }

  /// Completes every operation that is under way with `asio::error::operation_aborted`.
  void cancel() { state()->cancel(); }
  /// cancel(), and gives the channel up. It is still non-blocking.
  Channel release() {
    state()->detach();
    return std::move(state_->channel());
  }
  /// cancel(), and closes the channel, which finishes in the background. Its addresses and its error stay
  /// known. Idempotent.
  void close() {
    if (const auto kept = state_) {
      kept->detach();
      kept->channel().close();
    }
  }

 protected:
  using State = AsioSocketState<Channel, Value>;
  using Outcome = std::optional<typename State::Outcome>;

  AsioSocketBase() noexcept = default;
  AsioSocketBase(const executor_type& executor, Channel opened)
      : state_(State::create(executor, std::move(opened))) {}
  AsioSocketBase(AsioSocketBase&&) noexcept = default;
  AsioSocketBase& operator=(AsioSocketBase&& other) noexcept {
    AsioSocketBase previous(std::move(other));
    state_.swap(previous.state_);
    return *this;
  }
  ~AsioSocketBase() { close(); }

  static endpoint_type endpoint_of(const SocketAddress& address) {
    sockaddr_storage native{};
    const std::size_t size = address.to_native(native);
    endpoint_type endpoint;
    std::memcpy(endpoint.data(), &native, size);
    return endpoint;
  }

  /// Runs `call` in the way of Asio's overloads that do not throw.
  template <typename Call>
  static auto with_code(AsioErrorCode& code, Call call) -> decltype(call()) {
    try {
      code = {};
      return call();
    } catch (const Error& error) {
      code = error.code();
      return decltype(call())();
    }
  }

  /// An operation that completes once the channel is ready for `interest`, and does nothing to it.
  template <typename Token>
  auto wait_for(Interest interest, Token&& token) {
    return start<void(AsioErrorCode), DropValue>(
        std::forward<Token>(token), interest, [interest](Channel& channel) -> Outcome {
          if (interest == Interest::none) {
            return {{.code = asio::error::operation_not_supported}};
          }
          return is_ready(channel, interest) ? Outcome(typename State::Outcome{.code = {}}) : std::nullopt;
        });
  }

  /// detail::initiate() for AsioSocketState::push().
  template <typename Signature, typename Select, typename Token, typename Attempt>
  auto start(Token&& token, Interest interest, Attempt attempt) {
    return initiate<Signature, Value, Select>(
        state(), std::forward<Token>(token),
        [self = state().get(), interest, attempt = std::move(attempt)](auto operation) {
          self->push(std::move(operation), interest, attempt);
        });
  }

 private:
  [[nodiscard]] const std::shared_ptr<State>& state() const {
    if (!state_) {
      throw_error(Errc::closed, "use an empty Asio socket");
    }
    return state_;
  }

  std::shared_ptr<State> state_;
};

}  // namespace VERBENA_ASIO_DETAIL
