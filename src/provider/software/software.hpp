#pragma once

#include <memory>
#include <optional>

#include "provider/connection.hpp"

// All that the layers above know of the software provider. Thread-safe.

namespace verbena::software {

std::shared_ptr<provider::Device> device();

/// Why this process cannot use shared memory, or nothing if it can.
std::optional<Error> why_shm_is_unavailable();

/// Binds for those of `shm` and `tcp` that `options` allow. It reserves the TCP port even for `shm` alone,
/// unless an iWARP adapter's listener holds that already.
std::shared_ptr<provider::Listener> bind(const SocketAddress& address, const ConnectionOptions& options,
                                         bool port_is_held);

/// A client that is yet to be resolved. `source` is what the caller bound, if anything.
std::shared_ptr<provider::Connection> open(const std::optional<SocketAddress>& source,
                                           const SocketAddress& destination,
                                           const ConnectionOptions& options);

}  // namespace verbena::software
