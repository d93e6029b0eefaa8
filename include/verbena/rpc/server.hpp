#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "verbena/endpoints/active_endpoint_group.hpp"
#include "verbena/messages/message.hpp"
#include "verbena/rpc/result.hpp"

namespace verbena {

namespace detail {
class RpcSession;
struct RpcServerCore;
}  // namespace detail

/// A call that a server has yet to answer. To answer later, move it, to any thread. It takes up a place in
/// its connection's window until the answer has left, and it may outlive its server.
///
/// Answering or moving leaves it empty. An empty one has no bytes, and what needs a call throws
/// Errc::invalid_state, so a second answer does.
class VERBENA_API RpcCall {
 public:
  /// Takes the call back after a read or write, with the outcome of that. It is run as a handler is.
  using Continuation = std::function<void(RpcCall& call, const RpcTransferResult& outcome)>;

  /// An empty one.
  RpcCall() noexcept = default;
  /// Takes over `other`.
  RpcCall(RpcCall&& other) noexcept;
  /// Drops this call and takes over `other`.
  RpcCall& operator=(RpcCall&& other) noexcept;
  /// Fails the call, unless it is empty.
  ~RpcCall();

  /// Whether it awaits an answer.
  explicit operator bool() const noexcept { return session_ != nullptr; }
  /// The method that was called.
  [[nodiscard]] std::uint32_t method() const noexcept { return method_; }
  /// The request, aligned to 8. It is valid until the call is answered.
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept;
  /// bytes(), as characters.
  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(bytes().data()), bytes().size()};
  }
  /// The buffer that the client lent with the call, for read() and write(). It is the server's until the call
  /// is answered. Throws Errc::invalid_argument if the client lent none.
  [[nodiscard]] RemoteBuffer buffer() const;
  /// The caller's connection: for Endpoint::remote(), its addresses and its state.
  [[nodiscard]] const Endpoint& endpoint() const;

  /// Copies `reply` and sends it. It never waits. Returns Errc::none, or why the client will not get it: the
  /// connection's end, or Errc::message_too_large, with which the call fails instead.
  Errc reply(RpcBytes reply = {});
  /// Gives the client RpcStatus::failed, with as much of `reason` as it takes. Returns what reply() does.
  Errc fail(std::string_view reason);
  /// Takes the call, and has `handler` deal with it on this thread, as the server's own handlers do: the text
  /// of an exception goes to the client. It is for threads to which calls are moved.
  void run(const std::function<void(RpcCall& call)>& handler);

  /// Starts to fill `target` from the client's memory. It takes the call, and hands it to `then` once the
  /// memory is the server's again. If the read cannot start, `then` runs at once, on this thread.
  void read(SliceList target, const RemoteBuffer& source, Continuation then);
  /// Starts to write `source` to the client's memory, by the rules of read().
  void write(SliceList source, const RemoteBuffer& target, Continuation then);

 private:
  friend class detail::RpcSession;

  [[nodiscard]] detail::RpcSession& session(const char* operation) const;
  void take_over(RpcCall& other) noexcept;
  void drop() noexcept;
  Errc answer(RpcStatus status, RpcBytes body) noexcept;
  void transfer(SendRequest request, Continuation then);

  detail::RpcSession* session_ = nullptr;
  std::shared_ptr<const Endpoint> owner_;  // Keeps the session, once the call has left its handler.
  Message request_;
  std::uint64_t id_ = 0;
  std::uint32_t method_ = 0;
  std::uint8_t header_size_ = 0;
  bool was_answered_ = false;
};

/// How to make an RpcServer.
struct RpcServerOptions {
  /// The threads that run the handlers, and who is told of their exceptions. It must not be threadless.
  ActiveGroupOptions group{};
  /// The limits for requests. Each has a header of 16 bytes, which counts. `window` is how many unanswered
  /// calls one client can have here.
  MessageOptions messages{};
  /// Runs once for each connection that has ended, for whatever reason, and gets its RpcCall::endpoint(). It
  /// runs on the thread of that connection's handlers, after the last of them. An exception is reported.
  std::function<void(const Endpoint& client)> on_disconnected{};
};

/// Runs a handler for each call of its RpcClients. Thread-safe.
///
/// The handlers for one connection run one at a time, in the order of the calls. One that blocks holds up all
/// connections of its thread.
class VERBENA_API RpcServer {
 public:
  /// Answers `call`, or moves it away. If it does neither, or throws, the call fails; the client gets the
  /// exception's text.
  using Handler = std::function<void(RpcCall& call)>;

  /// Starts the threads. Throws Errc::invalid_argument for an option that is out of range.
  explicit RpcServer(const RpcServerOptions& options = {});
  RpcServer(const RpcServer&) = delete;
  RpcServer& operator=(const RpcServer&) = delete;
  /// Closes it.
  ~RpcServer();

  /// Gives `method` its handler. Throws Errc::invalid_state after listen(), and Errc::invalid_argument if the
  /// method has one or `handler` is empty.
  void handle(std::uint32_t method, Handler handler);
  /// Starts to serve, and returns the address with the port that it got.
  /// Throws as ServerEndpointBase::bind() does.
  SocketAddress listen(const Address& address, ListenOptions options = {});
  /// EndpointGroupBase::allocate(), for reads and writes by either side.
  [[nodiscard]] Buffer allocate(std::size_t size, const AllocateOptions& options = {});
  /// Takes no more calls, gives the clients up to `grace` to get the answers that are on their way, and ends
  /// all connections. Except in a handler, it waits for the handlers that are running. Idempotent.
  void close(Timeout grace = std::chrono::seconds(1)) noexcept;

 private:
  std::unique_ptr<detail::RpcServerCore> core_;
};

}  // namespace verbena
