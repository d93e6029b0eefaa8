// Events that are never acknowledged, or never come.

#include <rdma/rdma_cma.h>

#include <chrono>
#include <thread>

#include "end.hpp"

namespace mistakes {
namespace {

void await_event(const End& end) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  need(ibv_get_cq_event(end.channel, &queue, &context) == 0);
}

void forgotten_event(End& end) {
  ibv_req_notify_cq(end.queue, 0);
  end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 64));
  await_event(end);
  ibv_ack_cq_events(end.queue, end.is_wrong ? 0 : 1);
  end.wait();
}

// A queue pair that has a shared receive queue gets an event as it fails.
void forgotten_asynchronous_event(End& end) {
  ibv_qp_attr to{};
  to.qp_state = IBV_QPS_ERR;
  ibv_async_event event{};
  need(ibv_modify_qp(end.queue_pair, &to, IBV_QP_STATE) == 0 &&
       ibv_get_async_event(end.context, &event) == 0);
  if (!end.is_wrong) {
    ibv_ack_async_event(&event);
  }
}

void forgotten_manager_event(End& end) {
  rdma_event_channel* const channel = need(rdma_create_event_channel());
  rdma_cm_id* id = nullptr;
  rdma_cm_event* event = nullptr;
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  need(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP) == 0 &&
       rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 60'000) == 0 &&
       rdma_get_cm_event(channel, &event) == 0);
  if (!end.is_wrong) {
    rdma_ack_cm_event(event);
  }
  rdma_destroy_id(id);
  rdma_destroy_event_channel(channel);
}

// The write's completion ends a sleep that the receive's would not.
void sleep_before_polling(End& end) {
  end.receive(end.own_part(64, 64));
  end.let_peer_send();
  ibv_req_notify_cq(end.queue, 0);
  end.wait_around([&] {
    end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 64));
    await_event(end);
  });
  ibv_ack_cq_events(end.queue, 1);
  end.wait();
}

// The wrong twin does not return.
void forgotten_arming(End& end) {
  for (int round = 0; round != 2; ++round) {
    if (round == 0 || !end.is_wrong) {
      ibv_req_notify_cq(end.queue, 0);
    }
    end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 64));
    await_event(end);
    ibv_ack_cq_events(end.queue, 1);
    end.wait();
  }
}

// These two are correct. Their pauses only make it likely that the wait comes first.
void armed_by_another_thread(End& end) {
  const std::jthread other([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    ibv_req_notify_cq(end.queue, 0);
    end.post(IBV_WR_RDMA_WRITE, end.own_part(0, 64));
    end.wait();
  });
  await_event(end);
  ibv_ack_cq_events(end.queue, 1);
}

void armed_for_solicited(End& end) {
  end.receive(end.own_part(64, 64));
  ibv_req_notify_cq(end.queue, 1);
  end.meet();
  await_event(end);
  ibv_ack_cq_events(end.queue, 1);
  end.wait();
}

void solicit(End& end) {
  end.meet();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  end.post(IBV_WR_SEND, end.own_part(0, 64), IBV_SEND_SIGNALED | IBV_SEND_SOLICITED);
  end.wait();
}

const Cases cases{
    {"forgotten_arming", forgotten_arming},
    {"armed_by_another_thread", armed_by_another_thread},
    {"armed_for_solicited", armed_for_solicited, solicit},
    {"forgotten_event", forgotten_event},
    {"forgotten_asynchronous_event", forgotten_asynchronous_event, stand_by, {.shares_receives = true}},
    {"forgotten_manager_event", forgotten_manager_event},
    {"sleep_before_polling", sleep_before_polling, send_messages<1>},
};

}  // namespace
}  // namespace mistakes
