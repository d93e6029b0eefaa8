// The connection manager's connections: which side moves its queue pair and when, and which events an id
// gets.

#include "manager.hpp"

#include <fcntl.h>

#include <csignal>
#include <thread>

namespace verbena::test::ibv {
namespace {

/// The server spins on its channel, and has just looked at its queues, when the client sends and hangs up.
void hang_up_on_spinning_server(Call& call) {
  ibv_recv_wr receive{};
  ibv_recv_wr* refused_receive = nullptr;
  check(ibv_post_recv(call.callee->qp, &receive, &refused_receive));
  call.establish();
  ASSERT_EQ(::fcntl(call.server.channel->fd, F_SETFL, O_NONBLOCK), 0);
  for (int look = 0; look < 2; ++look) {
    rdma_cm_event* event = nullptr;
    ASSERT_EQ(rdma_get_cm_event(call.server.channel, &event), -1);
  }
  ibv_send_wr send{};
  send.opcode = IBV_WR_SEND;
  send.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused_send = nullptr;
  check(ibv_post_send(call.caller->qp, &send, &refused_send));
  ASSERT_EQ(next_completion(call.caller->send_cq).status, IBV_WC_SUCCESS);
  check(rdma_disconnect(call.caller));
}

TEST(Managed, AProgramThatSpinsGetsToPollItsLastCompletionsBeforeTheDisconnect) {
  REQUIRE_DROP_IN("on the kernel's devices it is the peer's slowness that gives it the time");
  // The event takes 0.1 s at most, so a round that has been held up for longer shows nothing.
  ASSERT_TRUE(eventually([] {
    Call call;
    const Deadline start = Clock::now();
    hang_up_on_spinning_server(call);
    rdma_cm_event* event = nullptr;
    const bool is_seen =
        is_readable(call.server.channel->fd, 20ms) || rdma_get_cm_event(call.server.channel, &event) == 0;
    if (event != nullptr) {
      rdma_ack_cm_event(event);
    } else {
      call.server.await(RDMA_CM_EVENT_DISCONNECTED);
    }
    const bool counts = !is_seen || Clock::now() - start < 100ms;
    EXPECT_FALSE(counts && is_seen);
    return counts;
  }));
}

TEST(Managed, AProgramThatStopsSpinningIsWokenForTheDisconnectAndFindsIt) {
  Call call;
  hang_up_on_spinning_server(call);
  call.server.await(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(UnansweredDisconnect, WaitsForFarLongerThanAFewSeconds) {
  Call call;
  call.establish();
  check(rdma_disconnect(call.caller));
  call.server.await(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_FALSE(is_readable(call.client.channel->fd, 6s));
  check(rdma_disconnect(call.callee));
  EXPECT_EQ(call.client.await(RDMA_CM_EVENT_DISCONNECTED).status, 0);
}

TEST(Managed, PrivateDataArrivesPaddedAndAPeersDisconnectLeavesTheQueuePairAlone) {
  Manager server;
  Manager client;
  rdma_cm_id* const caller = client.resolve(rdma_get_src_port(server.listen()));
  const std::string too_long(57, 'x');
  rdma_conn_param parameters = saying(too_long);
  EXPECT_EQ(rdma_connect(caller, &parameters), -1);
  EXPECT_EQ(errno, EINVAL);

  rdma_cm_id* const second = client.resolve(rdma_get_dst_port(caller));
  parameters = saying("hello");
  check(rdma_connect(second, &parameters));
  const Seen request = server.await(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(request.data, padded("hello", 56));
  EXPECT_EQ(std::pair(request.parameters.responder_resources, request.parameters.initiator_depth),
            (std::pair<std::uint8_t, std::uint8_t>(3, 2)));
  EXPECT_EQ(rdma_get_dst_port(request.id), rdma_get_src_port(second));
  parameters = saying("welcome");
  parameters.initiator_depth = 2;
  check(rdma_accept(Manager::give_queue_pair(request.id), &parameters));
  EXPECT_EQ(client.await(RDMA_CM_EVENT_ESTABLISHED).data, padded("welcome", 196));
  server.await(RDMA_CM_EVENT_ESTABLISHED);

  check(rdma_disconnect(second));
  EXPECT_EQ(state_of(second), IBV_QPS_ERR);
  server.await(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(state_of(request.id), IBV_QPS_RTS);
  check(rdma_disconnect(request.id));
  EXPECT_EQ(state_of(request.id), IBV_QPS_ERR);
  client.await(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(Managed, ARejectionAndAMissingListenerHaveTheirStatuses) {
  Manager server;
  Manager client;
  rdma_conn_param parameters = saying("");
  check(rdma_connect(client.resolve(rdma_get_src_port(server.listen())), &parameters));
  check(rdma_reject(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id, "no", 2));
  const Seen rejection = client.await(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(std::pair(rejection.status, rejection.data), std::pair(28, padded("no", 148)));
  check(rdma_connect(client.resolve(htons(7)), &parameters));
  EXPECT_EQ(client.await(RDMA_CM_EVENT_REJECTED).status, 8);
}

// So no data can come for a client that has not taken that event, which programs such as libvalkey rely on.
TEST(Managed, AClientsQueuePairIsReadiedOnlyAsItTakesTheEventAndTheServerWaitsForThat) {
  Call call;
  check(rdma_accept(call.callee, nullptr));
  EXPECT_EQ(state_of(call.callee), IBV_QPS_RTS);
  ASSERT_TRUE(is_readable(call.client.channel->fd, patience));
  EXPECT_TRUE(call.server.stays_quiet());
  EXPECT_EQ(state_of(call.caller), IBV_QPS_INIT);
  call.client.await(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(state_of(call.caller), IBV_QPS_RTS);
  call.server.await(RDMA_CM_EVENT_ESTABLISHED);
}

TEST(Managed, TheReplySettlesTheDepthsAndTheRequestTheRetries) {
  Call call({nullptr, 0, 4, 4, 0, 5, 6, 0, 0});
  call.establish({nullptr, 0, 2, 1, 0, 0, 3, 0, 0});
  const ibv_qp_attr client = attributes_of(call.caller->qp);
  const ibv_qp_attr server = attributes_of(call.callee->qp);
  EXPECT_EQ(std::tuple(client.max_rd_atomic, client.max_dest_rd_atomic, client.retry_cnt, client.rnr_retry),
            std::tuple(2, 1, 5, 3));
  EXPECT_EQ(std::tuple(server.max_rd_atomic, server.max_dest_rd_atomic, server.retry_cnt, server.rnr_retry),
            std::tuple(1, 2, 5, 6));
  EXPECT_EQ(std::pair(client.sq_psn, client.dest_qp_num), std::pair(server.rq_psn, call.callee->qp->qp_num));
}

TEST(Managed, AProgramMayMoveAQueuePairOfItsOwnByTheAddressesThatItLearns) {
  Manager server;
  Manager client;
  End own;
  rdma_cm_id* const caller = client.resolve_alone(rdma_get_src_port(server.listen()));
  rdma_conn_param parameters = saying("");
  parameters.qp_num = own.number();
  check(rdma_connect(caller, &parameters));
  rdma_cm_id* const callee = Manager::give_queue_pair(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  check(rdma_accept(callee, nullptr));
  EXPECT_EQ(client.await(RDMA_CM_EVENT_CONNECT_RESPONSE).parameters.qp_num, callee->qp->qp_num);
  for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    int mask = 0;
    check(rdma_init_qp_attr(caller, &attributes, &mask));
    check(ibv_modify_qp(own.queue_pair.get(), &attributes, mask));
  }
  ASSERT_EQ(own.try_post({}, {}), 0);
  EXPECT_EQ(own.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(server.stays_quiet());
  check(rdma_notify(callee, IBV_EVENT_COMM_EST));
  server.await(RDMA_CM_EVENT_ESTABLISHED);
  check(rdma_establish(caller));
  EXPECT_TRUE(server.stays_quiet());
}

TEST(Managed, ARequestHasNoEventsAndCannotBeAcceptedOnceItsClientHasGone) {
  Call call;
  call.client.destroy(call.caller);
  EXPECT_TRUE(call.server.stays_quiet());
  EXPECT_TRUE(eventually([&] {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_RTR;
    int mask = 0;
    return rdma_init_qp_attr(call.callee, &attributes, &mask) != 0;
  }));
  EXPECT_EQ(rdma_accept(call.callee, nullptr), -1);
  EXPECT_EQ(errno, EINVAL);
}

TEST(Managed, AServerIsRejectedIfItsClientLeavesBeforeItIsReady) {
  Call call;
  check(rdma_accept(call.callee, nullptr));
  ASSERT_TRUE(is_readable(call.client.channel->fd, patience));
  call.client.destroy(call.caller);
  EXPECT_EQ(call.server.await(RDMA_CM_EVENT_REJECTED).status, 28);
  EXPECT_EQ(state_of(call.callee), IBV_QPS_ERR);
}

TEST(Managed, AnUnansweredRequestMayBeDisconnectedAndItsEndRejectsTheClient) {
  Call call;
  EXPECT_EQ(rdma_disconnect(call.callee), 0);
  EXPECT_EQ(state_of(call.callee), IBV_QPS_ERR);
  EXPECT_TRUE(call.client.stays_quiet());
  call.server.destroy(call.callee);
  EXPECT_EQ(call.client.await(RDMA_CM_EVENT_REJECTED).status, 28);
  EXPECT_EQ(state_of(call.caller), IBV_QPS_ERR);
}

TEST(Managed, AConnectionOutlivesItsQueuePairAndEndsWithItsId) {
  Call call;
  call.establish();
  rdma_destroy_qp(call.caller);
  EXPECT_TRUE(call.server.stays_quiet());
  call.client.destroy(call.caller);
  call.server.await(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(Managed, WhoDisconnectsHearsOfItOnceThePeerHasTooAndBothThenLeaveTimeWait) {
  Call call;
  call.establish();
  check(rdma_disconnect(call.callee));
  call.client.await(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_TRUE(call.server.stays_quiet());
  check(rdma_disconnect(call.caller));
  call.server.await(RDMA_CM_EVENT_DISCONNECTED);
  call.server.await(RDMA_CM_EVENT_TIMEWAIT_EXIT);
  call.client.await(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST(Managed, ADisconnectJustAfterTheAcceptIsNotLost) {
  REQUIRE_DROP_IN("the kernel forgets one that comes before the client's ready-to-use");
  Call call;
  check(rdma_accept(call.callee, nullptr));
  check(rdma_disconnect(call.callee));
  call.client.await(RDMA_CM_EVENT_ESTABLISHED);
  call.client.await(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(Managed, AnIdMayHaveOneQueueInBothPlaces) {
  REQUIRE_DROP_IN("the librdmacm of rdma-core 44 leaves one of the two pointers set");
  Manager manager;
  rdma_cm_id* const id = manager.resolve_alone(htons(7));
  id->send_cq_channel = id->recv_cq_channel = ibv_create_comp_channel(id->verbs);
  id->send_cq = id->recv_cq = ibv_create_cq(id->verbs, 8, id, id->recv_cq_channel, 0);
  rdma_destroy_qp(Manager::give_queue_pair(id));
  EXPECT_EQ(std::pair(id->send_cq, id->recv_cq), (std::pair<ibv_cq*, ibv_cq*>()));
}

TEST(Managed, ARequestHasTheContextThatItsListenerHasWhenItIsTaken) {
  Manager server;
  Manager client;
  rdma_cm_id* const listener = server.listen();
  rdma_conn_param parameters = saying("");
  check(rdma_connect(client.resolve(rdma_get_src_port(listener)), &parameters));
  ASSERT_TRUE(is_readable(server.channel->fd, patience));
  listener->context = &server;
  EXPECT_EQ(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id->context, &server);
}

TEST(Managed, ManyConnectionsTakeNoDescriptorsEach) {
  Manager server;
  Manager client;
  const std::uint16_t port = rdma_get_src_port(server.listen(1024));
  const std::size_t before = descriptor_count();
  constexpr std::size_t count = 100;
  rdma_conn_param parameters = saying("");
  for (std::size_t index = 0; index < count; ++index) {
    parameters.qp_num = static_cast<std::uint32_t>(1000 + index);
    check(rdma_connect(client.resolve_alone(port), &parameters));
    server.await(RDMA_CM_EVENT_CONNECT_REQUEST);
  }
  EXPECT_LT(descriptor_count(), before + (count / 10));
}

TEST(Managed, AWaitingEventMovesWithItsIdAndTheChannelHonoursNonblock) {
  Manager second;
  Manager first;
  check(::fcntl(first.channel->fd, F_SETFL, O_NONBLOCK));
  rdma_cm_id* const id = first.create();
  sockaddr_in address = device_address(htons(7));
  check(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 10'000));
  ASSERT_TRUE(is_readable(first.channel->fd, patience));
  check(rdma_migrate_id(id, second.channel));
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(rdma_get_cm_event(first.channel, &event), -1);
  EXPECT_EQ(errno, EAGAIN);
  EXPECT_EQ(second.await(RDMA_CM_EVENT_ADDR_RESOLVED).id, id);
}

TEST(Managed, AChangeOfUserInAnotherThreadDoesNotEndAWait) {
  struct sigaction interrupting{};
  interrupting.sa_handler = [](int /*number*/) {};
  struct sigaction before{};
  check(::sigaction(SIGUSR2, &interrupting, &before));
  Manager manager;
  rdma_cm_id* const id = manager.create();
  std::atomic<int> outcome = 1;
  {
    const std::jthread waiter([&] {
      rdma_cm_event* event = nullptr;
      outcome = rdma_get_cm_event(manager.channel, &event) == 0 ? rdma_ack_cm_event(event) : -1;
    });
    EXPECT_FALSE(eventually([&] { return ::setegid(::getegid()) != 0 || outcome != 1; }, a_moment));
    sockaddr_in address = device_address(htons(7));
    check(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 10'000));
  }
  EXPECT_EQ(outcome, 0);
  check(::sigaction(SIGUSR2, &before, nullptr));
}

VERBENA_PEER(dials_and_waits) {
  Manager client;
  rdma_conn_param parameters = saying("");
  check(rdma_connect(client.resolve(static_cast<std::uint16_t>(std::stoul(arguments.at(0)))), &parameters));
  client.await(RDMA_CM_EVENT_ESTABLISHED);
  tell_parent("connected");
  hear_parent();
}

TEST(Managed, AKilledPeerGivesDisconnected) {
  Manager server;
  ChildProcess peer =
      ChildProcess::peer("dials_and_waits", {std::to_string(rdma_get_src_port(server.listen()))});
  check(rdma_accept(Manager::give_queue_pair(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id), nullptr));
  server.await(RDMA_CM_EVENT_ESTABLISHED);
  peer.read_line();
  peer.kill();
  server.await(RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace
}  // namespace verbena::test::ibv
