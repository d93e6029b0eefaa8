#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "verbena/endpoints/endpoint.hpp"

namespace verbena {

namespace detail {
class ServerCore;

/// How many bytes of private data an endpoint of type `E` takes for itself.
template <typename E>
inline constexpr std::size_t greeting_size_of = 0;
}  // namespace detail

class EndpointGroupBase;
template <typename E>
class EndpointGroup;

/// The part of ServerEndpoint that does not depend on the type of endpoint. Thread-safe.
class VERBENA_API ServerEndpointBase {
 public:
  ServerEndpointBase(const ServerEndpointBase&) = delete;
  ServerEndpointBase& operator=(const ServerEndpointBase&) = delete;

  /// Takes the address and listens on it. Port 0 picks a free port. From here on the group sets connections
  /// up as they come, so a client's connect() does not wait for accept().
  /// Throws Errc::address_in_use or Errc::address_unavailable, and may then be called again.
  void bind(const Address& address, ListenOptions options = {});
  /// Frees the port, wakes every thread in accept(), and closes the connections that nobody has accepted.
  /// It does not wait for a callback that has begun, as the group's close() does. Idempotent.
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

 private:
  template <typename E>
  friend class ServerEndpoint;

  ServerEndpointBase(EndpointGroupBase& group, std::size_t greeting_size);

  std::shared_ptr<Endpoint> accept_any(Timeout timeout);
  std::shared_ptr<Endpoint> try_accept_any();
  void accept_all_with(std::function<void(std::shared_ptr<Endpoint>)> handler);

  std::shared_ptr<detail::ServerCore> core_;
};

/// A listener, whose connections are endpoints of type `E`. A group makes it, and the last `shared_ptr`
/// closes it. Thread-safe.
template <typename E = Endpoint>
class ServerEndpoint final : public ServerEndpointBase {
 public:
  /// Takes the oldest connection that has come up. It may have ended since; what it received is still there.
  /// Throws Errc::timed_out or Errc::closed; Errc::device_failure if there is none and its device has gone;
  /// and Errc::invalid_state before bind(), after accept_all(), or if it would wait in a callback of its own
  /// group.
  [[nodiscard]] std::shared_ptr<E> accept(Timeout timeout) {
    return std::static_pointer_cast<E>(accept_any(timeout));
  }
  /// accept() that does not wait, and returns null if there is no connection.
  [[nodiscard]] std::shared_ptr<E> try_accept() { return std::static_pointer_cast<E>(try_accept_any()); }
  /// Hands every connection, waiting or yet to come, to `handler`, which runs where the group's hooks do.
  /// An active group needs no handler, since it keeps its endpoints. It also serves those that nobody
  /// accepts, but they end with their listener. It may be called before bind().
  /// Throws Errc::closed and, for a second call, Errc::invalid_state.
  void accept_all(std::function<void(std::shared_ptr<E> endpoint)> handler = {}) {
    accept_all_with([typed = std::move(handler)](const std::shared_ptr<Endpoint>& endpoint) {
      if (typed) {
        typed(std::static_pointer_cast<E>(endpoint));
      }
    });
  }

 private:
  friend class EndpointGroup<E>;

  explicit ServerEndpoint(EndpointGroupBase& group)
      : ServerEndpointBase(group, detail::greeting_size_of<E>) {}
};

}  // namespace verbena
