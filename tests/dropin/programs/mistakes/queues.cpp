// Queues that are too small, or are filled too late.

#include <chrono>
#include <utility>

#include "end.hpp"

namespace mistakes {
namespace {

// A queue that is full for now is no mistake.
void never_signaled(End& end) {
  for (unsigned flags = end.is_wrong ? 0 : IBV_SEND_SIGNALED;
       end.try_post(IBV_WR_RDMA_WRITE, end.own_part(0, 64), flags) == 0;) {
    flags = 0;
  }
  if (!end.is_wrong) {
    end.wait();
  }
}

void overrun(End& end) {
  need(ibv_resize_cq(end.queue, end.is_wrong ? 1 : 2 * depth) == 0);
  end.receive(end.own_part(0, 64));
  end.receive(end.own_part(64, 64));
  end.let_peer_send();
}

void small_queue(End& end) {
  need(ibv_resize_cq(end.queue, end.is_wrong ? (2 * depth) - 1 : 2 * depth) == 0);
  end.receive(end.own_part(0, 64));
}

// The peer allows two. A fence keeps the third from being outstanding with those.
void too_many_reads(End& end) {
  end.post(IBV_WR_RDMA_READ, end.own_part(0, 64), 0);
  end.post(IBV_WR_RDMA_READ, end.own_part(64, 64), 0);
  end.post(IBV_WR_RDMA_READ, end.own_part(128, 64), IBV_SEND_SIGNALED | (end.is_wrong ? 0 : IBV_SEND_FENCE));
  end.wait();
}

void late_receive(End& end) {
  if (!end.is_wrong) {
    end.receive(end.own_part(64, 64));
  }
  end.meet();
  if (end.is_wrong) {
    end.meet();
    // No event tells a program that a message waits, but each poll looks for one.
    const auto enough = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
    for (ibv_wc none{}; std::chrono::steady_clock::now() < enough; std::this_thread::yield()) {
      need(ibv_poll_cq(end.queue, 1, &none) == 0);
    }
    end.receive(end.own_part(64, 64));
  }
  end.wait();
}

void send_early(End& end) {
  end.meet();
  end.post(IBV_WR_SEND, end.own_part(0, 16), IBV_SEND_SIGNALED | IBV_SEND_INLINE);
  if (end.is_wrong) {
    end.meet();
  }
  end.wait();
}

void granted_inline(End& end) {
  end.post(IBV_WR_RDMA_WRITE, end.own_part(0, end.is_wrong ? 17 : 16), IBV_SEND_SIGNALED | IBV_SEND_INLINE);
  end.wait();
}

// It asks for `slots` receives, and posts one.
void receive_on_new_queue_pair(const End& end, std::uint32_t slots) {
  ibv_qp_init_attr attributes{nullptr, end.queue, end.queue, nullptr, {1, slots, 1, 1, 0}, IBV_QPT_RC, 0};
  ibv_qp* const queue_pair = need(ibv_create_qp(end.domain, &attributes));
  ibv_qp_attr to{};
  to.qp_state = IBV_QPS_INIT;
  to.port_num = 1;
  ibv_recv_wr request{};
  ibv_recv_wr* refused = nullptr;
  need(ibv_modify_qp(queue_pair, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) ==
           0 &&
       ibv_post_recv(queue_pair, &request, &refused) == 0 && ibv_destroy_qp(queue_pair) == 0);
}

void granted_slot(End& end) { receive_on_new_queue_pair(end, end.is_wrong ? 0 : 1); }

// Once the shared queue has gone, its room is free for others.
void small_queue_for_shared(End& end) {
  small_queue(end);
  end.let_peer_send();
  end.wait();
  need(ibv_destroy_qp(std::exchange(end.queue_pair, nullptr)) == 0 &&
       ibv_destroy_srq(std::exchange(end.shared, nullptr)) == 0);
  receive_on_new_queue_pair(end, end.is_wrong ? 1 : 2 * depth);
}

const Cases cases{
    {"never_signaled", never_signaled},
    {"overrun", overrun, send_messages<2>},
    {"shared_overrun", overrun, send_messages<2>, {.shares_receives = true}},
    {"small_queue", small_queue},
    {"small_queue_for_shared", small_queue_for_shared, send_messages<1>, {.shares_receives = true}},
    {"too_many_reads", too_many_reads, stand_by, {.max_dest_rd_atomic = 2}},
    {"late_receive", late_receive, send_early},
    {"granted_inline", granted_inline},
    {"granted_slot", granted_slot},
};

}  // namespace
}  // namespace mistakes
