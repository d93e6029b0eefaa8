#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "verbena/base/address.hpp"

namespace verbena::base {

/// A non-blocking, close-on-exec IP socket of `type`.
Descriptor open_socket(AddressFamily family, int type, std::string_view operation,
                       Numbering numbering = Numbering::lowest);

void set_socket_option(const Descriptor& socket, int level, int name, int value, std::string_view operation);
void bind_socket(const Descriptor& socket, const SocketAddress& address, std::string_view operation);

/// Returns 0 or the `errno` of connect().
int connect_socket(const Descriptor& socket, const SocketAddress& address) noexcept;

/// How a connect that gave EINPROGRESS stands: 0, an `errno`, or still that.
int outcome_of_connect(const Descriptor& socket) noexcept;

SocketAddress local_address_of(const Descriptor& socket);

/// The address from which the kernel would reach `destination`, with a port that was free. It sends nothing.
/// Throws Errc::unreachable if there is no route.
SocketAddress route_source(const SocketAddress& destination);

/// Whether a send or receive that failed with this `errno` has left the connection as it was.
constexpr bool is_transient(int number) noexcept {
  return number == EINTR || number == ENOMEM || number == ENOBUFS;
}

struct InterfaceAddress {
  std::string interface;
  SocketAddress address;
  unsigned prefix_length = 0;  ///< Of its subnet, for IPv4.
  bool is_up = false;
  bool is_loopback = false;
};

/// The IP addresses of this network namespace, in the kernel's order.
std::vector<InterfaceAddress> interface_addresses();

/// Whether the kernel's route to `address` ends in this network namespace. False if it cannot be asked.
bool has_local_route(const SocketAddress& address) noexcept;

}  // namespace verbena::base
