#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "verbena/endpoints/endpoint.hpp"

namespace verbena {

namespace detail {
class ServerCore;
}  // namespace detail

class EndpointGroupBase;

/// The part of ServerEndpoint that does not depend on the type of endpoint. Thread-safe.
class VERBENA_API ServerEndpointBase {
 public:
  /// A listener of `group`, not yet bound. Throws Errc::closed if the group is closed.
  explicit ServerEndpointBase(EndpointGroupBase& group);
  ServerEndpointBase(const ServerEndpointBase&) = delete;
  ServerEndpointBase& operator=(const ServerEndpointBase&) = delete;

  /// Takes the address and listens on it. Port 0 picks a free port. From here on the group sets connections
  /// up as they come, so a client's connect() does not wait for accept().
  /// Throws Errc::address_in_use or Errc::address_unavailable, and may then be called again.
  void bind(const Address& address, ListenOptions options = {});
  /// Frees the port, wakes every thread in accept(), and closes the connections that nobody has accepted.
  /// Idempotent.
  void close() noexcept;

  /// Whether it listens.
  [[nodiscard]] bool is_bound() const noexcept;
  /// Whether it, or its group, has been closed.
  [[nodiscard]] bool is_closed() const noexcept;
  /// The address, with the port that it got. Throws Errc::invalid_state before bind().
  [[nodiscard]] SocketAddress local_address() const;
  /// The transports that it listens on. Throws Errc::invalid_state before bind().
  [[nodiscard]] TransportSet transports() const;

 protected:
  /// Closes it.
  ~ServerEndpointBase();

  /// ServerEndpoint::accept(), untyped.
  std::shared_ptr<Endpoint> accept_any(Timeout timeout);
  /// ServerEndpoint::try_accept(), untyped.
  std::shared_ptr<Endpoint> try_accept_any();
  /// ServerEndpoint::accept_all(), untyped.
  void accept_all_with(std::function<void(std::shared_ptr<Endpoint>)> handler);

 private:
  std::shared_ptr<detail::ServerCore> core_;
};

template <typename E>
class EndpointGroup;

/// A listener, whose connections are endpoints of type `E`. A group makes it, and the last `shared_ptr`
/// closes it. Thread-safe.
template <typename E = Endpoint>
class ServerEndpoint final : public ServerEndpointBase {
 public:
  /// What EndpointGroup::create_server_endpoint() calls.
  explicit ServerEndpoint(EndpointGroup<E>& group) : ServerEndpointBase(group) {}

  /// Takes the oldest connection that has come up. It may have ended since; what it received is still there.
  /// Throws Errc::timed_out, Errc::closed or, before bind(), Errc::invalid_state.
  [[nodiscard]] std::shared_ptr<E> accept(Timeout timeout) {
    return std::static_pointer_cast<E>(accept_any(timeout));
  }
  /// accept() that does not wait, and returns null if there is no connection.
  [[nodiscard]] std::shared_ptr<E> try_accept() { return std::static_pointer_cast<E>(try_accept_any()); }
  /// Hands every connection, waiting or yet to come, to `handler`, which runs where the group's hooks do.
  /// An active group needs no handler, since it keeps its endpoints. It may be called once, also before
  /// bind().
  void accept_all(std::function<void(std::shared_ptr<E> endpoint)> handler = {}) {
    accept_all_with([typed = std::move(handler)](const std::shared_ptr<Endpoint>& endpoint) {
      if (typed) {
        typed(std::static_pointer_cast<E>(endpoint));
      }
    });
  }
};

}  // namespace verbena
