// What the faults do to the connection manager.

#include <set>

#include "../verbs/manager.hpp"
#include "injecting.hpp"

namespace verbena::test::ibv {
namespace {

void send_nothing(const rdma_cm_id* id) {
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(id->qp, &request, &refused));
}

void await_nothing(const rdma_cm_id* id) {
  ibv_recv_wr request{};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(id->qp, &request, &refused));
}

/// Cuts off the ids that connect to `listener`, but not those that it accepts.
std::string partition_from(rdma_cm_id* listener) {
  return "partition,peer=127.0.0.1:" + std::to_string(ntohs(rdma_get_src_port(listener)));
}

// As in the kernel, the queue pair stays as it is until the program disconnects too.
TEST(Disconnected, BothEndsAreToldAndPendingWorkIsFlushed) {
  in_own_process([] {
    Call call;
    call.establish();
    await_nothing(call.callee);
    inject("disconnect");
    call.client.await(RDMA_CM_EVENT_DISCONNECTED);
    call.server.await(RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(state_of(call.callee), IBV_QPS_RTS);
    EXPECT_EQ(rdma_disconnect(call.callee), 0);
    EXPECT_EQ(next_completion(call.callee->recv_cq).status, IBV_WC_WR_FLUSH_ERR);

    Call again;
    again.establish();
    EXPECT_TRUE(again.client.stays_quiet());
  });
}

TEST(Disconnected, TheRequestThatSetsItOffNeverArrives) {
  in_own_process([] {
    Call call;
    call.establish();
    await_nothing(call.callee);
    await_nothing(call.callee);
    inject("disconnect,nth=2");
    send_nothing(call.caller);
    send_nothing(call.caller);
    call.client.await(RDMA_CM_EVENT_DISCONNECTED);
    call.server.await(RDMA_CM_EVENT_DISCONNECTED);
    check(rdma_disconnect(call.caller));
    check(rdma_disconnect(call.callee));
    EXPECT_EQ(next_completion(call.caller->send_cq).status, IBV_WC_SUCCESS);
    EXPECT_NE(next_completion(call.caller->send_cq).status, IBV_WC_SUCCESS);
    EXPECT_EQ(next_completion(call.callee->recv_cq).status, IBV_WC_SUCCESS);
    EXPECT_EQ(next_completion(call.callee->recv_cq).status, IBV_WC_WR_FLUSH_ERR);
  });
}

// The kernel leaves the queue pair in RTS, and a peer that has disconnected answers nothing.
TEST(Disconnected, ARequestUsesUpItsRetriesUnlessTheProgramDisconnects) {
  in_own_process([] {
    Call call;
    call.establish();
    await_nothing(call.callee);
    inject("disconnect,nth=1");
    send_nothing(call.caller);
    call.client.await(RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(next_completion(call.caller->send_cq).status, IBV_WC_RETRY_EXC_ERR);
  });
}

TEST(CutManager, ARequestGetsThroughOnceThePartitionEnds) {
  in_own_process([] {
    Manager server;
    Manager client;
    rdma_cm_id* const listener = server.listen();
    rdma_cm_id* const caller = client.resolve(rdma_get_src_port(listener));
    inject("partition");
    rdma_conn_param parameters = saying("");
    check(rdma_connect(caller, &parameters));
    EXPECT_TRUE(server.stays_quiet());
    inject("clear");
    rdma_cm_id* const callee = Manager::give_queue_pair(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    inject("partition");
    check(rdma_accept(callee, &parameters));
    EXPECT_TRUE(client.stays_quiet());
    inject("clear");
    client.await(RDMA_CM_EVENT_ESTABLISHED);
    server.await(RDMA_CM_EVENT_ESTABLISHED);
  });
}

TEST(CutManager, OnlyTheConnectionWithTheNamedPortIsCut) {
  in_own_process([] {
    Call cut;
    Call spared;
    cut.establish();
    spared.establish();
    inject(partition_from(cut.listener));
    for (const Call* const call : {&cut, &spared}) {
      await_nothing(call->callee);
      send_nothing(call->caller);
    }
    EXPECT_EQ(next_completion(spared.caller->send_cq).status, IBV_WC_SUCCESS);
    EXPECT_EQ(next_completion(cut.caller->send_cq).status, IBV_WC_RETRY_EXC_ERR);
    check(rdma_disconnect(cut.caller));
    EXPECT_TRUE(cut.server.stays_quiet());
    inject("clear");
    cut.server.await(RDMA_CM_EVENT_DISCONNECTED);
  });
}

// The kernel sends each message 16 times, 4.3 s apart.
TEST(CutManager, AConnectAndADisconnectTimeOut) {
  const auto connect = [] {
    Manager server;
    Manager client;
    rdma_cm_id* const caller = client.resolve(rdma_get_src_port(server.listen()));
    Call call;
    call.establish();
    inject("partition");
    rdma_conn_param parameters = saying("");
    check(rdma_connect(caller, &parameters));
    check(rdma_disconnect(call.caller));
    EXPECT_FALSE(is_readable(client.channel->fd, 55s));
    EXPECT_EQ(call.client.await(RDMA_CM_EVENT_DISCONNECTED).status, -ETIMEDOUT);
    EXPECT_TRUE(call.server.stays_quiet());
    EXPECT_EQ(client.await(RDMA_CM_EVENT_UNREACHABLE).status, -ETIMEDOUT);
    EXPECT_TRUE(server.stays_quiet());
  };
  in_own_process(connect, 60s + 2 * patience);
}

TEST(ChangedAddress, EveryBoundIdIsToldAndGoesOnWorking) {
  in_own_process([] {
    Call call;
    call.establish();
    Manager unbound;
    unbound.create();
    inject("address-change");
    call.client.await(RDMA_CM_EVENT_ADDR_CHANGE);
    const std::set told{call.server.await(RDMA_CM_EVENT_ADDR_CHANGE).id,
                        call.server.await(RDMA_CM_EVENT_ADDR_CHANGE).id};
    EXPECT_EQ(told, (std::set{call.listener, call.callee}));
    EXPECT_TRUE(unbound.stays_quiet());
    await_nothing(call.callee);
    send_nothing(call.caller);
    EXPECT_EQ(next_completion(call.callee->recv_cq).status, IBV_WC_SUCCESS);
  });
}

}  // namespace
}  // namespace verbena::test::ibv
