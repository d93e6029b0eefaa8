#include "base/socket.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>

namespace verbena::base {

Descriptor open_socket(AddressFamily family, int type, std::string_view operation) {
  return Descriptor::open(operation, [&] {
    return ::socket(family == AddressFamily::ipv4 ? AF_INET : AF_INET6, type | SOCK_NONBLOCK | SOCK_CLOEXEC,
                    0);
  });
}

void set_socket_option(const Descriptor& socket, int level, int name, int value, std::string_view operation) {
  check_call(::setsockopt(socket.get(), level, name, &value, sizeof value), operation);
}

void bind_socket(const Descriptor& socket, const SocketAddress& address, std::string_view operation) {
  sockaddr_storage storage{};
  const socklen_t length = address.to_native(storage);
  check_call(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&storage), length), operation);
}

int connect_socket(const Descriptor& socket, const SocketAddress& address) noexcept {
  sockaddr_storage storage{};
  const socklen_t length = address.to_native(storage);
  return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&storage), length) == 0 ? 0 : errno;
}

SocketAddress local_address_of(const Descriptor& socket) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  check_call(::getsockname(socket.get(), address, &length), "read a socket's address");
  return SocketAddress::from_native(*address);
}

SocketAddress route_source(const SocketAddress& destination) {
  const std::string operation = "find a route to " + destination.to_string();
  const Descriptor probe = open_socket(destination.family(), SOCK_DGRAM, operation);
  if (const int failure = connect_socket(probe, destination); failure != 0) {
    throw Error(Errc::unreachable, operation, std::generic_category().message(failure));
  }
  return local_address_of(probe);
}

}  // namespace verbena::base
