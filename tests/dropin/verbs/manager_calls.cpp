// What librdmacm's manual pages and its source say of each call's arguments and results.

#include <infiniband/sa.h>
#include <netdb.h>
#include <rdma/rdma_verbs.h>

#include "manager.hpp"

namespace verbena::test::ibv {
namespace {

int errno_after(int result) { return result == 0 ? 0 : errno; }

rdma_cm_id* resolve_address(Manager& manager, sockaddr_in address) {
  rdma_cm_id* const id = manager.create();
  check(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 10'000));
  manager.await(RDMA_CM_EVENT_ADDR_RESOLVED);
  return id;
}

TEST(ManagerCalls, AnAddressOfNoFamilyOrOfTheOtherIsInvalid) {
  Manager manager;
  sockaddr_in6 nothing{};
  sockaddr_in own = device_address(htons(7));
  auto* const other = reinterpret_cast<sockaddr*>(&nothing);
  EXPECT_EQ(errno_after(rdma_bind_addr(manager.create(), other)), EINVAL);
  EXPECT_EQ(errno_after(rdma_resolve_addr(manager.create(), nullptr, other, 1000)), EINVAL);
  EXPECT_EQ(errno_after(rdma_resolve_addr(manager.create(), other, reinterpret_cast<sockaddr*>(&own), 1000)),
            EINVAL);
  rdma_cm_id* const bound = manager.create();
  check(Manager::bind(bound, device_address()));
  nothing.sin6_family = AF_INET6;
  nothing.sin6_addr = in6addr_loopback;
  EXPECT_EQ(errno_after(rdma_resolve_addr(bound, nullptr, other, 1000)), EINVAL);
}

TEST(ManagerCalls, ThePathComesWithTheRouteWhichNeedsATimeout) {
  Manager manager;
  rdma_cm_id* const id = resolve_address(manager, device_address(htons(7)));
  EXPECT_EQ(id->route.num_paths, 0);
  EXPECT_EQ(errno_after(rdma_resolve_route(id, 0)), EINVAL);
  check(rdma_resolve_route(id, 10'000));
  manager.await(RDMA_CM_EVENT_ROUTE_RESOLVED);
  ASSERT_EQ(id->route.num_paths, 1);
  EXPECT_EQ(id->route.path_rec->pkey, 0xffff);
}

TEST(ManagerCalls, APathOfTheProgramsOwnResolvesTheRoute) {
  REQUIRE_DROP_IN("its path is not one of a real fabric");
  Manager server;
  Manager client;
  rdma_cm_id* const id = resolve_address(client, device_address(rdma_get_src_port(server.listen())));
  ibv_path_data path{};
  EXPECT_EQ(errno_after(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof path)),
            EINVAL);
  path.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
  check(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof path));
  client.await(RDMA_CM_EVENT_ROUTE_RESOLVED);
  check(rdma_connect(Manager::give_queue_pair(id), nullptr));
  server.await(RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST(ManagerCalls, ParametersAreNeededWithoutAQueuePairAndDepthsMatterOnlyToConnections) {
  Manager server;
  Manager client;
  EXPECT_EQ(errno_after(rdma_connect(client.resolve_alone(htons(7)), nullptr)), EINVAL);
  rdma_cm_id* const id = client.resolve(rdma_get_src_port(server.listen(1, RDMA_PS_UDP)), RDMA_PS_UDP);
  std::uint8_t timeout = 14;
  EXPECT_EQ(errno_after(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1)),
            EINVAL);
  rdma_conn_param parameters = saying("");
  parameters.initiator_depth = parameters.responder_resources = 254;
  check(rdma_connect(id, &parameters));
  server.await(RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST(ManagerCalls, AWorkQueueOfSizeZeroGetsNoCompletionQueue) {
  REQUIRE_DROP_IN("a driver need not survive a null queue");
  Manager manager;
  rdma_cm_id* const id = manager.resolve_alone(htons(7));
  ibv_qp_init_attr attributes{};
  attributes.cap = {4, 0, 1, 1, 0};
  attributes.qp_type = IBV_QPT_RC;
  EXPECT_EQ(errno_after(rdma_create_qp(id, nullptr, &attributes)), EINVAL);
  EXPECT_EQ(id->send_cq, nullptr);
}

TEST(ManagerCalls, ASharedQueueNeedsATypeAndLeavesTheIdsDomainAlone) {
  Manager manager;
  rdma_cm_id* const id = manager.resolve_alone(htons(7));
  ibv_srq_init_attr_ex extended{};
  extended.attr = {4, 1, 0};
  EXPECT_EQ(errno_after(rdma_create_srq_ex(id, &extended)), EINVAL);
  const auto domain = owned(ibv_alloc_pd(id->verbs), ibv_dealloc_pd);
  ibv_srq_init_attr attributes{nullptr, extended.attr};
  check(rdma_create_srq(id, domain.get(), &attributes));
  EXPECT_EQ(id->srq->pd, domain.get());
  EXPECT_NE(id->pd, domain.get());
  rdma_destroy_srq(id);
}

TEST(ManagerCalls, AVendorsOptionsReachThePeerWhichMayRejectThem) {
  Manager server;
  Manager client;
  rdma_cm_id* const caller = client.resolve_alone(rdma_get_src_port(server.listen()));
  ibv_ece options{.vendor_id = 0, .options = 77, .comp_mask = 0};
  EXPECT_EQ(errno_after(rdma_set_local_ece(caller, &options)), EINVAL);
  options.vendor_id = 0x123;
  check(rdma_set_local_ece(caller, &options));
  rdma_conn_param parameters = saying("");
  parameters.qp_num = 0x4321;
  check(rdma_connect(caller, &parameters));
  rdma_cm_id* const callee = server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id;
  check(rdma_get_remote_ece(callee, &(options = {})));
  EXPECT_EQ(std::pair(options.vendor_id, options.options), std::pair(0x123U, 77U));
  EXPECT_EQ(errno_after(rdma_get_remote_ece(Manager::give_queue_pair(callee), &options)), EINVAL);
  check(rdma_reject_ece(callee, nullptr, 0));
  EXPECT_EQ(client.await(RDMA_CM_EVENT_REJECTED).status, 35);
}

TEST(ManagerCalls, AListenerOnAnotherAddressOfThePortRejectsAsAProgramDoes) {
  REQUIRE_DROP_IN("the guest's device has one address");
  Manager manager;
  sockaddr_in address = device_address(rdma_get_src_port(manager.listen()));
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
  rdma_cm_id* const id = resolve_address(manager, address);
  check(rdma_resolve_route(id, 10'000));
  manager.await(RDMA_CM_EVENT_ROUTE_RESOLVED);
  check(rdma_connect(Manager::give_queue_pair(id), nullptr));
  EXPECT_EQ(manager.await(RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST(ManagerCalls, AJoinAttachesTheQueuePairAsItsEventIsTakenAndLeavingBeforeThatCancelsIt) {
  REQUIRE_DROP_IN("the guest's interface has no route for multicast");
  Manager manager;
  rdma_cm_id* const id = manager.create(RDMA_PS_UDP);
  check(Manager::bind(id, device_address()));
  sockaddr_in address = device_address();
  address.sin_addr.s_addr = htonl(0xef010203);
  auto* const group = reinterpret_cast<sockaddr*>(&address);
  rdma_cm_join_mc_attr_ex unknown{.comp_mask = RDMA_CM_JOIN_MC_ATTR_RESERVED, .join_flags = 0, .addr = group};
  EXPECT_EQ(errno_after(rdma_join_multicast_ex(id, &unknown, nullptr)), ENOTSUP);
  check(rdma_join_multicast(id, group, nullptr));
  check(rdma_leave_multicast(id, group));
  EXPECT_TRUE(manager.stays_quiet());

  check(rdma_join_multicast(id, group, nullptr));
  Manager::give_queue_pair(id);
  manager.await(RDMA_CM_EVENT_MULTICAST_JOIN);
  ASSERT_EQ(ibv_destroy_qp(id->qp), EBUSY);
  check(rdma_leave_multicast(id, group));
  check(ibv_destroy_qp(std::exchange(id->qp, nullptr)));
  rdma_destroy_qp(id);  // For its completion queues.
}

TEST(ManagerCalls, HintsMustAgreeAndAPassiveAddressHasNoDestination) {
  sockaddr_in destination = device_address();
  rdma_addrinfo hints{};
  hints.ai_flags = RAI_PASSIVE;
  hints.ai_qp_type = IBV_QPT_UD;
  hints.ai_port_space = RDMA_PS_TCP;
  hints.ai_dst_addr = reinterpret_cast<sockaddr*>(&destination);
  hints.ai_dst_len = sizeof destination;
  rdma_addrinfo* found = nullptr;
  EXPECT_EQ(rdma_getaddrinfo("127.0.0.1", "7", &hints, &found), EAI_SOCKTYPE);
  hints.ai_port_space = RDMA_PS_UDP;
  ASSERT_EQ(rdma_getaddrinfo("127.0.0.1", "7", &hints, &found), 0);
  EXPECT_EQ(found->ai_dst_len, 0);
  rdma_freeaddrinfo(found);
}

}  // namespace
}  // namespace verbena::test::ibv
