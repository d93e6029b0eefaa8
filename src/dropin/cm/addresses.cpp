// Binding, resolving and listening, and an id's options.

#include <netdb.h>

#include "base/random.hpp"
#include "base/socket.hpp"
#include "dropin/cm/id.hpp"
#include "provider/software/software.hpp"

namespace verbena::dropin {
namespace {

bool is_own_address(const SocketAddress& address) {
  return address.is_loopback() || address.is_wildcard() || base::has_local_route(address);
}

/// A listener on a wildcard has a name of its own, which that of one address does not collide with.
void check_wildcards(const Id& id, const SocketAddress& address) {
  if (address.family() == AddressFamily::ipv4 || !id.ipv6_only) {
    software::shm::bind_name(id.port_space(), SocketAddress::wildcard(AddressFamily::ipv6, address.port()),
                             false);
  }
  const bool takes_ipv4 = address.is_wildcard() && !id.ipv6_only;
  software::shm::bind_name(
      id.port_space(),
      SocketAddress::wildcard(takes_ipv4 ? AddressFamily::ipv4 : address.family(), address.port()), true);
}

void bind_id(Id& id, const SocketAddress& wanted) {
  constexpr std::uint16_t first_ephemeral = 32768;
  constexpr std::uint16_t ephemeral_count = 28232;
  id.expect(Id::Stage::idle, "the id is bound already");
  if (!is_own_address(wanted)) {
    decline(EADDRNOTAVAIL, "{} is not an address of this host", wanted.host());
  }
  const ConnectionOptions options = id.options();
  for (int picks_left = 1000; !id.listener; --picks_left) {
    const auto pick = static_cast<std::uint16_t>(first_ephemeral +
                                                 (base::random_nonzero<std::uint32_t>() % ephemeral_count));
    const SocketAddress address = wanted.port() != 0 ? wanted : wanted.with_port(pick);
    try {
      check_wildcards(id, address);
      id.listener = base::make_owned<software::Listener>(
          address, options, !options.transports.contains(Transport::tcp), id.port_space());
    } catch (const Error& error) {
      if (error.code() != Errc::address_in_use || wanted.port() != 0 || picks_left == 0) {
        throw;
      }
    }
  }
  id.listener->address().to_native(id.route.addr.src_storage);
  if (!wanted.is_wildcard()) {
    id.set_device();
  }
  id.stage = Id::Stage::bound;
}

void resolve_id(Id& id, const sockaddr* source, SocketAddress destination) {
  if (id.stage == Id::Stage::idle && source != nullptr && source->sa_family != AF_UNSPEC) {
    bind_id(id, address_from(source));
  }
  if (id.stage != Id::Stage::bound) {
    id.expect(Id::Stage::idle, "the id is listening, or has been resolved already");
  }
  if (destination.is_wildcard()) {
    destination = SocketAddress::loopback(destination.family(), destination.port());
  }
  const bool is_group = id.is_datagram() && is_multicast(destination);
  if (!is_group && !is_own_address(destination) && !id.options().transports.contains(Transport::tcp)) {
    base::log(LogLevel::warning, "rdma_resolve_addr: {}",
              id.is_datagram() ? "RDMA_PS_UDP reaches only this host"
                               : software::needs_network(destination.host()));
    return id.raise(RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
  }
  SocketAddress from;
  try {
    from = is_group ? SocketAddress::loopback(destination.family()) : base::route_source(destination);
  } catch (const Error& error) {
    base::log(LogLevel::warning, "rdma_resolve_addr: {}", error.what());
    return id.raise(RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH);
  }
  if (id.listener) {
    from = id.local().is_wildcard() ? from.with_port(id.local().port()) : id.local();
  }
  id.set_route(from, destination);
  id.stage = Id::Stage::address_resolved;
  id.raise(RDMA_CM_EVENT_ADDR_RESOLVED);
}

template <typename Value>
Value option_value(const void* bytes, std::size_t size) {
  Value value{};
  if (size != sizeof value) {
    refuse(EINVAL, "the option takes {} bytes, not {}", sizeof value, size);
  }
  std::memcpy(&value, &required(static_cast<const std::byte*>(bytes)), sizeof value);
  return value;
}

struct AddressInfo : rdma_addrinfo {
  AddressInfo() noexcept : rdma_addrinfo() {}

  void set(sockaddr*& pointer, socklen_t& length, const sockaddr* address) {
    sockaddr_storage& place = &pointer == &ai_src_addr ? source : destination;
    length = address_from(address).to_native(place);
    pointer = reinterpret_cast<sockaddr*>(&place);
    ai_family = place.ss_family;
  }

  sockaddr_storage source{};
  sockaddr_storage destination{};
};

std::uint16_t port_of(const sockaddr& address) noexcept {
  const bool has_one = address.sa_family == AF_INET || address.sa_family == AF_INET6;
  return has_one ? reinterpret_cast<const sockaddr_in&>(address).sin_port : 0;
}

std::unique_ptr<AddressInfo> info_from(const rdma_addrinfo& hints) {
  const bool is_datagram = hints.ai_qp_type == IBV_QPT_UD || hints.ai_port_space == RDMA_PS_UDP ||
                           hints.ai_port_space == RDMA_PS_IPOIB;
  auto info = std::make_unique<AddressInfo>();
  info->ai_flags = hints.ai_flags;
  info->ai_family = hints.ai_family;
  info->ai_qp_type =
      hints.ai_qp_type != 0 ? hints.ai_qp_type : (is_datagram ? int{IBV_QPT_UD} : int{IBV_QPT_RC});
  info->ai_port_space =
      hints.ai_port_space != 0 ? hints.ai_port_space : (is_datagram ? int{RDMA_PS_UDP} : int{RDMA_PS_TCP});
  if (hints.ai_src_len != 0) {
    info->set(info->ai_src_addr, info->ai_src_len, hints.ai_src_addr);
  }
  if (hints.ai_dst_len != 0) {
    info->set(info->ai_dst_addr, info->ai_dst_len, hints.ai_dst_addr);
  }
  return info;
}

}  // namespace

SocketAddress address_from(const sockaddr* native) {
  if (required(native).sa_family != AF_INET && native->sa_family != AF_INET6) {
    decline(EAFNOSUPPORT, "the address is of family {}, and not IPv4 or IPv6", native->sa_family);
  }
  return SocketAddress::from_native(*native);
}

software::shm::PortSpace Id::port_space() const noexcept {
  return is_datagram() ? software::shm::PortSpace::datagram : software::shm::PortSpace::rdma;
}

ConnectionOptions Id::options() const {
  const bool uses_tcp = !is_datagram() && software::Host::is_networked();
  return {.transports = uses_tcp ? TransportSet{Transport::shm, Transport::tcp} : Transport::shm,
          .traffic_class = traffic_class,
          .ipv6_only = ipv6_only};
}

void Id::set_device() {
  verbs = shared_context();
  pd = pd != nullptr ? pd : default_domain();
  port_num = port_number;
  route.addr.addr.ibaddr.sgid = std::bit_cast<ibv_gid>(software::Host::local().gid());
  route.addr.addr.ibaddr.pkey = default_partition_key;
}

void Id::set_route(const SocketAddress& from, const SocketAddress& to) {
  set_device();
  from.to_native(route.addr.src_storage);
  to.to_native(route.addr.dst_storage);
  const bool is_other_host = to.family() == AddressFamily::ipv4 && !is_multicast(to) && !is_own_address(to);
  peer_host =
      is_other_host ? software::Host{ntohl(route.addr.dst_sin.sin_addr.s_addr)} : software::Host::local();
  path.sgid = route.addr.addr.ibaddr.sgid;
  path.dgid = route.addr.addr.ibaddr.dgid = std::bit_cast<ibv_gid>(peer_host.gid());
  path.slid = htons(software::Host::local().lid());
  path.dlid = htons(peer_host.lid());
  path.reversible = path.numb_path = 1;
  path.pkey = default_partition_key;
  path.mtu = IBV_MTU_4096;
  path.rate = IBV_RATE_100_GBPS;
  route.path_rec = &path;
  route.num_paths = 1;
}

extern "C" {

int rdma_bind_addr(rdma_cm_id* native, sockaddr* address) {
  return id_call("rdma_bind_addr", native, [&](Id& id) { bind_id(id, address_from(address)); });
}

int rdma_resolve_addr(rdma_cm_id* native, sockaddr* source, sockaddr* destination, int /*timeout_ms*/) {
  return event_call("rdma_resolve_addr", native,
                    [&](Id& id) { resolve_id(id, source, address_from(destination)); });
}

int rdma_resolve_route(rdma_cm_id* native, int /*timeout_ms*/) {
  return event_call("rdma_resolve_route", native, [](Id& id) {
    id.expect(Id::Stage::address_resolved, "rdma_resolve_addr() comes just before this");
    id.stage = Id::Stage::route_resolved;
    id.raise(RDMA_CM_EVENT_ROUTE_RESOLVED);
  });
}

int rdma_listen(rdma_cm_id* native, int /*backlog*/) {
  return id_call("rdma_listen", native, [](Id& id) {
    if (id.stage == Id::Stage::idle) {
      bind_id(id, SocketAddress());
    }
    if (id.stage == Id::Stage::listening) {
      return;
    }
    id.expect(Id::Stage::bound, "the id is a client");
    software::device();
    id.backlog_place = std::make_shared<char>();
    id.listener->listen([weak = id.weak_from_this()](const std::shared_ptr<provider::Connection>& connection,
                                                     const PrivateData& data) {
      const auto lock = lock_control();
      const auto listener = std::static_pointer_cast<Id>(weak.lock());
      if (listener && listener->stage == Id::Stage::listening) {
        on_request(*listener, std::static_pointer_cast<software::Connection>(connection), data);
      } else {
        connection->close();
      }
    });
    id.stage = Id::Stage::listening;
  });
}

int rdma_set_option(rdma_cm_id* native, int level, int name, void* value, std::size_t size) {
  return id_call("rdma_set_option", native, [&](Id& id) {
    if (level != RDMA_OPTION_ID || name < RDMA_OPTION_ID_TOS || name > RDMA_OPTION_ID_ACK_TIMEOUT) {
      decline(ENOSYS, "option {} of level {} is not offered", name, level);
    }
    if (name == RDMA_OPTION_ID_TOS) {
      id.traffic_class = option_value<std::uint8_t>(value, size);
    } else if (name == RDMA_OPTION_ID_ACK_TIMEOUT) {
      id.ack_timeout = std::min<std::uint8_t>(option_value<std::uint8_t>(value, size), 31);
    } else if (const bool is_on = option_value<int>(value, size) != 0; name == RDMA_OPTION_ID_AFONLY) {
      id.expect(Id::Stage::idle, "RDMA_OPTION_ID_AFONLY comes before rdma_bind_addr()");
      id.ipv6_only = is_on;
    }  // A port is free as soon as its id has gone, so RDMA_OPTION_ID_REUSEADDR has nothing to do.
  });
}

__be16 rdma_get_src_port(rdma_cm_id* id) { return port_of(id->route.addr.src_addr); }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return port_of(id->route.addr.dst_addr); }

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* given,
                     rdma_addrinfo** result) {
  int look_up_failure = 0;
  const int failure = system_call("rdma_getaddrinfo", [&] {
    if (node == nullptr && service == nullptr) {
      required(given);
    }
    const rdma_addrinfo hints = given != nullptr ? *given : rdma_addrinfo();
    const bool is_passive = (hints.ai_flags & RAI_PASSIVE) != 0;
    auto info = info_from(hints);
    if (node != nullptr || service != nullptr) {
      addrinfo wanted{};
      wanted.ai_flags =
          (is_passive ? AI_PASSIVE : 0) | ((hints.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0);
      wanted.ai_family = hints.ai_family;
      wanted.ai_socktype = info->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM;
      addrinfo* found = nullptr;
      look_up_failure = ::getaddrinfo(node, service, &wanted, &found);
      if (look_up_failure != 0) {
        return;
      }
      const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, &::freeaddrinfo);
      is_passive ? info->set(info->ai_src_addr, info->ai_src_len, found->ai_addr)
                 : info->set(info->ai_dst_addr, info->ai_dst_len, found->ai_addr);
    }
    rdma_addrinfo*& first = required(result);
    first = info.release();
  });
  return failure != 0 ? failure : look_up_failure;
}

void rdma_freeaddrinfo(rdma_addrinfo* info) {
  while (info != nullptr) {
    delete static_cast<AddressInfo*>(std::exchange(info, info->ai_next));
  }
}

}  // extern "C"

}  // namespace verbena::dropin
