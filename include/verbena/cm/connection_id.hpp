#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "verbena/base/address.hpp"
#include "verbena/base/result.hpp"
#include "verbena/cm/connection_options.hpp"
#include "verbena/cm/event_channel.hpp"
#include "verbena/verbs/queue_pair.hpp"

struct rdma_cm_id;

namespace verbena {

namespace detail {
class ConnectionState;
}  // namespace detail

/// A listener, or one end of a connection: RDMA's counterpart of a socket. No call waits for the peer; what
/// it starts ends in a ConnectionEvent. A shared handle; thread-safe. The last copy closes it.
///
/// - A client calls resolve_address(), resolve_route(), create_queue_pair(), posts receives, and connects.
/// - A server binds and listens. Each request brings a new id, on which it creates a queue pair, posts
///   receives and accepts, or else rejects.
///
/// A call out of this order throws Errc::invalid_state, and one after close() throws Errc::closed. More
/// private data than max_connect_private_data and its kin allow throws Errc::invalid_argument.
class VERBENA_API ConnectionId : public detail::Handle<detail::ConnectionState> {
 public:
  /// An empty handle.
  ConnectionId() noexcept = default;
  /// A new id that reports to `channel`. Throws Errc::unsupported, with the cause, if none of the allowed
  /// transports is available.
  explicit ConnectionId(const EventChannel& channel, const ConnectionOptions& options = {});

  /// Takes a local address, to listen on or to connect from. Port 0 picks a free port. Of a name's addresses
  /// it takes the first that works, and gives the look-up ten seconds.
  /// Throws Errc::address_in_use or Errc::address_unavailable.
  void bind(const Address& address) const;
  /// Starts to report `connect_request`, on every allowed transport that can serve the bound address. While
  /// `backlog` requests are neither accepted nor rejected, further ones are rejected. Once all its devices
  /// have gone, it gets `device_removed`.
  void listen(std::uint32_t backlog = 1024) const;

  /// Finds the peer and chooses the transport, trying each address of a name in turn. If an adapter finds no
  /// route, the software transports that are allowed get the rest of the time.
  /// Ends in `address_resolved`, `address_error` or `route_error`.
  void resolve_address(const Address& destination, Timeout timeout) const;
  /// Ends in `route_resolved`. The search itself is part of resolve_address(), which has to know whether an
  /// address leads anywhere before it gives up the next.
  void resolve_route() const;
  /// Makes the connection's one queue pair. It is closed with the id. Throws Errc::invalid_argument for a
  /// size above the device's limit, or for a domain or queue of another device.
  QueuePair create_queue_pair(const ProtectionDomain& domain,  // NOLINT(modernize-use-nodiscard)
                              const QueuePairOptions& options) const;
  /// Ends in `established`, `rejected`, `connect_error` or, when the time is up, `unreachable`.
  void connect(Timeout timeout, const ConnectionParameters& parameters = {}) const;
  /// connect(), except that it may end in `address_resolved` again, once: if the adapter finds nobody or gets
  /// no answer, and something listens on a software transport that is allowed. The id then has the software
  /// device, its queue pair is closed, and the caller repeats its steps from there.
  void connect_with_fallback(Timeout timeout, const ConnectionParameters& parameters = {}) const;
  /// Answers a request. Ends in `established` or `connect_error`; send only after that.
  void accept(const ConnectionParameters& parameters = {}) const;
  /// Turns a request down. Closing it unanswered does the same, without data.
  void reject(const PrivateData& private_data = {}) const;
  /// Ends an established connection: both sides flush their queues and get `disconnected`. The peer gets all
  /// that completed here before the call. Does nothing on a connection that is not up.
  void disconnect() const;
  /// Disconnects, or stops listening or connecting, and closes the queue pair. No event follows. Requests
  /// that were outstanding are reported as flushed. Idempotent.
  ///
  /// Once it returns, neither the device nor the peer touches this side's memory. The exception is a peer on
  /// this host that is stopped in mid-copy: after a wait of 250 ms the result is Errc::peer_stalled, and
  /// allocated memory that it could reach should be deregistered, not reused.
  CloseResult close() const noexcept;  // NOLINT(modernize-use-nodiscard): most callers have nothing to add.

  /// This side's address, once bound or resolved.
  [[nodiscard]] std::optional<SocketAddress> local_address() const;
  /// The peer's address, once resolved or requested.
  [[nodiscard]] std::optional<SocketAddress> remote_address() const;
  /// The connection's device, once resolved or requested. A listener has none: each request brings its own.
  [[nodiscard]] Device device() const;
  /// What carries the connection, once resolved or requested.
  [[nodiscard]] std::optional<Transport> transport() const;
  /// Why it got that transport, in a few words.
  [[nodiscard]] std::string transport_reason() const;
  /// The transports that a bound id listens on.
  [[nodiscard]] TransportSet listening_transports() const;
  /// What the connection offers. `iwarp_framing` is known with the transport, the rest once established.
  [[nodiscard]] Capabilities capabilities() const;
  /// Its queue pair, or an empty handle.
  [[nodiscard]] QueuePair queue_pair() const;
  /// The librdmacm object of a connection, which verbena still owns. Null for listeners and in software.
  [[nodiscard]] rdma_cm_id* native_handle() const;

  /// Stores a value of the caller's own, by which to find its state when an event comes.
  void set_context(std::uint64_t context) const;
  /// That value; 0 at first.
  [[nodiscard]] std::uint64_t context() const;
};

}  // namespace verbena
