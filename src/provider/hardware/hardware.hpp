#pragma once

#include <memory>
#include <vector>

#include "provider/connection.hpp"

// All that the layers above know of the hardware provider. Thread-safe. Each function loads rdma-core on
// first use, and throws the same Errc::unsupported, with its cause and remedy, if that failed or no device
// exists.

namespace verbena::hardware {

/// Never empty.
std::vector<std::shared_ptr<provider::Device>> devices();

/// The adapter that has this local address, which is neither a wildcard nor loopback. Null if none has.
std::shared_ptr<provider::Device> device_with_address(const SocketAddress& local);

/// The addresses of this host, with port 0, that belong to an InfiniBand or RoCE adapter.
std::vector<SocketAddress> addresses_outside_tcp();

/// Binds a wildcard, or an adapter's address.
std::shared_ptr<provider::Listener> bind(const SocketAddress& address, const ConnectionOptions& options);

/// A client that is yet to be resolved. `source` is an adapter's address, and its port may be 0.
std::shared_ptr<provider::Connection> open(const SocketAddress& source, const SocketAddress& destination,
                                           const ConnectionOptions& options);

}  // namespace verbena::hardware
