#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "verbena/base/address.hpp"

// How a client finds a listener on its own host: through an abstract Unix socket named after the listener's
// address. Such a name belongs to the network namespace, as the address does, and goes with its process.

namespace verbena::software::shm {

/// Throws Errc::address_in_use if the name is taken.
base::Descriptor bind_name(const SocketAddress& address, bool ipv6_only);

enum class Knock : std::uint8_t {
  answered,  ///< Connected to a listener of the same user.
  busy,      ///< Its backlog is full.
  stranger,  ///< The name belongs to another user.
  nobody,
};

/// Tries the exact name of a local address, then those of the wildcards that cover it.
Knock knock(const SocketAddress& destination, base::Descriptor& socket);

bool is_same_user(const base::Descriptor& socket) noexcept;

}  // namespace verbena::software::shm
