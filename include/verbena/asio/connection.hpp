#pragma once

#include <memory>
#include <optional>
#include <system_error>
#include <tuple>
#include <utility>

#include "verbena/asio/detail/connects_once.hpp"
#include "verbena/asio/detail/driver.hpp"
#include "verbena/endpoints/endpoint.hpp"

namespace VERBENA_ASIO_PUBLIC {

class AsioEndpoint;
class AsioMessageChannel;
template <typename E>
class AsioGroup;

/// What AsioEndpoint and AsioMessageChannel share. `Base` is the kind of endpoint underneath. Thread-safe.
///
/// When the connection ends, every operation completes with the cause: Errc::disconnected,
/// Errc::connection_reset, Errc::closed and so on. error() has the details.
template <typename Base>
class AsioConnection : public Base {
 public:
  /// Where handlers run, unless they name an executor of their own.
  using executor_type = asio::any_io_executor;

  /// The group's executor.
  [[nodiscard]] executor_type get_executor() const noexcept { return driver_->executor(); }

  /// Endpoint::connect(), with the signature `void(std::error_code)`. Terminal cancellation closes the
  /// endpoint. An endpoint connects only once, and a second try fails with a code whose message says so.
  template <typename Token>
  auto async_connect(Address address, Timeout timeout, ConnectOptions options, Token&& token) {
    return start<void(AsioErrorCode), std::tuple<>, detail::DropValue>(
        std::forward<Token>(token),
        [this, address = std::move(address), timeout, options = std::move(options)](auto operation) mutable {
          if (has_ended_ || (this->state() != EndpointState::created && !this->is_closed())) {
            return operation->complete(verbena::detail::connects_only_once());
          }
          this->start_connect(address, timeout, std::move(options));
          close_on_terminal_cancellation(*operation);
          connecting_ = std::move(operation);
        });
  }
  /// async_connect() with the default options.
  template <typename Token>
  auto async_connect(Address address, Timeout timeout, Token&& token) {
    return async_connect(std::move(address), timeout, {}, std::forward<Token>(token));
  }

 protected:
  using Base::Base;

 private:
  friend class AsioEndpoint;
  friend class AsioMessageChannel;
  template <typename E>
  friend class AsioGroup;

  /// The connection is up: start what has waited for that.
  virtual void resume() = 0;
  /// The connection is closed, and the device has let go of all memory: complete every operation.
  virtual void abandon(AsioErrorCode cause) = 0;

  /// detail::initiate() for an operation of this endpoint.
  template <typename Signature, typename Value, typename Select, typename Token, typename Begin>
  auto start(Token&& token, Begin begin) {
    return detail::initiate<Signature, Value, Select>(
        driver_, std::forward<Token>(token),
        [alive = this->shared_from_this(), begin = std::move(begin)](auto operation) mutable {
          begin(std::move(operation));
        });
  }

  /// Why no operation can start, if none can.
  [[nodiscard]] AsioErrorCode refusal() const {
    if (has_ended_) {
      return cause_;
    }
    if (connecting_ || is_up_ || this->state() == EndpointState::connecting || this->is_connected()) {
      return {};  // A last hook is still to come.
    }
    return this->is_closed() ? Errc::closed : Errc::not_connected;
  }
  /// Whether on_connected() has run.
  [[nodiscard]] bool is_up() const noexcept { return is_up_; }

  /// For an operation that cannot be taken back. It holds until the handler runs: whoever cancels before that
  /// will not look at the result.
  template <typename Value>
  void close_on_terminal_cancellation(detail::AsioOperation<Value>& operation) {
    operation.on_cancel = [this, weak = this->weak_from_this()](asio::cancellation_type_t type) {
      if (const auto alive = weak.lock();
          alive && (type & asio::cancellation_type::terminal) != asio::cancellation_type::none) {
        close_because(asio::error::operation_aborted);
      }
    };
  }
  /// Closes the connection. Unless it has already ended, operations complete with `cause`.
  void close_because(AsioErrorCode cause) {
    cause_ = cause_ ? cause_ : cause;
    this->close();
  }

  // These would run the group's hooks without the driver's lock, and stall the executor.
  using Base::connect;
  using Base::finish_connect;
  using Base::wait_for_disconnect;
  // The group runs only while it has operations. Tasks and timers are the executor's job.
  using Base::cancel_task;
  using Base::run_after;
  using Base::run_soon;

  [[nodiscard]] bool needs_accept() const noexcept final { return true; }

  void on_connected() final {
    is_up_ = true;
    if (connecting_) {
      std::exchange(connecting_, nullptr)
          ->complete(cause_ == AsioErrorCode(asio::error::operation_aborted) ? cause_ : AsioErrorCode());
    }
    resume();
  }
  void on_connect_failed(const Error& /*error*/) final { end(); }
  void on_disconnected() final { end(); }

  // The group closes every endpoint before its last hook, so who ended it shows only earlier.
  void note_ending() { was_closed_here_ = this->is_closed(); }

  void end() {
    has_ended_ = true;
    if (!cause_) {
      const std::optional<Error> error = this->error();
      cause_ = error ? error->code() : was_closed_here_ ? Errc::closed : Errc::disconnected;
    }
    if (connecting_) {
      std::exchange(connecting_, nullptr)->complete(cause_);
    }
    abandon(cause_);
  }

  std::shared_ptr<detail::AsioDriver> driver_;
  detail::AsioOperationPointer<std::tuple<>> connecting_;
  AsioErrorCode cause_;
  bool is_up_ = false;
  bool was_closed_here_ = false;
  bool has_ended_ = false;
};

}  // namespace VERBENA_ASIO_PUBLIC
