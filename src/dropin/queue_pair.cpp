// A queue pair's life: creating, querying and destroying it, and what it reports.

#include "dropin/queue_pair.hpp"
#include "base/scope_exit.hpp"
#include "dropin/counters.hpp"

namespace verbena::dropin {
namespace {

void check_operations(const ibv_qp_init_attr_ex& given, const Adapter& adapter) {
  constexpr std::uint32_t known =
      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | IBV_QP_INIT_ATTR_CREATE_FLAGS;
  const unsigned type = raw_value(given.qp_type);
  if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD) {
    decline(EOPNOTSUPP, "queue pairs of type {} are not offered, only RC, UC and UD", type);
  }
  if ((given.comp_mask & ~known) != 0 ||
      ((given.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 && given.create_flags != 0)) {
    decline(EOPNOTSUPP, "comp_mask {:#x} or create_flags asks for something that is not offered",
            given.comp_mask);
  }
  constexpr std::uint64_t of_datagrams = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr std::uint64_t of_unreliable = of_datagrams | IBV_QP_EX_WITH_RDMA_WRITE |
                                          IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_LOCAL_INV |
                                          IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV;
  constexpr std::uint64_t of_reliable = of_unreliable | IBV_QP_EX_WITH_RDMA_READ |
                                        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                        IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  // The flags of the first opcodes are in their order.
  const std::uint64_t of_adapter = adapter.opcodes | ~(std::uint64_t{IBV_QP_EX_WITH_LOCAL_INV} - 1);
  const std::uint64_t offered =
      of_adapter & (type == IBV_QPT_RC ? of_reliable : (type == IBV_QPT_UC ? of_unreliable : of_datagrams));
  if ((given.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 && (given.send_ops_flags & ~offered) != 0) {
    decline(EOPNOTSUPP, "send_ops_flags {:#x} are not offered for this type on this device",
            given.send_ops_flags & ~offered);
  }
}

ibv_qp_cap grant(const ibv_qp_cap& wanted, bool shares_receives, const settings::AdapterLimits& limits) {
  check_limit("cap.max_send_wr", wanted.max_send_wr, limits.max_qp_wr);
  check_limit("cap.max_send_sge", wanted.max_send_sge, limits.max_sge);
  check_limit("cap.max_inline_data", wanted.max_inline_data, limits.max_inline_data);
  if (!shares_receives) {
    check_limit("cap.max_recv_wr", wanted.max_recv_wr, limits.max_qp_wr);
    check_limit("cap.max_recv_sge", wanted.max_recv_sge, limits.max_sge);
  }
  constexpr std::uint64_t least_inline = 64;
  return {.max_send_wr = std::max(wanted.max_send_wr, 1U),
          .max_recv_wr = shares_receives ? 0 : std::max(wanted.max_recv_wr, 1U),
          .max_send_sge = std::max(wanted.max_send_sge, 1U),
          .max_recv_sge = shares_receives ? 0 : std::max(wanted.max_recv_sge, 1U),
          .max_inline_data = std::max(wanted.max_inline_data, static_cast<std::uint32_t>(std::min(
                                                                  least_inline, limits.max_inline_data)))};
}

void open_core(QueuePair& made) {
  const ibv_qp_cap& sizes = made.sizes;
  provider::QueuePairSetup setup{
      .domain = made.parent->domain,
      .send_completions = made.send_queue->queue,
      .receive_completions = made.receive_queue->queue,
      .shared_receives = made.shared_queue.get() != nullptr ? made.shared_queue->queue : nullptr,
      .limits = {.sends = sizes.max_send_wr,
                 .receives = sizes.max_recv_wr,
                 .send_elements = sizes.max_send_sge,
                 .read_elements = std::min(sizes.max_send_sge,
                                           static_cast<std::uint32_t>(made.adapter().limits().max_sge_rd)),
                 .receive_elements = sizes.max_recv_sge,
                 .inline_bytes = sizes.max_inline_data},
      .signal_all = made.signals_all};
  software::Service service{
      .is_reliable = made.qp_base.qp_type != IBV_QPT_UC,
      .on_failure = [&made](const software::Failure& failure) { made.on_failure(failure); },
      .on_first_request = [&made] { made.raise(IBV_EVENT_COMM_EST); }};
  if (made.qp_base.srq != nullptr) {
    service.on_flushed = [&made] { made.raise(IBV_EVENT_QP_LAST_WQE_REACHED); };
  }
  const auto lock = made.device().lock();
  if (software::Port& port = made.device().port(); made.qp_base.qp_type == IBV_QPT_UD) {
    const auto datagram = port.create_datagram_queue_pair(std::move(setup), std::move(service));
    made.datagram = datagram.get();
    made.core = datagram;
  } else {
    made.core = port.create_queue_pair(std::move(setup), std::move(service));
  }
  made.core->reset();
  base::ScopeExit undo([&] { made.device().port().withdraw(made.core->number()); });
  count_traffic(made);
  undo.dismiss();
}

ibv_qp* create_queue_pair(ibv_qp_init_attr_ex& given) {
  describe_call(
      "pd={}, qp_type={}, send_cq={}, recv_cq={}, srq={}, max_send_wr={}, max_recv_wr={}, max_inline_data={}",
      fmt::ptr(given.pd), raw_value(given.qp_type), fmt::ptr(given.send_cq), fmt::ptr(given.recv_cq),
      fmt::ptr(given.srq), given.cap.max_send_wr, given.cap.max_recv_wr, given.cap.max_inline_data);
  auto made = std::make_unique<QueuePair>();
  if ((given.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 && (given.comp_mask & IBV_QP_INIT_ATTR_XRCD) != 0) {
    decline(EOPNOTSUPP, "XRC is not offered");
  }
  made->parent = Use(&own<Domain>((given.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 ? given.pd : nullptr));
  check_operations(given, made->adapter());
  if (given.send_cq == nullptr || given.recv_cq == nullptr) {
    refuse(EINVAL, "send_cq or recv_cq is NULL");
  }
  made->send_queue = Use(&own<CompletionQueue>(given.send_cq));
  made->receive_queue = Use(&own<CompletionQueue>(given.recv_cq));
  made->shared_queue = Use(given.srq != nullptr ? &own<SharedQueue>(given.srq) : nullptr);
  const ibv_device* const device = given.pd->context->device;
  if (given.send_cq->context->device != device || given.recv_cq->context->device != device) {
    refuse(EINVAL, "a completion queue is of another device");
  }
  if (made->adapter().is_iwarp() && given.qp_type != IBV_QPT_RC) {
    decline(EOPNOTSUPP, "iWARP has only reliable connections");
  }
  if (given.srq != nullptr && given.srq->context->device != device) {
    refuse(EINVAL, "the shared receive queue is of another device");
  }
  made->sizes = grant(given.cap, given.srq != nullptr, made->adapter().limits());
  made->share = Share(made->adapter(), Counted::qp);
  made->opcodes =
      made->adapter().opcodes & (given.qp_type == IBV_QPT_RC ? ~0U : (2U << IBV_WR_SEND_WITH_IMM) - 1);
  made->reports_next_post = given.send_cq->channel != nullptr;
  made->signals_all = given.sq_sig_all != 0;
  made->is_extended = (given.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  add_batch_calls(*made);

  ibv_qp& native = made->qp_base;
  native.context = given.pd->context;
  native.qp_context = given.qp_context;
  native.pd = given.pd;
  native.send_cq = given.send_cq;
  native.recv_cq = given.recv_cq;
  native.srq = given.srq;
  native.qp_type = given.qp_type;
  open_core(*made);
  native.handle = native.qp_num = made->core->number();
  describe_result("{}, number {:#x}", fmt::ptr(&native), native.qp_num);
  observe(software::happening::SizesAsked{.queue_pair = native.qp_num,
                                          .sends = given.cap.max_send_wr,
                                          .receives = given.cap.max_recv_wr,
                                          .send_elements = given.cap.max_send_sge,
                                          .receive_elements = given.cap.max_recv_sge,
                                          .inline_bytes = given.cap.max_inline_data});
  given.cap = made->sizes;
  return &made.release()->qp_base;
}

/// A datagram's receiver expects no PSN, and iWARP has none.
void advance_psns(ibv_qp_attr& attributes, const QueuePair& queue_pair) {
  if (queue_pair.adapter().is_iwarp()) {
    return;
  }
  queue_pair.core->look([&](const software::Engine& engine, const software::Link* /*link*/) {
    attributes.sq_psn = (attributes.sq_psn + engine.packets_sent()) & software::psn_mask;
    if (queue_pair.datagram == nullptr) {
      attributes.rq_psn = (attributes.rq_psn + engine.packets().received()) & software::psn_mask;
    }
  });
}

software::Gid checked_group(const QueuePair& queue_pair, const ibv_gid* group) {
  if (queue_pair.datagram == nullptr ||
      !software::is_multicast(software::Host{std::bit_cast<software::Gid>(required(group))}.with_port(0))) {
    refuse(EINVAL, "multicast needs a UD queue pair, and a GID that starts with ff or holds an IPv4 group");
  }
  return std::bit_cast<software::Gid>(*group);
}

}  // namespace

void QueuePair::reset() noexcept {
  attributes = {};
  responder_resources = {};
  device().port().disconnect(core->number());
  core->reset();
}

ibv_qp_state QueuePair::current_state() const noexcept {
  constexpr std::array states{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR};
  return states[static_cast<std::size_t>(core->verbs_state())];
}

void QueuePair::on_failure(const software::Failure& failure) noexcept {
  using Cause = software::Failure::Cause;
  base::log(LogLevel::warning, "queue pair {:#x} failed: {}", qp_base.qp_num, failure.error.what());
  for (CompletionQueue* queue : {send_queue.get(), receive_queue.get()}) {
    if (queue->queue->has_overflowed() && !queue->has_reported_overflow.exchange(true)) {
      queue->owner->raise(*queue, {.element = {.cq = queue->native()}, .event_type = IBV_EVENT_CQ_ERR});
    }
  }
  if (failure.cause == Cause::refused_access || failure.cause == Cause::refused_request) {
    raise(failure.cause == Cause::refused_access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
  } else if (failure.cause != Cause::own_request) {  // That says so in its completion.
    raise(IBV_EVENT_QP_FATAL);
  }
}

void add_queue_pair_calls(verbs_context& context) noexcept {
  context.create_qp_ex = [](ibv_context* /*context*/, ibv_qp_init_attr_ex* given) {
    return value_call("ibv_create_qp_ex", [&] { return create_queue_pair(required(given)); });
  };
}

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* given) {
  return value_call("ibv_create_qp", [&] {
    ibv_qp_init_attr_ex extended{};
    std::memcpy(&extended, &required(given), offsetof(ibv_qp_init_attr_ex, comp_mask));
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = domain;
    ibv_qp* made = create_queue_pair(extended);
    given->cap = extended.cap;
    return made;
  });
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* native) {
  QueuePair& queue_pair = QueuePair::of(*native);
  return queue_pair.is_extended ? &queue_pair : nullptr;
}

int ibv_query_qp(ibv_qp* native, ibv_qp_attr* attributes, int /*mask*/, ibv_qp_init_attr* initial) {
  return status_call("ibv_query_qp", [&] {
    const auto& queue_pair = own<QueuePair>(native);
    queue_pair.parent->check_device();
    const auto lock = queue_pair.device().lock();
    required(attributes) = queue_pair.attributes;
    native->state = attributes->qp_state = attributes->cur_qp_state = queue_pair.current_state();
    attributes->cap = queue_pair.sizes;
    advance_psns(*attributes, queue_pair);
    required(initial) = {.qp_context = native->qp_context,
                         .send_cq = native->send_cq,
                         .recv_cq = native->recv_cq,
                         .srq = native->srq,
                         .cap = queue_pair.sizes,
                         .qp_type = native->qp_type,
                         .sq_sig_all = queue_pair.signals_all ? 1 : 0};
  });
}

// Only the last word of a write is sure to land last.
int ibv_query_qp_data_in_order(ibv_qp* /*native*/, ibv_wr_opcode /*opcode*/, std::uint32_t /*flags*/) {
  return 0;
}

int ibv_destroy_qp(ibv_qp* native) {
  return destroy_call<QueuePair>("ibv_destroy_qp", native, [](QueuePair& queue_pair) {
    queue_pair.parent->recent_senders.let_catch_up();
    auto lock = queue_pair.device().lock();
    if (!queue_pair.groups.empty()) {
      refuse(EBUSY, "it is still attached to {} multicast groups", queue_pair.groups.size());
    }
    queue_pair.reset();
    stop_counting(queue_pair);
    queue_pair.device().port().withdraw(queue_pair.core->number());
    lock.unlock();
    queue_pair.parent->owner->events.withdraw(queue_pair);
    queue_pair.wait_for_acknowledgements("ibv_destroy_qp");
    queue_pair.parent->recent_senders.remove(queue_pair);
  });
}

int ibv_attach_mcast(ibv_qp* native, const ibv_gid* gid, std::uint16_t lid) {
  return status_call("ibv_attach_mcast", [&] {
    auto& queue_pair = own<QueuePair>(native);
    const auto lock = queue_pair.device().lock();
    const software::Gid group = checked_group(queue_pair, gid);
    constexpr std::uint16_t first_multicast_lid = 0xc000;
    constexpr std::uint16_t permissive_lid = 0xffff;
    if (queue_pair.adapter().port().lid() != 0 && (lid < first_multicast_lid || lid == permissive_lid)) {
      refuse(EINVAL, "the LID is {:#x}, and on InfiniBand a group's is from 0xc000 to 0xfffe", lid);
    }
    queue_pair.groups.try_emplace(group, queue_pair, group, lid);
  });
}

int ibv_detach_mcast(ibv_qp* native, const ibv_gid* gid, std::uint16_t lid) {
  return status_call("ibv_detach_mcast", [&] {
    auto& queue_pair = own<QueuePair>(native);
    const auto lock = queue_pair.device().lock();
    const auto found = queue_pair.groups.find(checked_group(queue_pair, gid));
    if (found == queue_pair.groups.end() || found->second.lid != lid) {
      refuse(EINVAL, "the queue pair is not attached to a group with that GID and that LID");
    }
    queue_pair.groups.erase(found);
  });
}

}  // extern "C"

}  // namespace verbena::dropin
