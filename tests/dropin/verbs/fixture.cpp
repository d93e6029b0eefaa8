#include "fixture.hpp"

namespace verbena::test::ibv {

Owned<ibv_context> open_device(const std::string& name) {
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> devices(ibv_get_device_list(nullptr),
                                                                              ibv_free_device_list);
  for (ibv_device** device = devices.get(); device != nullptr && *device != nullptr; ++device) {
    if (ibv_get_device_name(*device) == name) {
      return owned(ibv_open_device(*device), ibv_close_device);
    }
  }
  throw std::runtime_error("there is no device " + name + "; start the tests with `verbena run`");
}

ibv_ah_attr own_address(ibv_context* context) {
  ibv_port_attr port{};
  check(ibv_query_port(context, 1, &port));
  ibv_ah_attr address{};
  address.port_num = 1;
  address.dlid = port.lid;
  if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
    address.is_global = address.grh.hop_limit = address.grh.sgid_index = 1;
    check(ibv_query_gid(context, 1, 1, &address.grh.dgid));
  }
  return address;
}

End::End(const EndOptions& options) : settings(options) {
  if (options.shares_receives) {
    ibv_srq_init_attr sizes{.srq_context = nullptr,
                            .attr = {.max_wr = options.slots, .max_sge = 1, .srq_limit = 0}};
    shared = owned(ibv_create_srq(domain.get(), &sizes), ibv_destroy_srq);
  }
  ibv_cq* const completions = options.reports_to != nullptr ? options.reports_to : queue.get();
  ibv_qp_init_attr attributes{.qp_context = nullptr,
                              .send_cq = completions,
                              .recv_cq = completions,
                              .srq = shared.get(),
                              .cap = {options.slots, options.slots, 2, 2, 64},
                              .qp_type = options.type,
                              .sq_sig_all = 0};
  queue_pair = owned(ibv_create_qp(domain.get(), &attributes), ibv_destroy_qp);
  ibv_ah_attr address = own_address(context.get());
  own_path = owned(ibv_create_ah(domain.get(), &address), ibv_destroy_ah);
  to_init();
}

void End::to_init() const {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = 1;
  attributes.qkey = datagram_key;
  attributes.qp_access_flags = settings.rights;
  check(ibv_modify_qp(queue_pair.get(), &attributes,
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                          (settings.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
}

void End::to_rtr(std::uint32_t peer) const {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTR;
  attributes.path_mtu = IBV_MTU_1024;
  attributes.dest_qp_num = peer;
  attributes.rq_psn = settings.first_psn;
  attributes.ah_attr = own_address(context.get());
  attributes.ah_attr.dlid = settings.peer_lid != 0 ? settings.peer_lid : attributes.ah_attr.dlid;
  attributes.max_dest_rd_atomic = 4;
  attributes.min_rnr_timer = 12;
  const int connected =
      settings.type != IBV_QPT_UD ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0;
  const int reliable = settings.type == IBV_QPT_RC ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0;
  check(ibv_modify_qp(queue_pair.get(), &attributes, IBV_QP_STATE | connected | reliable));
}

void End::to_rts() const {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTS;
  attributes.sq_psn = settings.first_psn;
  attributes.timeout = 16;
  attributes.retry_cnt = 6;
  attributes.rnr_retry = settings.rnr_retry;
  attributes.max_rd_atomic = 4;
  const int reliable = settings.type == IBV_QPT_RC
                           ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
                           : 0;
  check(ibv_modify_qp(queue_pair.get(), &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN | reliable));
}

void End::move_to(ibv_qp_state state) const {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  check(ibv_modify_qp(queue_pair.get(), &attributes, IBV_QP_STATE));
}

ibv_qp_state End::state() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  check(ibv_query_qp(queue_pair.get(), &attributes, IBV_QP_STATE, &initial));
  return attributes.qp_state;
}

Memory& End::memory(std::size_t size, std::uint64_t seed, unsigned rights) {
  Memory& made = memories.emplace_back();
  made.bytes = seed != 0 ? make_pattern(size, seed) : std::vector<std::byte>(size);
  made.region = owned(ibv_reg_mr(domain.get(), made.bytes.data(), size, rights), ibv_dereg_mr);
  return made;
}

int End::try_post(ibv_send_wr request, std::vector<ibv_sge> elements) const {
  request.sg_list = elements.data();
  request.num_sge = static_cast<int>(elements.size());
  request.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(queue_pair.get(), &request, &refused);
}

void End::post(ibv_wr_opcode opcode, const Memory& local, std::uint64_t id, std::uint64_t address,
               std::uint32_t key) const {
  ibv_send_wr request{};
  request.wr_id = id;
  request.opcode = opcode;
  request.imm_data = 0x01020304;
  request.wr.rdma = {address, key};
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {address, 5, 0, key};
  }
  check(try_post(request, {local.element()}));
}

void End::send_datagram(const Memory& local, std::uint32_t peer, std::uint32_t key, ibv_ah* path) const {
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.imm_data = 0x01020304;
  request.wr.ud = {path != nullptr ? path : own_path.get(), peer, key};
  check(try_post(request, {local.element()}));
}

void End::receive(const Memory& local, std::uint64_t id) const {
  ibv_sge element = local.element();
  ibv_recv_wr request{.wr_id = id, .next = nullptr, .sg_list = &element, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(shared ? ibv_post_srq_recv(shared.get(), &request, &refused)
               : ibv_post_recv(queue_pair.get(), &request, &refused));
}

ibv_wc next_completion(ibv_cq* queue) {
  ibv_wc completion{};
  if (!eventually([&] { return ibv_poll_cq(queue, 1, &completion) == 1; })) {
    throw std::runtime_error("no completion came");
  }
  return completion;
}

ibv_wc End::next() const { return next_completion(queue.get()); }

ibv_event_type End::next_event() const {
  ibv_async_event event{};
  if (!is_readable(context->async_fd, patience) || ibv_get_async_event(context.get(), &event) != 0) {
    throw std::runtime_error("no asynchronous event came");
  }
  ibv_ack_async_event(&event);
  return event.event_type == IBV_EVENT_COMM_EST ? next_event() : event.event_type;
}

bool End::stays_empty() const {
  ibv_wc completion{};
  return !eventually([&] { return ibv_poll_cq(queue.get(), 1, &completion) != 0; }, a_moment);
}

}  // namespace verbena::test::ibv
