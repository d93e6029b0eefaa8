#include "base/socket.hpp"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include <bit>
#include "base/cancellation.hpp"
#include "base/kernel.hpp"

namespace verbena::base {

Descriptor open_socket(AddressFamily family, int type, std::string_view operation, Numbering numbering) {
  return Descriptor::open(
      operation,
      [&] {
        return kernel::socket(family == AddressFamily::ipv4 ? AF_INET : AF_INET6,
                              type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
      },
      numbering);
}

void set_socket_option(const Descriptor& socket, int level, int name, int value, std::string_view operation) {
  check_call(kernel::setsockopt(socket.get(), level, name, &value, sizeof value), operation);
}

void bind_socket(const Descriptor& socket, const SocketAddress& address, std::string_view operation) {
  sockaddr_storage storage{};
  const socklen_t length = address.to_native(storage);
  check_call(kernel::bind(socket.get(), reinterpret_cast<const sockaddr*>(&storage), length), operation);
}

int connect_socket(const Descriptor& socket, const SocketAddress& address) noexcept {
  sockaddr_storage storage{};
  const socklen_t length = address.to_native(storage);
  const CancellationGuard no_cancel;
  return kernel::connect(socket.get(), reinterpret_cast<const sockaddr*>(&storage), length) == 0 ? 0 : errno;
}

int outcome_of_connect(const Descriptor& socket) noexcept {
  pollfd state{.fd = socket.get(), .events = POLLOUT, .revents = 0};
  if (!poll_until({&state, 1}, Deadline::min())) {
    return EINPROGRESS;
  }
  int failure = 0;
  socklen_t size = sizeof failure;
  return kernel::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &failure, &size) == 0 ? failure : errno;
}

SocketAddress local_address_of(const Descriptor& socket) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  check_call(kernel::getsockname(socket.get(), address, &length), "read a socket's address");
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

std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* first = nullptr;
  {
    const OpeningScope scope;
    check_call(::getifaddrs(&first), "list this host's addresses");
  }
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, &::freeifaddrs);
  std::vector<InterfaceAddress> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr &&
        (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6)) {
      const auto* const mask = entry->ifa_addr->sa_family == AF_INET
                                   ? reinterpret_cast<const sockaddr_in*>(entry->ifa_netmask)
                                   : nullptr;
      addresses.push_back(
          {.interface = entry->ifa_name,
           .address = SocketAddress::from_native(*entry->ifa_addr),
           .prefix_length = mask != nullptr ? static_cast<unsigned>(std::popcount(mask->sin_addr.s_addr)) : 0,
           .is_up = (entry->ifa_flags & IFF_UP) != 0,
           .is_loopback = (entry->ifa_flags & IFF_LOOPBACK) != 0});
    }
  }
  return addresses;
}

// Trying to bind would not tell: with ip_nonlocal_bind, any address can be bound.
bool has_local_route(const SocketAddress& address) noexcept {
  struct {
    nlmsghdr header{.nlmsg_len = 0,
                    .nlmsg_type = RTM_GETROUTE,
                    .nlmsg_flags = NLM_F_REQUEST,
                    .nlmsg_seq = 0,
                    .nlmsg_pid = 0};
    rtmsg route{};
    rtattr interface_header{.rta_len = RTA_LENGTH(sizeof(std::uint32_t)), .rta_type = RTA_OIF};
    std::uint32_t interface = 0;
    rtattr destination_header{.rta_len = RTA_LENGTH(sizeof(in6_addr)), .rta_type = RTA_DST};
    in6_addr destination{};
  } message;
  message.header.nlmsg_len = sizeof message;
  sockaddr_storage native{};
  address.to_native(native);
  message.route.rtm_family = static_cast<unsigned char>(native.ss_family);
  if (const auto* ipv6 = reinterpret_cast<const sockaddr_in6*>(&native); native.ss_family == AF_INET6) {
    message.interface = ipv6->sin6_scope_id;
    message.destination = ipv6->sin6_addr;
  } else {
    std::memcpy(&message.destination, &reinterpret_cast<const sockaddr_in*>(&native)->sin_addr,
                sizeof(in_addr));
    message.destination_header.rta_len = RTA_LENGTH(sizeof(in_addr));
    message.header.nlmsg_len -= std::uint32_t{sizeof(in6_addr) - sizeof(in_addr)};
  }
  const CancellationGuard no_cancel;
  const auto netlink = Descriptor::try_open(
      [] { return kernel::socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE); });
  return netlink && ::send(netlink.get(), &message, message.header.nlmsg_len, 0) > 0 &&
         ::recv(netlink.get(), &message, sizeof message, 0) > 0 &&
         message.header.nlmsg_type == RTM_NEWROUTE && message.route.rtm_type == RTN_LOCAL;
}

}  // namespace verbena::base
