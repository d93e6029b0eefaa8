#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "verbena/asio/library.hpp"
#include "verbena/rpc/client.hpp"

namespace VERBENA_ASIO_DETAIL {

/// Owns the handlers of an execution context's calls that are under way. They go with the context, as those
/// of Asio's own operations do, so that a call which ends later finds nothing to post to.
class AsioCallService final : public asio::execution_context::service {
 public:
  using Handlers = std::list<std::shared_ptr<void>>;
  /// The calls share it, since they may outlive the service.
  struct Table {
    std::mutex mutex;
    Handlers handlers;
    bool is_shut_down = false;
  };

  // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): Asio finds a service by it.
  static inline asio::execution_context::id id;

  explicit AsioCallService(asio::execution_context& context) : service(context) {}

  [[nodiscard]] const std::shared_ptr<Table>& table() const noexcept { return table_; }

 private:
  void shutdown() override {
    Handlers abandoned;  // It outlasts the lock: a handler may own a client, which waits for its callbacks.
    const std::scoped_lock lock(table_->mutex);
    table_->is_shut_down = true;
    abandoned.swap(table_->handlers);
  }

  std::shared_ptr<Table> table_ = std::make_shared<Table>();
};

/// The callback of a call, which carries its end from the client's thread to the handler's executor.
template <typename Handler>
class AsioCall {
 public:
  static void start(Handler handler, RpcClient& client, std::uint32_t method, RpcBytes request,
                    std::optional<Buffer> buffer, Timeout timeout) {
    const auto ticket = std::make_shared<RpcTicket>();
    if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected()) {
      // The server may run a cancelled call, so a cancellation that must leave no effect is not supported.
      slot.assign([ticket](asio::cancellation_type type) {
        if ((type & ~asio::cancellation_type::total) != asio::cancellation_type::none) {
          ticket->cancel();
        }
      });
    }
    const AsioCall call(std::make_shared<Waiting>(std::move(handler)));
    try {
      *ticket = buffer ? client.start_call(method, request, std::move(*buffer), timeout, call)
                       : client.start_call(method, request, timeout, call);
    } catch (...) {
      call.withdraw();
      throw;
    }
    if (!*ticket) {
      const bool is_closed = *ticket == Errc::closed;
      // NOLINTNEXTLINE(bugprone-use-after-move): a call that does not start leaves the buffer alone.
      const Buffer unused = buffer.value_or(Buffer());
      call(RpcResult(is_closed ? RpcStatus::disconnected : RpcStatus::overloaded, false,
                     is_closed ? "the client was closed" : "max_calls calls are under way", unused));
    }
  }

  // The lock keeps the context from going while this posts to it, and lets go of its executor.
  void operator()(RpcResult result) const {
    const std::scoped_lock lock(table_->mutex);
    if (const std::shared_ptr<Waiting> waiting = take()) {
      asio::post(waiting->executor,
                 [handler = std::move(waiting->handler), result = std::move(result)]() mutable {
                   asio::get_associated_cancellation_slot(handler).clear();
                   std::move(handler)(std::move(result));
                 });
    }
  }

 private:
  struct Waiting {
    explicit Waiting(Handler&& given)
        : executor(asio::prefer(asio::get_associated_executor(given),
                                asio::execution::outstanding_work_t::tracked)),
          handler(std::move(given)) {}

    asio::any_io_executor executor;
    Handler handler;
  };

  explicit AsioCall(const std::shared_ptr<Waiting>& waiting)
      : table_(asio::use_service<AsioCallService>(asio::query(waiting->executor, asio::execution::context))
                   .table()) {
    const std::scoped_lock lock(table_->mutex);
    if (!table_->is_shut_down) {
      place_ = table_->handlers.insert(table_->handlers.end(), waiting);
    }
  }

  /// Needs the lock. Null if the handler has gone with its context.
  [[nodiscard]] std::shared_ptr<Waiting> take() const noexcept {
    if (table_->is_shut_down) {
      return nullptr;
    }
    std::shared_ptr<Waiting> waiting = std::static_pointer_cast<Waiting>(*place_);
    table_->handlers.erase(place_);
    return waiting;
  }

  void withdraw() const {
    std::shared_ptr<Waiting> waiting;  // The handler's destructor runs without the lock.
    const std::scoped_lock lock(table_->mutex);
    waiting = take();
  }

  std::shared_ptr<AsioCallService::Table> table_;
  AsioCallService::Handlers::iterator place_{};
};

}  // namespace VERBENA_ASIO_DETAIL

namespace VERBENA_ASIO_PUBLIC {

/// RpcClient::start_call() for any completion token, with the signature `void(RpcResult)`. With `max_calls`
/// under way it ends as RpcStatus::overloaded. Terminal and partial cancellation cancel the call.
///
/// The request is copied when the operation starts. The handler runs on its associated executor; give a
/// plain function one with `asio::bind_executor`. If that executor's context is destroyed first, so is the
/// handler, and the call's result is dropped.
template <typename Token>
auto async_call(RpcClient& client, std::uint32_t method, RpcBytes request, Timeout timeout, Token&& token) {
  return asio::async_initiate<Token, void(RpcResult)>(
      [&client, method, request, timeout](auto handler) {
        detail::AsioCall<decltype(handler)>::start(std::move(handler), client, method, request, {}, timeout);
      },
      token);
}

/// async_call() that lends `buffer`, as RpcClient::call() does.
template <typename Token>
auto async_call(RpcClient& client, std::uint32_t method, RpcBytes request, Buffer&& buffer, Timeout timeout,
                Token&& token) {
  return asio::async_initiate<Token, void(RpcResult)>(
      [&client, method, request, timeout](auto handler, Buffer lent) {
        detail::AsioCall<decltype(handler)>::start(std::move(handler), client, method, request,
                                                   std::move(lent), timeout);
      },
      token, std::move(buffer));
}

}  // namespace VERBENA_ASIO_PUBLIC
