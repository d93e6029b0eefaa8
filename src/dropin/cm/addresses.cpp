// Binding, resolving and listening, and an id's options.

#include <infiniband/sa.h>
#include <linux/capability.h>
#include <netinet/in.h>

#include <algorithm>
#include <span>

#include <netdb.h>

#include "base/socket.hpp"
#include "dropin/cm/id.hpp"

namespace verbena::dropin {
namespace {

using Holder = software::PortTable::Holder;

template <typename Step>
void take_address(Id& id, Step step) {
  try {
    step();
  } catch (const Error& error) {
    // Programs search for a free port, and for an address that has a device.
    if (error.code() == Errc::address_in_use || error.code() == Errc::address_unavailable) {
      decline(errno_of(error.code()), "{}", error.what());
    }
    throw;
  }
  id.show_route();
}

void bind_id(Id& id, const SocketAddress& address, Holder holder) {
  if (address.port() != 0 && address.port() < IPPORT_RESERVED && !has_capability(CAP_NET_BIND_SERVICE)) {
    refuse(EACCES, "port {} is below 1024, and so needs CAP_NET_BIND_SERVICE", address.port());
  }
  take_address(id, [&] { id.core->bind(address, holder); });
}

/// Gives an id that has no device yet the one that serves `source`. Returns false if none does.
bool choose_adapter(Id& id, const SocketAddress& source) {
  auto lock = id.lock();
  const Id::State state = id.core->state();
  const SocketAddress bound = id.core->path().local;
  lock.unlock();
  if (source.is_wildcard() || id.verbs != nullptr || state > Id::State::bound) {
    return true;
  }
  const Adapter* const chosen = Adapter::serving(source);
  if (chosen != nullptr && chosen->port().is_removed()) {
    return false;
  }
  if (chosen != nullptr && chosen != id.home) {
    id.move_to(*chosen);
    if (const auto binding = id.lock(); state == Id::State::bound) {
      bind_id(id, bound, Holder::program);
    }
  }
  return chosen != nullptr;
}

void choose_adapter_to_bind(Id& id, const SocketAddress& address) {
  if (!choose_adapter(id, address)) {
    decline(software::is_own_address(address) ? ENODEV : EADDRNOTAVAIL,
            "{} is not an address of a device's interface", address.host());
  }
}

/// The address from which `destination` is reached. A wildcard if there is no route, which resolving reports.
SocketAddress source_for(const SocketAddress& destination) {
  try {
    return base::route_source(destination);
  } catch (const Error&) {
    return {};
  }
}

void resolve_id(Id& id, const std::optional<SocketAddress>& source, SocketAddress destination) {
  describe_call(", dst={}", destination.to_string());
  if (destination.is_wildcard()) {
    destination = SocketAddress::loopback(destination.family(), destination.port());
  }
  bool has_device = true;
  if (source && !source->is_wildcard()) {
    choose_adapter_to_bind(id, *source);
  } else if (Adapter::all().size() > 1 || !id.adapter->settings->interface.empty() ||
             id.adapter->port().is_removed()) {
    has_device = choose_adapter(id, source_for(destination));
  }
  const auto lock = id.lock();
  if (!has_device) {
    base::log(LogLevel::warning, "rdma_resolve_addr: the route to {} is not through a device's interface",
              destination.host());
    return id.raise(RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
  }
  if (!id.adapter->port().is_active()) {
    base::log(LogLevel::warning, "rdma_resolve_addr: the port of {} is down", id.adapter->settings->name);
    return id.raise(RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
  }
  if (id.core->state() == Id::State::idle && source) {
    bind_id(id, *source, source->port() != 0 ? Holder::program : Holder::client);
  }
  if (id.core->state() == Id::State::bound && id.core->path().local.family() != destination.family()) {
    refuse(EINVAL, "the source {} and the destination {} are of different families",
           id.core->path().local.host(), destination.host());
  }
  try {
    id.core->setup().is_datagram = id.is_datagram();
    id.core->resolve_address(destination);
  } catch (const Error& error) {
    if (error.code() != Errc::unreachable) {
      throw;
    }
    base::log(LogLevel::warning, "rdma_resolve_addr: {}", error.what());
    return id.raise(RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
  }
  id.show_route();
  id.raise(RDMA_CM_EVENT_ADDR_RESOLVED);
}

void resolve_route_of(Id& id) {
  id.core->resolve_route();
  id.show_route();
  id.raise(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

/// The program's own path takes the place of rdma_resolve_route(). There is only one way to the peer here.
void set_path(Id& id, const void* bytes, std::size_t size) {
  constexpr std::uint32_t usable = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
  const std::span paths(&required(static_cast<const ibv_path_data*>(bytes)), size / sizeof(ibv_path_data));
  if (size != paths.size_bytes() || std::ranges::count(paths, usable, &ibv_path_data::flags) == 0) {
    refuse(EINVAL, "it takes an array of ibv_path_data, with a primary, bidirectional path for management");
  }
  resolve_route_of(id);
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
  return info;
}

/// A type of queue pair that does not fit the port space is then refused by getaddrinfo().
addrinfo socket_hints_for(const rdma_addrinfo& info, int family) noexcept {
  addrinfo hints{};
  hints.ai_flags = ((info.ai_flags & RAI_PASSIVE) != 0 ? AI_PASSIVE : 0) |
                   ((info.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0);
  hints.ai_family = family;
  hints.ai_socktype = info.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM;
  if (info.ai_port_space != RDMA_PS_IB) {
    hints.ai_protocol = info.ai_port_space == RDMA_PS_TCP ? IPPROTO_TCP : IPPROTO_UDP;
  }
  return hints;
}

}  // namespace

SocketAddress address_from(const sockaddr* native) {
  if (required(native).sa_family != AF_INET && native->sa_family != AF_INET6) {
    decline(EINVAL, "the address is of family {}, and not IPv4 or IPv6", native->sa_family);
  }
  return SocketAddress::from_native(*native);
}

ibv_ah_attr Id::peer_attributes() const {
  const provider::Path& addresses = core->path();
  const software::Host remote = software::Host::of(addresses.remote);
  software::Host peer = core->peer_host();
  if (software::is_multicast(addresses.remote)) {
    peer = adapter->port().network().host;
  } else if (adapter->settings->kind == Adapter::Kind::roce && !addresses.remote.is_loopback()) {
    peer = software::Host::from_gid(remote.address).value_or(peer);  // Its GID is its very address.
  }
  return adapter->port().attributes_for(peer, software::Host::of(addresses.local));
}

void Id::show_route() {
  const provider::Path& addresses = core->path();
  const bool has_peer = core->state() >= State::address_resolved;
  addresses.local.to_native(route.addr.src_storage);
  if (!has_peer && addresses.local.is_wildcard()) {
    return;
  }
  verbs = shared_context(*adapter);
  pd = pd != nullptr ? pd : default_domain(*adapter);
  port_num = port_number;
  const AdapterPort& port = adapter->port();
  const std::uint8_t source =
      port.index_for({.gid = software::Host::of(addresses.local).address, .type = IBV_GID_TYPE_ROCE_V2});
  path.sgid = route.addr.addr.ibaddr.sgid = std::bit_cast<ibv_gid>(port.gids()[source].gid);
  path.pkey = route.addr.addr.ibaddr.pkey = default_partition_key;
  if (!has_peer) {
    return;
  }
  addresses.remote.to_native(route.addr.dst_storage);
  const ibv_ah_attr peer = peer_attributes();
  path.dgid = route.addr.addr.ibaddr.dgid = peer.grh.dgid;
  path.slid = htons(port.lid());
  path.dlid = htons(peer.dlid);
  path.reversible = path.numb_path = 1;
  path.mtu = static_cast<std::uint8_t>(port.mtu());
  path.rate = IBV_RATE_100_GBPS;
  if (core->state() >= State::route_resolved && !adapter->is_iwarp()) {
    route.path_rec = &path;
    route.num_paths = 1;
  }
}

extern "C" {

int rdma_bind_addr(rdma_cm_id* native, sockaddr* address) {
  return unlocked_id_call("rdma_bind_addr", native, [&](Id& id) {
    describe_call(", {}", address_from(address).to_string());
    choose_adapter_to_bind(id, address_from(address));
    const auto lock = id.lock();
    bind_id(id, address_from(address), Holder::program);
  });
}

int rdma_resolve_addr(rdma_cm_id* native, sockaddr* source, sockaddr* destination, int /*timeout_ms*/) {
  const int failure = unlocked_id_call("rdma_resolve_addr", native, [&](Id& id) {
    resolve_id(id, source != nullptr ? std::optional(address_from(source)) : std::nullopt,
               address_from(destination));
  });
  return failure == 0 ? await_outcome(native) : -1;
}

int rdma_resolve_route(rdma_cm_id* native, int timeout_ms) {
  return event_call("rdma_resolve_route", native, [&](Id& id) {
    if (timeout_ms == 0) {
      refuse(EINVAL, "timeout_ms is 0");
    }
    resolve_route_of(id);
  });
}

int rdma_listen(rdma_cm_id* native, int backlog) {
  constexpr int most_backlog = 1024;  // The kernel's default.
  return id_call("rdma_listen", native, [&](Id& id) {
    describe_call(", backlog={}", backlog);
    if (id.core->state() == Id::State::listening) {
      refuse(EINVAL, "the id listens already");
    }
    id.core->setup().is_datagram = id.is_datagram();
    take_address(id, [&] {
      id.core->listen(
          static_cast<std::uint32_t>(backlog > 0 && backlog < most_backlog ? backlog : most_backlog));
    });
  });
}

int rdma_set_option(rdma_cm_id* native, int level, int name, void* value, std::size_t size) {
  return id_call("rdma_set_option", native, [&](Id& id) {
    if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH) {
      return set_path(id, value, size);
    }
    if (level != RDMA_OPTION_ID || name < RDMA_OPTION_ID_TOS || name > RDMA_OPTION_ID_ACK_TIMEOUT) {
      decline(ENOSYS, "option {} of level {} is not offered", name, level);
    }
    ConnectionOptions& options = id.core->setup().options;
    if (name == RDMA_OPTION_ID_TOS) {
      options.traffic_class = option_value<std::uint8_t>(value, size);
    } else if (name == RDMA_OPTION_ID_ACK_TIMEOUT) {
      if (id.qp_type != IBV_QPT_RC) {
        refuse(EINVAL, "RDMA_OPTION_ID_ACK_TIMEOUT is only for reliable connections");
      }
      id.ack_timeout = std::min<std::uint8_t>(option_value<std::uint8_t>(value, size), 31);
    } else if (const bool is_on = option_value<int>(value, size) != 0; name == RDMA_OPTION_ID_AFONLY) {
      if (id.core->state() > Id::State::bound) {
        refuse(EINVAL, "RDMA_OPTION_ID_AFONLY comes before rdma_listen() or rdma_resolve_addr()");
      }
      options.ipv6_only = is_on;
    } else if (is_on ? id.core->state() == Id::State::listening : id.core->state() != Id::State::idle) {
      refuse(EINVAL,
             "RDMA_OPTION_ID_REUSEADDR is set before rdma_listen(), and cleared before rdma_bind_addr()");
    } else {
      options.reuse_address = is_on || id.adapter->is_iwarp();
    }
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
      const addrinfo wanted = socket_hints_for(*info, hints.ai_family);
      addrinfo* found = nullptr;
      look_up_failure = ::getaddrinfo(node, service, &wanted, &found);
      if (look_up_failure != 0) {
        return;
      }
      const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, &::freeaddrinfo);
      is_passive ? info->set(info->ai_src_addr, info->ai_src_len, found->ai_addr)
                 : info->set(info->ai_dst_addr, info->ai_dst_len, found->ai_addr);
    } else if (hints.ai_dst_len != 0) {
      info->set(info->ai_dst_addr, info->ai_dst_len, hints.ai_dst_addr);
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
