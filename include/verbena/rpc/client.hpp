#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "verbena/endpoints/endpoint.hpp"
#include "verbena/messages/message.hpp"
#include "verbena/rpc/result.hpp"

namespace verbena {

namespace detail {
class RpcClientCore;
}  // namespace detail

/// How an RpcClient connects again. After each failure the pause doubles, and a random part of up to half is
/// taken off, so that a server's clients do not all come back at once. A plain value.
struct RpcBackoff {
  std::chrono::milliseconds first{10};      ///< The pause before the first new attempt.
  std::chrono::milliseconds longest{2000};  ///< The most that it grows to.
};

/// How to make an RpcClient.
struct RpcClientOptions {
  /// How many calls of start_call() may be under way, sent or not: 1 to 65,536.
  std::uint32_t max_calls = 1024;
  /// If set, the client connects again whenever its connection ends. It never repeats a call.
  std::optional<RpcBackoff> reconnect{};
  /// The limits for replies. Each has a header of 16 bytes, which counts.
  MessageOptions messages{};
  /// How to connect.
  ConnectOptions connect{};
};

/// The outcome of starting a call. If it is a failure, the callback never runs. It may outlive its client.
class [[nodiscard]] RpcTicket : public Result {
 public:
  /// No call was started, because of `code`.
  RpcTicket(Errc code = Errc::invalid_state) noexcept : Result(code) {}

  /// Has the call end with RpcStatus::cancelled, and returns true, unless its outcome is settled already.
  /// The server is not told. Thread-safe.
  VERBENA_API bool cancel() const noexcept;  // NOLINT(modernize-use-nodiscard)

 private:
  friend class detail::RpcClientCore;

  RpcTicket(std::weak_ptr<detail::RpcClientCore> core, std::uint64_t id) noexcept
      : core_(std::move(core)), id_(id) {}

  std::weak_ptr<detail::RpcClientCore> core_;
  std::uint64_t id_ = 0;
};

/// Makes calls to one RpcServer. Thread-safe.
///
/// A thread that waits in call() takes its own reply from the connection. All callbacks run on one thread of
/// the client's, so a callback must not block. It may start and cancel calls, and close or destroy the
/// client. An exception from it is logged.
class VERBENA_API RpcClient {
 public:
  /// Takes the outcome of a call.
  using Callback = std::function<void(RpcResult result)>;

  /// Connects, or throws as Endpoint::connect() does. With `reconnect` it keeps trying until the time is up,
  /// and each later attempt gets as long. Throws Errc::invalid_argument for an option that is out of range.
  RpcClient(const Address& address, Timeout timeout, const RpcClientOptions& options = {});
  RpcClient(const RpcClient&) = delete;
  RpcClient& operator=(const RpcClient&) = delete;
  /// Closes it.
  ~RpcClient();

  /// Makes a call and waits for its end. Throws Errc::invalid_state in a callback of this client.
  RpcResult call(std::uint32_t method, RpcBytes request, Timeout timeout);
  /// call() that lends `buffer`, from allocate(), for the handler to read or write as RpcCall::buffer(). It
  /// comes back as RpcResult::buffer(). Throws Errc::invalid_argument if it has no remote access.
  RpcResult call(std::uint32_t method, RpcBytes request, Buffer&& buffer, Timeout timeout);
  /// Copies `request` and starts a call, for which `callback` runs exactly once. It never waits: with
  /// `max_calls` under way it fails with Errc::queue_full, and after close() with Errc::closed.
  /// Throws Errc::invalid_argument for an empty callback.
  RpcTicket start_call(std::uint32_t method, RpcBytes request, Timeout timeout, Callback callback);
  /// start_call() that lends `buffer`, as call() does. If no call starts, `buffer` stays as it is.
  RpcTicket start_call(std::uint32_t method, RpcBytes request, Buffer&& buffer, Timeout timeout,
                       Callback callback);

  /// EndpointGroupBase::allocate(), for reads and writes by either side.
  [[nodiscard]] Buffer allocate(std::size_t size, const AllocateOptions& options = {});
  /// Fills `target` from the server's memory, and waits. If the time runs out it ends the connection, since
  /// only that takes the memory back. With no time at all it does not start, and the connection stays.
  /// It fails with Errc::not_connected between connections, and with Errc::invalid_state in a callback of
  /// this client.
  RpcTransferResult read(SliceList target, const RemoteBuffer& source, Timeout timeout);
  /// Writes `source` to the server's memory, and waits until it is there, by the rules of read().
  RpcTransferResult write(SliceList source, const RemoteBuffer& target, Timeout timeout);

  /// The latest connection that came up: for Endpoint::remote(), its addresses, its state and its error.
  [[nodiscard]] std::shared_ptr<const Endpoint> endpoint() const;

  /// Connects now if the connection has ended, and waits as the constructor does. It needs no
  /// RpcClientOptions::reconnect, and leaves a good connection alone. An attempt that outlasts `timeout` goes
  /// on. Throws as the constructor does, Errc::closed after close(), and Errc::invalid_state in a callback of
  /// this client.
  void reconnect(Timeout timeout);

  /// Ends every call with RpcStatus::disconnected, and closes the connection. Except in a callback, it waits
  /// until the callbacks have run. A server that is stopped holds it up for a quarter of a second.
  /// Idempotent.
  void close() noexcept;

 private:
  std::shared_ptr<detail::RpcClientCore> core_;
};

}  // namespace verbena
