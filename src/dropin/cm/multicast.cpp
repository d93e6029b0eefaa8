#include <algorithm>

#include "dropin/cm/id.hpp"

namespace verbena::dropin {
namespace {

constexpr std::uint16_t multicast_lid = 0xc001;

ibv_gid group_gid(const SocketAddress& address) noexcept {
  sockaddr_storage native{};
  address.to_native(native);
  ibv_gid gid{.raw = {0xff, 0x12, 0x40, 0x1b, 0xff, 0xff}};  // As IP over InfiniBand maps a group (RFC 4391).
  if (address.family() == AddressFamily::ipv4) {
    std::memcpy(&gid.raw[12], &reinterpret_cast<const sockaddr_in&>(native).sin_addr, sizeof(in_addr));
  } else {
    std::memcpy(&gid.raw[1], &reinterpret_cast<const sockaddr_in6&>(native).sin6_addr.s6_addr[1],
                sizeof gid - 1);
  }
  return gid;
}

bool is_join_of(const CmEvent& event, const ibv_gid& group) noexcept {
  return event.event == RDMA_CM_EVENT_MULTICAST_JOIN &&
         std::ranges::equal(event.param.ud.ah_attr.grh.dgid.raw, group.raw);
}

int join(rdma_cm_id* native, const sockaddr* group, bool receives, void* context) {
  const int outcome = unlocked_id_call("rdma_join_multicast", native, [&](Id& id) {
    const SocketAddress address = address_from(group).with_port(0);
    if (!id.is_datagram() || id.verbs == nullptr) {
      refuse(EINVAL, "it needs an id of RDMA_PS_UDP that is bound to an address, or resolved");
    }
    const Id::Membership membership{.gid = group_gid(address), .receives = receives};
    const auto lock = id.lock();
    id.groups.emplace(address, membership);
    auto event = std::make_unique<CmEvent>(id, RDMA_CM_EVENT_MULTICAST_JOIN);
    rdma_ud_param& said = event->param.ud;
    said.private_data = context;
    const AdapterPort& port = id.adapter->port();
    said.ah_attr = port.attributes_for(port.network().host, software::Host::of(id.core->path().local));
    said.ah_attr.is_global = 1;
    said.ah_attr.grh.dgid = membership.gid;
    said.ah_attr.dlid = multicast_lid;
    said.qp_num = software::multicast_queue_pair;
    said.qkey = RDMA_UDP_QKEY;
    id.raise(std::move(event));
  });
  return outcome == 0 ? await_outcome(native) : outcome;
}

}  // namespace

void attach_for_join(CmEvent& event) {
  Id& id = *event.source;
  auto lock = id.lock();
  const bool receives = std::ranges::any_of(id.groups, [&](const auto& entry) {
    return entry.second.receives && is_join_of(event, entry.second.gid);
  });
  lock.unlock();
  if (receives && id.qp != nullptr &&
      ibv_attach_mcast(id.qp, &event.param.ud.ah_attr.grh.dgid, multicast_lid) != 0) {
    event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
    event.status = -1;  // librdmacm passes no `errno` on.
  }
}

extern "C" {

int rdma_join_multicast(rdma_cm_id* native, sockaddr* group, void* context) {
  return join(native, group, true, context);
}

int rdma_join_multicast_ex(rdma_cm_id* native, rdma_cm_join_mc_attr_ex* attributes, void* context) {
  constexpr std::uint32_t both = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
  if (attributes != nullptr && attributes->comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED) {
    errno = ENOTSUP;
    return -1;
  }
  const bool is_valid = attributes != nullptr && attributes->comp_mask == both &&
                        attributes->join_flags < RDMA_MC_JOIN_FLAG_RESERVED;
  return join(native, is_valid ? attributes->addr : nullptr,
              is_valid && attributes->join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER, context);
}

int rdma_leave_multicast(rdma_cm_id* native, sockaddr* group) {
  return unlocked_id_call("rdma_leave_multicast", native, [&](Id& id) {
    auto lock = id.lock();
    const auto left = id.groups.extract(address_from(group).with_port(0));
    lock.unlock();
    if (!left) {
      refuse(EADDRNOTAVAIL, "the id has not joined that group");
    }
    const ibv_gid& gid = left.mapped().gid;
    id.events->withdraw(id, [&](const std::unique_ptr<CmEvent>& event) { return is_join_of(*event, gid); });
    if (left.mapped().receives && id.qp != nullptr) {
      const auto detaching = QueuePair::of(*id.qp).device().lock();
      QueuePair::of(*id.qp).groups.erase(std::bit_cast<software::Gid>(gid));
    }
  });
}

}  // extern "C"

}  // namespace verbena::dropin
