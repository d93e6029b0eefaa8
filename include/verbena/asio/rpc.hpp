#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "verbena/asio/library.hpp"
#include "verbena/rpc/client.hpp"

namespace VERBENA_ASIO_DETAIL {

/// Carries the end of a call from the client's thread to the handler's executor.
template <typename Handler>
class AsioCall {
 public:
  explicit AsioCall(Handler handler)
      : executor_(asio::prefer(asio::get_associated_executor(handler),
                               asio::execution::outstanding_work_t::tracked)),
        handler_(std::move(handler)) {}

  void start(RpcClient& client, std::uint32_t method, RpcBytes request, std::optional<Buffer> buffer,
             Timeout timeout) && {
    const auto ticket = std::make_shared<RpcTicket>();
    if (auto slot = asio::get_associated_cancellation_slot(handler_); slot.is_connected()) {
      // The server may run a cancelled call, so a cancellation that must leave no effect is not supported.
      slot.assign([ticket](asio::cancellation_type type) {
        if ((type & ~asio::cancellation_type::total) != asio::cancellation_type::none) {
          ticket->cancel();
        }
      });
    }
    const auto self = std::make_shared<AsioCall>(std::move(*this));
    const auto callback = [self](RpcResult result) { self->complete(std::move(result)); };
    *ticket = buffer ? client.start_call(method, request, std::move(*buffer), timeout, callback)
                     : client.start_call(method, request, timeout, callback);
    if (!*ticket) {
      const bool is_closed = *ticket == Errc::closed;
      // NOLINTNEXTLINE(bugprone-use-after-move): a call that does not start leaves the buffer alone.
      const Buffer unused = buffer.value_or(Buffer());
      self->complete(RpcResult(is_closed ? RpcStatus::disconnected : RpcStatus::overloaded, false,
                               is_closed ? "the client was closed" : "max_calls calls are under way",
                               unused));
    }
  }

 private:
  // Nothing of Asio's stays behind, since the execution context may be gone before this object is.
  void complete(RpcResult result) {
    const asio::any_io_executor executor = std::move(executor_);
    asio::post(executor, [handler = std::move(handler_), result = std::move(result)]() mutable {
      asio::get_associated_cancellation_slot(handler).clear();
      std::move(handler)(std::move(result));
    });
  }

  asio::any_io_executor executor_;
  Handler handler_;
};

}  // namespace VERBENA_ASIO_DETAIL

namespace VERBENA_ASIO_PUBLIC {

/// RpcClient::start_call() for any completion token, with the signature `void(RpcResult)`. With `max_calls`
/// under way it ends as RpcStatus::overloaded. Terminal and partial cancellation cancel the call.
///
/// The request is copied when the operation starts. The handler runs on its associated executor, whose
/// context must outlive the client; give a plain function one with `asio::bind_executor`.
template <typename Token>
auto async_call(RpcClient& client, std::uint32_t method, RpcBytes request, Timeout timeout, Token&& token) {
  return asio::async_initiate<Token, void(RpcResult)>(
      [&client, method, request, timeout](auto handler) {
        detail::AsioCall<decltype(handler)>(std::move(handler)).start(client, method, request, {}, timeout);
      },
      token);
}

/// async_call() that lends `buffer`, as RpcClient::call() does.
template <typename Token>
auto async_call(RpcClient& client, std::uint32_t method, RpcBytes request, Buffer&& buffer, Timeout timeout,
                Token&& token) {
  return asio::async_initiate<Token, void(RpcResult)>(
      [&client, method, request, timeout](auto handler, Buffer lent) {
        detail::AsioCall<decltype(handler)>(std::move(handler))
            .start(client, method, request, std::move(lent), timeout);
      },
      token, std::move(buffer));
}

}  // namespace VERBENA_ASIO_PUBLIC
