#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "verbena/base/address.hpp"

// How a client finds a listener on its own host: through an abstract Unix socket named after the listener's
// address. Such a name belongs to the network namespace, as the address does, and goes with its process.

namespace verbena::software::shm {

/// Whose port numbers those of an address are.
enum class PortSpace : std::uint8_t {
  tcp,          ///< TCP's: the port is reserved there, so that it means the same on both transports.
  rdma,         ///< The same names, with no reservation. So ends of these two kinds find each other.
  datagram,     ///< Of the look-up of a datagram queue pair.
  queue_pairs,  ///< Of blocks of queue pair numbers.
};

/// Throws Errc::address_in_use if the name is taken.
base::Descriptor bind_name(PortSpace space, const SocketAddress& address, bool ipv6_only);

enum class ConnectResult : std::uint8_t { connected, backlog_full, other_user, no_listener };

/// Tries the exact name of a local address, then those of the wildcards that cover it.
ConnectResult connect_by_name(PortSpace space, const SocketAddress& destination, base::Descriptor& socket);

/// Names a client's socket after both its addresses, so that while it is open no other client has the same
/// pair. Returns false if one has.
bool claim_addresses(const base::Descriptor& socket, const SocketAddress& local, const SocketAddress& remote);
bool are_claimed(const SocketAddress& local, const SocketAddress& remote);

/// Lists `number` under `group`, for every process of this network namespace, while the socket is open.
base::Descriptor join_group(std::string_view group, std::uint32_t number);
std::vector<std::uint32_t> members_of(std::string_view group);

/// A socket that receives what it sends, and nothing else.
base::Descriptor connect_to_self();

bool is_same_user(const base::Descriptor& socket) noexcept;

}  // namespace verbena::software::shm
