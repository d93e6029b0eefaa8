// A libibverbs program with a planted mistake, for `verbena run --check` to find. It sends three numbers to
// itself, and reuses its one buffer without waiting for each send's completion.
//
//     c++ -std=c++20 -g reused_buffer.cpp -libverbs -o reused_buffer

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace {

template <typename Object>
Object* made(Object* object, const std::string& what) {
  if (object == nullptr) {
    throw std::runtime_error("there is no " + what);
  }
  return object;
}

void check(int failure, const std::string& call) {
  if (failure != 0) {
    throw std::runtime_error(call + " failed");
  }
}

void wait_for_completion(ibv_cq* queue) {
  ibv_wc completion{};
  while (ibv_poll_cq(queue, 1, &completion) == 0) {
  }
  check(completion.status, "a request");
}

void connect_to_itself(ibv_qp* pair) {
  ibv_port_attr port{};
  check(ibv_query_port(pair->context, 1, &port), "ibv_query_port");
  ibv_qp_attr wanted{};
  wanted.port_num = wanted.ah_attr.port_num = 1;
  wanted.ah_attr.dlid = port.lid;
  wanted.dest_qp_num = pair->qp_num;
  wanted.path_mtu = port.active_mtu;
  wanted.qp_state = IBV_QPS_INIT;
  check(ibv_modify_qp(pair, &wanted, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "the move to INIT");
  wanted.qp_state = IBV_QPS_RTR;
  check(ibv_modify_qp(pair, &wanted,
                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
        "the move to RTR");
  wanted.qp_state = IBV_QPS_RTS;
  check(ibv_modify_qp(pair, &wanted,
                      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC),
        "the move to RTS");
}

ibv_sge element_for(std::uint64_t& number, const ibv_mr* region) {
  return {.addr = reinterpret_cast<std::uintptr_t>(&number), .length = sizeof number, .lkey = region->lkey};
}

void post_receive(ibv_qp* pair, ibv_sge element) {
  ibv_recv_wr request{.wr_id = 0, .next = nullptr, .sg_list = &element, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(pair, &request, &refused), "ibv_post_recv");
}

void post_send(ibv_qp* pair, ibv_sge element, std::uint64_t id) {
  ibv_send_wr request{};
  request.wr_id = id;
  request.sg_list = &element;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(pair, &request, &refused), "ibv_post_send");
}

struct Numbers {
  std::uint64_t outgoing = 0;
  std::array<std::uint64_t, 3> incoming{};
};

void exchange(ibv_qp* pair, const ibv_mr* region, Numbers& numbers) {
  for (std::uint64_t& place : numbers.incoming) {
    post_receive(pair, element_for(place, region));
  }
  for (std::uint64_t number = 1; number <= numbers.incoming.size(); ++number) {
    numbers.outgoing = number;
    post_send(pair, element_for(numbers.outgoing, region), number);
    // The mistake: wait_for_completion(pair->send_cq);
  }
  for (const std::uint64_t& number : numbers.incoming) {
    wait_for_completion(pair->recv_cq);
    std::printf("received %d\n", static_cast<int>(number));
  }
}

}  // namespace

int main() try {
  ibv_device** const devices = made(ibv_get_device_list(nullptr), "RDMA device");
  ibv_context* const context = made(ibv_open_device(made(devices[0], "RDMA device")), "device context");
  ibv_free_device_list(devices);
  ibv_pd* const domain = made(ibv_alloc_pd(context), "protection domain");
  ibv_qp_init_attr shape{};
  shape.send_cq = made(ibv_create_cq(context, 4, nullptr, nullptr, 0), "completion queue");
  shape.recv_cq = made(ibv_create_cq(context, 4, nullptr, nullptr, 0), "completion queue");
  shape.cap = {
      .max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 0};
  shape.qp_type = IBV_QPT_RC;
  ibv_qp* const pair = made(ibv_create_qp(domain, &shape), "queue pair");
  Numbers numbers;
  constexpr unsigned rights = IBV_ACCESS_LOCAL_WRITE;
  ibv_mr* const region = made(ibv_reg_mr(domain, &numbers, sizeof numbers, rights), "region");

  connect_to_itself(pair);
  exchange(pair, region, numbers);

  ibv_destroy_qp(pair);
  ibv_dereg_mr(region);
  ibv_destroy_cq(shape.send_cq);
  ibv_destroy_cq(shape.recv_cq);
  ibv_dealloc_pd(domain);
  return ibv_close_device(context);
} catch (const std::exception& error) {
  std::fprintf(stderr, "reused_buffer: %s\n", error.what());
  return 1;
}
