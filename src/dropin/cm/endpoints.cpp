// The queues of an id, and the calls that do several steps in one.

#include "base/scope_exit.hpp"
#include "dropin/cm/id.hpp"

namespace verbena::dropin {
namespace {

/// The call that failed has said why.
template <typename Object>
Object* made(Object* object) {
  if (object == nullptr) {
    decline(errno, "a queue was not made");
  }
  return object;
}

void provide_queue(Id& id, ibv_cq*& chosen, std::uint32_t size, ibv_comp_channel*& channel, ibv_cq*& queue) {
  if (chosen != nullptr && queue != nullptr && chosen != queue) {
    refuse(EINVAL, "the id has a completion queue, and the attributes name another");
  }
  if (chosen == nullptr && queue == nullptr) {
    if (size == 0) {
      refuse(EINVAL, "a work queue of size 0 gets no completion queue by itself; give send_cq and recv_cq");
    }
    channel = made(ibv_create_comp_channel(id.verbs));
    // The calls of rdma_verbs.h expect the id as the context.
    queue = made(ibv_create_cq(id.verbs, static_cast<int>(size), static_cast<rdma_cm_id*>(&id), channel, 0));
  }
  chosen = chosen != nullptr ? chosen : queue;
}

void destroy_queues(rdma_cm_id& id) noexcept {
  // A program may have put one queue in both places.
  id.send_cq = id.send_cq != id.recv_cq ? id.send_cq : nullptr;
  id.send_cq_channel = id.send_cq_channel != id.recv_cq_channel ? id.send_cq_channel : nullptr;
  for (ibv_cq** queue : {&id.send_cq, &id.recv_cq}) {
    if (*queue != nullptr) {
      ibv_destroy_cq(std::exchange(*queue, nullptr));
    }
  }
  for (ibv_comp_channel** channel : {&id.send_cq_channel, &id.recv_cq_channel}) {
    if (*channel != nullptr) {
      ibv_destroy_comp_channel(std::exchange(*channel, nullptr));
    }
  }
}

void check_domain(const Id& id, const ibv_pd* domain) {
  if (id.verbs == nullptr || (domain != nullptr && domain->context != id.verbs)) {
    refuse(EINVAL, "the id has no device yet, or the protection domain is not of `id->verbs`");
  }
}

void create_queue_pair_of(Id& id, ibv_qp_init_attr_ex& attributes) {
  if (id.qp != nullptr) {
    refuse(EINVAL, "the id has a queue pair already");
  }
  if ((attributes.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || attributes.pd == nullptr) {
    attributes.comp_mask |= IBV_QP_INIT_ATTR_PD;
    attributes.pd = id.pd;
  }
  check_domain(id, attributes.pd);
  if (id.is_datagram() != (raw_value(attributes.qp_type) == IBV_QPT_UD)) {
    refuse(EINVAL, "RDMA_PS_UDP needs a UD queue pair, and an id for connections takes none");
  }
  attributes.srq = attributes.srq != nullptr ? attributes.srq : id.srq;
  base::ScopeExit undo([&] { rdma_destroy_qp(&id); });
  provide_queue(id, attributes.send_cq, attributes.cap.max_send_wr, id.send_cq_channel, id.send_cq);
  provide_queue(id, attributes.recv_cq, attributes.cap.max_recv_wr, id.recv_cq_channel, id.recv_cq);
  id.qp = made(ibv_create_qp_ex(id.verbs, &attributes));
  id.pd = attributes.pd;
  id.qp_type = attributes.qp_type;
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (state == IBV_QPS_INIT || id.is_datagram()) {
      move_queue_pair(id, state);
    }
  }
  undo.dismiss();
}

int prepare_endpoint(rdma_cm_id* id, const rdma_addrinfo& info, ibv_pd* domain,
                     ibv_qp_init_attr* attributes) {
  if (attributes != nullptr) {
    attributes->qp_type = id->qp_type;
  }
  if ((info.ai_flags & RAI_PASSIVE) != 0) {
    id->pd = domain;
    Id::of(*id).accepted_attributes = attributes != nullptr ? std::optional(*attributes) : std::nullopt;
    return rdma_bind_addr(id, info.ai_src_addr);
  }
  constexpr int timeout_ms = 2000;
  if (rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, timeout_ms) != 0 ||
      rdma_resolve_route(id, timeout_ms) != 0) {
    return -1;
  }
  return attributes != nullptr ? rdma_create_qp(id, domain, attributes) : 0;
}

}  // namespace

extern "C" {

int rdma_create_qp_ex(rdma_cm_id* native, ibv_qp_init_attr_ex* attributes) {
  return unlocked_id_call("rdma_create_qp", native,
                          [&](Id& id) { create_queue_pair_of(id, required(attributes)); });
}

int rdma_create_qp(rdma_cm_id* native, ibv_pd* domain, ibv_qp_init_attr* attributes) {
  return unlocked_id_call("rdma_create_qp", native, [&](Id& id) {
    constexpr std::size_t common = offsetof(ibv_qp_init_attr_ex, comp_mask);
    ibv_qp_init_attr_ex extended{};
    std::memcpy(&extended, &required(attributes), common);
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = domain;
    create_queue_pair_of(id, extended);
    std::memcpy(attributes, &extended, common);
  });
}

void rdma_destroy_qp(rdma_cm_id* native) {
  ibv_qp* queue_pair = nullptr;
  if (!Id::of(*native).stamp.is_inherited()) {
    unlocked_id_call("rdma_destroy_qp", native, [&](Id& id) {
      queue_pair = std::exchange(id.qp, nullptr);
      if (queue_pair != nullptr) {
        const auto lock = QueuePair::of(*queue_pair).device().lock();
        QueuePair::of(*queue_pair).groups.clear();
      }
    });
  }
  if (queue_pair != nullptr) {
    ibv_destroy_qp(queue_pair);
  }
  destroy_queues(*native);
}

int rdma_create_srq(rdma_cm_id* native, ibv_pd* domain, ibv_srq_init_attr* attributes) {
  return unlocked_id_call("rdma_create_srq", native, [&](Id& id) {
    check_domain(id, domain);
    id.srq = made(ibv_create_srq(domain != nullptr ? domain : id.pd, attributes));
  });
}

int rdma_create_srq_ex(rdma_cm_id* native, ibv_srq_init_attr_ex* attributes) {
  if (const bool has_type = (attributes->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0;
      !has_type || attributes->srq_type != IBV_SRQT_BASIC) {
    errno = has_type ? EOPNOTSUPP : EINVAL;
    return -1;
  }
  return rdma_create_srq(native,
                         (attributes->comp_mask & IBV_SRQ_INIT_ATTR_PD) != 0 ? attributes->pd : nullptr,
                         reinterpret_cast<ibv_srq_init_attr*>(attributes));
}

void rdma_destroy_srq(rdma_cm_id* native) { ibv_destroy_srq(std::exchange(native->srq, nullptr)); }

int rdma_create_ep(rdma_cm_id** result, rdma_addrinfo* info, ibv_pd* domain, ibv_qp_init_attr* attributes) {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(nullptr, &id, nullptr, static_cast<rdma_port_space>(info->ai_port_space)) != 0) {
    return -1;
  }
  if (info->ai_qp_type == IBV_QPT_UC || (info->ai_qp_type == IBV_QPT_UD && id->ps == RDMA_PS_IB)) {
    id->qp_type = static_cast<ibv_qp_type>(info->ai_qp_type);
  }
  if (prepare_endpoint(id, *info, domain, attributes) != 0) {
    const int failure = errno;
    rdma_destroy_ep(id);
    errno = failure;
    return -1;
  }
  *result = id;
  return 0;
}

void rdma_destroy_ep(rdma_cm_id* id) {
  rdma_destroy_qp(id);
  if (id->srq != nullptr) {
    rdma_destroy_srq(id);
  }
  rdma_destroy_id(id);
}

int rdma_get_request(rdma_cm_id* listener, rdma_cm_id** result) {
  rdma_cm_event* event = nullptr;
  const auto check = [](const Id& id) {
    if (id.own_channel == nullptr || id.core->state() != Id::State::listening) {
      refuse(EINVAL, "it is for a listening id that has no event channel");
    }
  };
  if (id_call("rdma_get_request", listener, check) != 0 ||
      rdma_get_cm_event(listener->channel, &event) != 0) {
    return -1;
  }
  // The new id keeps the event, and the listener need not wait for that.
  Id& id = Id::of(*event->id);
  id.count_taken();
  std::exchange(static_cast<CmEvent*>(event)->source, &id)->acknowledge(1);
  id.event = event;
  if (std::optional<ibv_qp_init_attr> attributes = Id::of(*listener).accepted_attributes;
      attributes && rdma_create_qp(&id, listener->pd, &*attributes) != 0) {
    const int failure = errno;
    rdma_destroy_id(&id);
    errno = failure;
    return -1;
  }
  *result = &id;
  return 0;
}

}  // extern "C"

}  // namespace verbena::dropin
