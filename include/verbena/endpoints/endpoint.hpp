#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "verbena/cm/connection_id.hpp"
#include "verbena/cm/event_type.hpp"
#include "verbena/endpoints/completion_result.hpp"
#include "verbena/endpoints/options.hpp"
#include "verbena/verbs/buffer.hpp"

namespace verbena {

namespace detail {
class EndpointCore;
}  // namespace detail

/// The life of an Endpoint. It only moves forward.
enum class EndpointState : std::uint8_t {
  created,       ///< Not yet asked to connect.
  connecting,    ///< On its way up.
  connected,     ///< Up.
  failed,        ///< It never came up. Endpoint::error() says why.
  disconnected,  ///< It was up, and has ended. Endpoint::error() is empty if that was in good order.
  closed,        ///< This side closed it.
};

/// The enumerator's name, such as "connected".
VERBENA_API std::string_view to_string(EndpointState state) noexcept;

/// Who takes completions from an endpoint's queue.
enum class QueueUse : std::uint8_t {
  shared,      ///< The application, through any of the endpoints that share it. One thread waits at a time.
  exclusive,   ///< The application, through this endpoint alone. The queue is closed when the endpoint ends.
  dispatched,  ///< The group. Endpoint::poll() and Endpoint::wait() are refused.
};

/// One end of one connection: it connects like a socket, and then acts as a queue pair. A group makes it, and
/// the last `shared_ptr` closes it. Thread-safe.
///
/// Subclass it to keep state with the connection and to override the hooks. They run one at a time, on the
/// group's thread, or in a threadless group inside progress() and blocking calls. A hook may post, and may
/// close anything, but must not wait for its own group. Once it starts to connect, an endpoint that is kept
/// gets either on_connect_failed(), or on_connected() and later on_disconnected().
///
/// The queues exist from on_set_up() on. Until then posting and polling fail with Errc::not_connected, and
/// the calls that need a queue or a domain throw it.
class VERBENA_API Endpoint : public std::enable_shared_from_this<Endpoint> {
 public:
  /// For factories. The endpoint joins the group when the factory returns it.
  Endpoint();
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  /// Closes it, and runs no hook.
  virtual ~Endpoint();

  /// Connects, or throws why not: Errc::refused, Errc::rejected, Errc::timed_out, Errc::closed and so on.
  /// The timeout covers everything, the name look-up too. An endpoint connects once; to retry, make another.
  /// Throws Errc::invalid_state for a second call, and in a callback of its own group.
  void connect(const Address& address, Timeout timeout, ConnectOptions options = {});
  /// connect() without the wait, so callbacks may call it. It throws what is known at once, such as a source
  /// that cannot be bound. The outcome shows in the hooks, in state() and in finish_connect().
  void start_connect(const Address& address, Timeout timeout, ConnectOptions options = {});
  /// Waits for start_connect(). True once the connection has come up, and false while the attempt goes on.
  /// Throws what connect() would.
  [[nodiscard]] bool finish_connect(Timeout timeout);
  /// Starts to end the connection in good order, or gives up connecting. The peer gets all that completed
  /// here before the call; what is outstanding on either side is reported as flushed. A message channel
  /// delivers what it has accepted first.
  void disconnect();
  /// Waits until the connection has ended, for any reason. False if the time ran out.
  /// Throws Errc::invalid_state if it would wait in a callback of its own group.
  [[nodiscard]] bool wait_for_disconnect(Timeout timeout);
  /// Disconnects, frees the connection and wakes whoever waits. Completions can still be taken. Idempotent.
  /// The result, and what it promises about memory, are those of ConnectionId::close().
  CloseResult close() noexcept;
  /// close(), for a protocol that has found its peer at fault. Unless something else went wrong first,
  /// error() is `reason` from then on, also in the last hook.
  CloseResult close_with_error(const Error& reason) noexcept;

  /// QueuePair::post_send().
  PostResult post_send(Chain<SendRequest> requests) const noexcept;
  /// QueuePair::post_receive(). In a group with shared receives, it posts to the pool.
  PostResult post_receive(Chain<ReceiveRequest> requests) const noexcept;
  /// QueuePair::prepare_post_send().
  [[nodiscard]] PostSendMethod prepare_post_send(Chain<SendRequest> requests) const;
  /// QueuePair::prepare_post_receive(). In a group with shared receives, the method posts to the pool.
  [[nodiscard]] PostReceiveMethod prepare_post_receive(Chain<ReceiveRequest> requests) const;

  /// Takes as many completions as are ready and fit, maybe none. Once the connection has ended and none is
  /// left, it fails with the cause: Errc::disconnected, Errc::connection_reset, Errc::closed and so on.
  /// Fails with Errc::invalid_state where the group polls, as an active one does.
  PollResult poll(std::span<WorkCompletion> completions) const noexcept;
  /// Takes at least one completion, or fails as poll() does, or with Errc::timed_out. A hook holds up the
  /// news that a connection has ended, so there a wait with no deadline fails with Errc::invalid_state.
  PollResult wait(std::span<WorkCompletion> completions, Timeout timeout,
                  WaitMode mode = WaitMode::spin_then_sleep) const noexcept;
  /// wait() for one completion, whose own status counts too.
  CompletionResult wait_for_completion(Timeout timeout,
                                       WaitMode mode = WaitMode::spin_then_sleep) const noexcept;

  /// EndpointGroupBase::allocate(), for hooks and others that have only the endpoint.
  [[nodiscard]] Buffer allocate(std::size_t size, const AllocateOptions& options = {}) const;
  /// EndpointGroupBase::register_memory(), which also registers at once in this endpoint's domain, if known.
  [[nodiscard]] Buffer register_memory(MemorySpan memory, const RegisterOptions& options = {}) const;
  /// Buffer::deregister(), which holds for every endpoint.
  void deregister_memory(const Buffer& buffer) const noexcept;
  /// What this endpoint's peer needs to reach a slice of a Buffer. The key opens all of that buffer. To
  /// grant less, register_memory() the part as a buffer of its own. For a key that this peer is to pass on to
  /// others, ask the group that they will connect to: EndpointGroupBase::remote().
  [[nodiscard]] RemoteBuffer remote(const Slice& slice) const;
  /// What this endpoint's peer needs to reach all of `buffer`.
  [[nodiscard]] RemoteBuffer remote(const Buffer& buffer) const { return remote(buffer.slice()); }

  /// Replaces the private data of the options. Throws Errc::invalid_state except during set-up, and
  /// Errc::invalid_argument if it is too long.
  void set_private_data(PrivateData private_data);
  /// What the peer sent with its connect, accept or reject. A server's endpoint has it during set-up.
  [[nodiscard]] PrivateData peer_private_data() const;

  /// Where it is in its life.
  [[nodiscard]] EndpointState state() const noexcept;
  /// Whether the connection is up.
  [[nodiscard]] bool is_connected() const noexcept { return state() == EndpointState::connected; }
  /// Whether this side has closed it.
  [[nodiscard]] bool is_closed() const noexcept { return state() == EndpointState::closed; }
  /// Whether it came from a ServerEndpoint.
  [[nodiscard]] bool is_server_side() const noexcept;
  /// The first thing that went wrong, with the peer, the operation and the request id where one was at fault.
  /// An orderly disconnect is not an error.
  [[nodiscard]] std::optional<Error> error() const;

  /// This side's address. Like all that follows, it stays known after the connection has ended, and throws
  /// Errc::not_connected before set-up.
  [[nodiscard]] SocketAddress local_address() const;
  /// The peer's address.
  [[nodiscard]] SocketAddress remote_address() const;
  /// What carries the connection.
  [[nodiscard]] Transport transport() const;
  /// Why it got that transport, in a few words.
  [[nodiscard]] std::string transport_reason() const;
  /// What the connection offers. During set-up only `iwarp_framing` is final.
  [[nodiscard]] Capabilities capabilities() const;
  /// Its running totals. Before set-up they are zeros.
  [[nodiscard]] QueuePairCounters counters() const;
  /// The sizes that its queue pair was granted.
  [[nodiscard]] const QueuePairLimits& limits() const { return queue_pair().limits(); }

  /// Its queue pair. The reference, like those below, is valid for as long as the endpoint.
  [[nodiscard]] const QueuePair& queue_pair() const;
  /// Where its requests are reported.
  [[nodiscard]] const CompletionQueue& completion_queue() const;
  /// Who takes them from there.
  [[nodiscard]] QueueUse queue_use() const;
  /// The pool that it takes receives from, or an empty handle.
  [[nodiscard]] const SharedReceiveQueue& shared_receive_queue() const;
  /// The group's domain on its device.
  [[nodiscard]] const ProtectionDomain& protection_domain() const;
  /// Its connection, for experts. Leave its context and its life to the endpoint.
  [[nodiscard]] const ConnectionId& connection_id() const;

 protected:
  /// The queues exist and the connection is not yet up: the place to post receives. The connection waits for
  /// it, and fails if it throws. If a client falls back from an adapter, it runs again with new queues, and
  /// what it posted the first time is dropped.
  virtual void on_set_up() {}
  /// The connection is up, and sends can be posted.
  virtual void on_connected() {}
  /// The connection will never come up. No hook follows.
  virtual void on_connect_failed(const Error& /*error*/) {}
  /// Between on_connected() and on_disconnected(): `port_down`, `port_up`, `address_changed`,
  /// `device_removed` or `queue_pair_error`. The last two end the connection.
  virtual void on_device_event(EventType /*event*/) {}
  /// The connection has ended, by either side's wish or by a failure; see error(). No hook follows.
  virtual void on_disconnected() {}

 private:
  friend class detail::EndpointCore;

  /// A message channel is about to disconnect or close. Returns whether close() may wait for its delivery.
  virtual bool prepare_to_linger() noexcept { return true; }
  /// Whether an incoming connection is of no use until the application has accepted it.
  [[nodiscard]] virtual bool needs_accept() const noexcept { return true; }

  std::shared_ptr<detail::EndpointCore> core_;
};

/// One line for a log: the peer, the transport, the state, the counters and the error.
VERBENA_API std::string to_string(const Endpoint& endpoint);
/// Writes to_string().
VERBENA_API std::ostream& operator<<(std::ostream& stream, const Endpoint& endpoint);

}  // namespace verbena
