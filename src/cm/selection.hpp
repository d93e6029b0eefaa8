#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "provider/connection.hpp"

// Which provider serves an address. `options.transports` is never empty here.

namespace verbena::cm {

/// Throws Errc::unsupported, with the cause, if this machine has none of `allowed`.
void require_any_of(TransportSet allowed);

/// One address, bound on each provider that serves it.
class Binding {
 public:
  Binding(const SocketAddress& address, const ConnectionOptions& options);

  [[nodiscard]] const SocketAddress& address() const noexcept { return address_; }
  [[nodiscard]] TransportSet transports() const noexcept { return transports_; }
  /// `on_loss` is told once every provider has lost its device.
  void listen(const provider::RequestHandler& handler, const provider::EventHandler& on_loss);

 private:
  void add(const std::shared_ptr<provider::Listener>& listener, TransportSet transports);
  void bind_software_and_adapters(const SocketAddress& address, const ConnectionOptions& options,
                                  const std::vector<SocketAddress>& adapters);

  std::vector<std::shared_ptr<provider::Listener>> listeners_;  // Dropping one closes it.
  SocketAddress address_;
  TransportSet transports_;
};

struct Client {
  std::shared_ptr<provider::Connection> connection;
  bool can_fall_back = false;  // It is on an adapter, and the software device is allowed too.
};

/// A client for one address, on the provider that serves the route there.
Client open_connection(std::optional<SocketAddress> source, SocketAddress destination,
                       const ConnectionOptions& options);

}  // namespace verbena::cm
