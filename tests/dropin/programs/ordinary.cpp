// A correct verbs program, for the tools that people test with. Two threads each work on queues of their own,
// while the device's thread does the copies. With the argument `race` or `leak`, it has that one mistake.

#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <vector>

namespace {

template <typename Value>
Value need(Value value) {
  if (!value) {
    std::perror("a step failed");
    std::abort();
  }
  return value;
}

struct End {
  static constexpr std::uint32_t size = 20'000;

  End() {
    ibv_qp_init_attr attributes{nullptr, queue, queue, nullptr, {4, 4, 1, 1, 0}, IBV_QPT_RC, 1};
    queue_pair = need(ibv_create_qp(domain, &attributes));
  }
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End() {
    need(ibv_destroy_qp(queue_pair) == 0 && ibv_dereg_mr(region) == 0 && ibv_destroy_cq(queue) == 0 &&
         ibv_destroy_comp_channel(channel) == 0 && ibv_dealloc_pd(domain) == 0);
    rdma_free_devices(devices);
  }

  void connect(const End& peer) const {
    ibv_port_attr port{};
    need(ibv_query_port(devices[0], 1, &port) == 0);
    ibv_qp_attr to{};
    to.port_num = to.ah_attr.port_num = 1;
    to.ah_attr.dlid = port.lid;
    to.dest_qp_num = peer.queue_pair->qp_num;
    to.path_mtu = IBV_MTU_1024;
    to.rnr_retry = 7;
    const auto move = [&](ibv_qp_state state, int mask) {
      to.qp_state = state;
      need(ibv_modify_qp(queue_pair, &to, IBV_QP_STATE | mask) == 0);
    };
    move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    move(IBV_QPS_RTS,
         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  [[nodiscard]] ibv_sge first(std::uint32_t length) const {
    return {reinterpret_cast<std::uintptr_t>(bytes.data()), length, region->lkey};
  }

  /// The queue is armed.
  [[nodiscard]] ibv_wc next() const {
    ibv_cq* which = nullptr;
    void* context = nullptr;
    ibv_wc completion{};
    need(ibv_get_cq_event(channel, &which, &context) == 0);
    ibv_ack_cq_events(which, 1);
    need(ibv_poll_cq(queue, 1, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
    return completion;
  }

  std::vector<char> bytes = std::vector<char>(size);
  ibv_context** devices = need(rdma_get_devices(nullptr));
  ibv_pd* domain = need(ibv_alloc_pd(devices[0]));
  ibv_comp_channel* channel = need(ibv_create_comp_channel(devices[0]));
  ibv_cq* queue = need(ibv_create_cq(devices[0], 8, nullptr, channel, 0));
  ibv_mr* region = need(ibv_reg_mr(domain, bytes.data(), size, unsigned{IBV_ACCESS_LOCAL_WRITE}));
  ibv_qp* queue_pair;
};

/// A third thread takes each receive's completion, and frees what its id points to.
void exchange(int* tally) {
  End sender;
  End receiver;
  sender.connect(receiver);
  receiver.connect(sender);
  for (const std::uint32_t length : {1U, 100U, 5000U, End::size}) {
    need(ibv_req_notify_cq(sender.queue, 0) == 0 && ibv_req_notify_cq(receiver.queue, 0) == 0);
    std::thread taker([&] {
      const auto* expected = reinterpret_cast<const std::uint32_t*>(receiver.next().wr_id);
      need(std::count(receiver.bytes.begin(), receiver.bytes.end(), static_cast<char>(*expected)) ==
           *expected);
      delete expected;
    });
    std::fill_n(sender.bytes.begin(), length, static_cast<char>(length));
    std::array elements{sender.first(length), receiver.first(length)};
    ibv_recv_wr receive{reinterpret_cast<std::uintptr_t>(new std::uint32_t(length)), nullptr, &elements[1],
                        1};
    ibv_send_wr send{};
    send.sg_list = elements.data();
    send.num_sge = 1;
    send.opcode = IBV_WR_SEND;
    ibv_recv_wr* refused_receive = nullptr;
    ibv_send_wr* refused_send = nullptr;
    need(ibv_post_recv(receiver.queue_pair, &receive, &refused_receive) == 0 &&
         ibv_post_send(sender.queue_pair, &send, &refused_send) == 0);
    static_cast<void>(sender.next());
    taker.join();
    ++*tally;
  }
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view mistake = count > 1 ? arguments[1] : "";
  std::array<int, 2> tallies{};
  std::thread other(exchange, &tallies[mistake == "race" ? 0 : 1]);
  exchange(tallies.data());
  other.join();
  for (int block = 0; mistake == "leak" && block < 10; ++block) {
    std::printf("%p\n", std::malloc(100));
  }
  std::puts("done");
}
