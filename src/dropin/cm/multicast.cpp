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

int join(rdma_cm_id* native, const sockaddr* group, bool receives, void* context) {
  const int outcome = unlocked_id_call("rdma_join_multicast", native, [&](Id& id) {
    const SocketAddress address = address_from(group).with_port(0);
    if (!id.is_datagram() || id.verbs == nullptr) {
      refuse(EINVAL, "it needs an id of RDMA_PS_UDP that is bound to an address, or resolved");
    }
    const Id::Membership membership{.gid = group_gid(address), .is_attached = receives && id.qp != nullptr};
    if (const int failure =
            membership.is_attached ? ibv_attach_mcast(id.qp, &membership.gid, multicast_lid) : 0;
        failure != 0) {
      decline(failure, "the queue pair was not attached");
    }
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

extern "C" {

int rdma_join_multicast(rdma_cm_id* native, sockaddr* group, void* context) {
  return join(native, group, true, context);
}

int rdma_join_multicast_ex(rdma_cm_id* native, rdma_cm_join_mc_attr_ex* attributes, void* context) {
  constexpr std::uint32_t both = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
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
    if (left.mapped().is_attached && id.qp != nullptr) {
      ibv_detach_mcast(id.qp, &left.mapped().gid, multicast_lid);
    }
  });
}

}  // extern "C"

}  // namespace verbena::dropin
