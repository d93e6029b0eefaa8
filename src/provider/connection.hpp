#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/logging.hpp"
#include "provider/device.hpp"
#include "provider/queues.hpp"
#include "verbena/base/address.hpp"
#include "verbena/cm/connection_options.hpp"
#include "verbena/cm/event_type.hpp"

struct rdma_cm_id;

// The connection manager above checks the order of calls, the size of private data and the backlog, and drops
// events that come after close(). A provider only has to carry the calls out.

namespace verbena::provider {

struct Event {
  EventType type = EventType::connect_error;
  std::optional<Error> error{};
  PrivateData private_data{};
  bool is_reminder = false;  // See Connection::remind_at(). The rest is then unused.
};

/// Takes one connection's events, in order. It may be called on any thread, also from inside a call to the
/// connection and with the provider's locks held: it only queues, and never calls or destroys the connection.
using EventHandler = std::function<void(Event event)>;

/// Passes `event` to `handler`, if there is one. A handler has room for the events that end a connection.
inline void deliver(const EventHandler& handler, Event event) noexcept {
  try {
    if (handler) {
      handler(std::move(event));
    }
  } catch (const std::bad_alloc&) {
    base::log(LogLevel::error, "there was no memory left to report a connection's event");
  }
}

/// What is fixed once a connection is resolved or requested.
struct Path {
  std::shared_ptr<Device> device{};
  Transport transport = Transport::tcp;
  std::string reason{};  // Why this transport.
  SocketAddress local{};
  SocketAddress remote{};
};

/// One end of a connection. Calls come from any thread, but one at a time, and close() comes before the last
/// reference goes.
class Connection : public Object {
 public:
  /// Starts a client: finds address and route, and fixes the link. It ends in one of
  /// - `route_resolved`;
  /// - `route_resolved` with Errc::refused, if it is known already that nothing listens. The caller may try
  ///   another address, or carry on, and then connect() ends in `rejected`;
  /// - `address_error` or `route_error`, also when the deadline passes. It may throw instead.
  virtual void resolve(Deadline deadline, EventHandler handler) = 0;
  /// Gives a requested connection its handler. Called from inside the RequestHandler, so it must take no lock
  /// that is held around that.
  virtual void adopt(EventHandler handler) = 0;

  /// Called only after `route_resolved`, or on a requested connection.
  [[nodiscard]] virtual Path path() const = 0;
  [[nodiscard]] virtual Capabilities capabilities() const = 0;
  [[nodiscard]] virtual rdma_cm_id* native_handle() const noexcept { return nullptr; }

  virtual std::shared_ptr<QueuePair> create_queue_pair(QueuePairSetup setup) = 0;

  /// The depths are within the device's limits. If connect() or accept() ends in a failure, the queue pair
  /// is flushed before the event.
  virtual void connect(const ConnectionParameters& parameters, Deadline deadline) = 0;
  /// Asks for a reminder among the events, if connect() has had no answer by `deadline`. Only a provider that
  /// can be fallen back from need give one.
  virtual void remind_at(Deadline /*deadline*/) noexcept {}
  /// If the client has gone meanwhile, this ends in `connect_error`, unless that was reported already.
  virtual void accept(const ConnectionParameters& parameters) = 0;
  virtual void reject(const PrivateData& private_data) noexcept = 0;
  /// Called at most once, after `established`. Ends in `disconnected`, whether or not the peer answers,
  /// unless that was reported already. The queue pair is flushed before any `disconnected`.
  virtual void disconnect() noexcept = 0;
  /// As ConnectionId::close(), in any state. Called once, and never from inside an EventHandler.
  virtual Errc close() noexcept = 0;
};

/// Takes a client's request, on the provider's thread and with none of its locks held. It may reject and
/// close the connection at once, and may drop the last reference to the Listener, closing it.
using RequestHandler = std::function<void(std::shared_ptr<Connection> connection, PrivateData private_data)>;

/// For a Listener whose device has gone. It empties `on_loss`, and does nothing if that is empty.
inline void report_loss(const SocketAddress& address, EventHandler& on_loss) {
  if (const EventHandler handler = std::exchange(on_loss, nullptr)) {
    base::log(LogLevel::error, "no longer listening on {}: its device is gone", address.to_string());
    deliver(handler,
            {.type = EventType::device_removed,
             .error = Error(Errc::device_failure, "listen on " + address.to_string(), "its device is gone")});
  }
}

/// A bound address.
class Listener : public Object {
 public:
  /// With the port that it got.
  [[nodiscard]] virtual SocketAddress address() const = 0;
  /// `on_loss` gets `device_removed`, at most once, when no more requests can come.
  virtual void listen(RequestHandler handler, EventHandler on_loss) = 0;
  /// Frees the port before it returns. A request that is on its way may still reach the handler. Called once.
  virtual void close() noexcept = 0;
};

}  // namespace verbena::provider
