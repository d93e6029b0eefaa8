// The kinds of device, their limits, and several in one process.

#include <net/if.h>

#include <map>

#include "manager.hpp"

namespace verbena::test::ibv {
namespace {

class Devices : public ::testing::Test {
 protected:
  void SetUp() override { REQUIRE_DROP_IN("it names its own devices"); }

  /// Runs a peer function with these devices.
  void expect_to_pass(const std::string& peer, const std::string& devices,
                      const std::string& network = "off") {
    EXPECT_EQ(ChildProcess::peer(peer, {},
                                 {.environment = {"VERBENA_DEVICES=" + devices, "VERBENA_NETWORK=" + network},
                                  .network = host ? &*host : nullptr})
                  .wait(),
              0)
        << devices;
  }

  std::optional<NetworkNamespace> host;
};

/// On a host with the interfaces `left`, 192.0.2.1/24 and 2001:db8::1, and `right`, 10.1.2.3/16.
class DevicesWithInterfaces : public Devices {
 protected:
  void SetUp() override {
    REQUIRE_DROP_IN("it names its own devices");
    if (const auto reason = NetworkNamespace::why_unavailable()) {
      GTEST_SKIP() << *reason;
    }
    host.emplace();
    const Outcome outcome = run_command({"sh", "-ec", R"(ip link add right type veth peer name left
      ip address add 192.0.2.1/24 dev left; ip address add 2001:db8::1/64 dev left nodad
      ip address add 10.1.2.3/16 dev right
      for name in left right; do ip link set $name addrgenmode none up; done)"},
                                        {.network = &*host});
    ASSERT_EQ(outcome.status, 0) << outcome.errors;
  }
};

std::string text_of(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET6, &gid, text.data(), text.size());
}

ibv_ah_attr global_address(ibv_context* context, std::uint8_t index) {
  ibv_ah_attr address{};
  address.port_num = address.is_global = address.grh.hop_limit = 1;
  address.grh.sgid_index = index;
  check(ibv_query_gid(context, 1, index, &address.grh.dgid));
  return address;
}

sockaddr_in ipv4_address(const char* text, std::uint16_t network_port = 0) {
  sockaddr_in address = device_address(network_port);
  ::inet_pton(AF_INET, text, &address.sin_addr);
  return address;
}

rdma_cm_id* start_resolving(Manager& manager, sockaddr_in address) {
  rdma_cm_id* const id = manager.create();
  check(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 10'000));
  return id;
}

std::string device_of(const rdma_cm_id* id) {
  return id->verbs != nullptr ? id->verbs->device->name : "none";
}

VERBENA_PEER(uses_two_devices) {
  Ends ends({.device = "first"}, {.device = "verbena1"});
  ASSERT_NE(ends.a.context->device, ends.b.context->device);
  const Memory& inbox = ends.b.memory(100);
  ends.b.receive(inbox);
  ends.a.post(IBV_WR_SEND, ends.a.memory(100, 1));
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(ends.b.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(inbox.bytes, 1));

  ibv_qp_init_attr mixed{};
  mixed.send_cq = mixed.recv_cq = ends.b.queue.get();
  mixed.qp_type = IBV_QPT_RC;
  EXPECT_TRUE(says(errors_of([&] { EXPECT_EQ(ibv_create_qp(ends.a.domain.get(), &mixed), nullptr); }),
                   "another device"));
}

TEST_F(Devices, TwoInAProcessReachEachOtherAndShareNoObject) {
  expect_to_pass("uses_two_devices", "ib,name=first+ib");
  expect_to_pass("uses_two_devices", "roce,name=first+roce");
}

VERBENA_PEER(compares_guids) {
  std::map<__be64, std::string> gids;
  for (const char* name : {"verbena0", "verbena1", "verbena2", "verbena3"}) {
    const auto context = open_device(name);
    ibv_device_attr attributes{};
    ibv_gid gid{};
    check(ibv_query_device(context.get(), &attributes));
    check(ibv_query_gid(context.get(), 1, 0, &gid));
    EXPECT_EQ(gid.global.interface_id, attributes.node_guid);
    EXPECT_EQ(ibv_get_device_guid(context->device), attributes.node_guid);
    EXPECT_TRUE(gids.emplace(attributes.node_guid, text_of(gid)).second) << name;
  }
}

TEST_F(Devices, EachHasAGuidAndAGidOfItsOwn) { expect_to_pass("compares_guids", "ib+ib+roce+iwarp"); }

/// Expects that `make` succeeds twice, then fails, and succeeds again once an object has gone.
template <typename Make, typename Object>
void expect_room_for_two(const char* what, Make make, int (*destroy)(Object*)) {
  auto first = owned(make(), destroy);
  const auto second = owned(make(), destroy);
  EXPECT_EQ(make(), nullptr) << what;
  EXPECT_EQ(errno, ENOMEM) << what;
  first.reset();
  first = owned(make(), destroy);
}

VERBENA_PEER(uses_up_the_objects) {
  End end({.type = IBV_QPT_UD});
  ibv_pd* const domain = end.domain.get();
  ibv_context* const context = end.context.get();
  ibv_qp_init_attr queue_pair{};
  queue_pair.send_cq = queue_pair.recv_cq = end.queue.get();
  queue_pair.qp_type = IBV_QPT_RC;
  ibv_srq_init_attr shared{.srq_context = nullptr, .attr = {1, 1, 0}};
  ibv_ah_attr address = own_address(context);
  expect_room_for_two("pd", [&] { return ibv_alloc_pd(context); }, ibv_dealloc_pd);
  expect_room_for_two("cq", [&] { return ibv_create_cq(context, 1, nullptr, nullptr, 0); }, ibv_destroy_cq);
  expect_room_for_two("qp", [&] { return ibv_create_qp(domain, &queue_pair); }, ibv_destroy_qp);
  expect_room_for_two("ah", [&] { return ibv_create_ah(domain, &address); }, ibv_destroy_ah);
  expect_room_for_two("srq", [&] { return ibv_create_srq(domain, &shared); }, ibv_destroy_srq);
  expect_room_for_two("mr", [&] { return ibv_reg_mr(domain, &address, 1, 0); }, ibv_dereg_mr);
  expect_room_for_two("mw", [&] { return ibv_alloc_mw(domain, IBV_MW_TYPE_1); }, ibv_dealloc_mw);
  const End on_another({.device = "verbena1"});
}

TEST_F(Devices, TheNumberOfEachKindOfObjectIsLimited) {
  expect_to_pass("uses_up_the_objects",
                 "ib,max_pd=3,max_cq=3,max_qp=3,max_ah=3,max_srq=2,max_mr=2,max_mw=2+ib");
}

VERBENA_PEER(uses_up_groups_and_responder_resources) {
  const std::array ends{End({.type = IBV_QPT_UD}), End({.type = IBV_QPT_UD}), End({.type = IBV_QPT_UD})};
  const auto call = [&](auto* verb, std::size_t end, std::uint8_t group) {
    const ibv_gid gid{.raw = {0xff, 0x12, group}};
    return verb(ends.at(end).queue_pair.get(), &gid, 0xc001);
  };
  check(call(ibv_attach_mcast, 0, 1));
  check(call(ibv_attach_mcast, 1, 1));
  EXPECT_EQ(call(ibv_attach_mcast, 2, 1), ENOMEM) << "max_mcast_qp_attach";
  check(call(ibv_attach_mcast, 0, 2));
  EXPECT_EQ(call(ibv_attach_mcast, 1, 2), ENOMEM) << "max_total_mcast_qp_attach";
  check(call(ibv_detach_mcast, 1, 1));
  EXPECT_EQ(call(ibv_attach_mcast, 0, 3), ENOMEM) << "max_mcast_grp";
  check(call(ibv_detach_mcast, 0, 2));
  check(call(ibv_attach_mcast, 0, 3));
  check(call(ibv_detach_mcast, 0, 3));
  check(call(ibv_detach_mcast, 0, 1));

  const Ends connected;  // Each takes 4.
  const End third;
  EXPECT_THROW(third.to_rtr(third.number()), std::system_error);
  connected.a.move_to(IBV_QPS_RESET);
  third.to_rtr(third.number());
}

TEST_F(Devices, GroupsAndResponderResourcesAreLimited) {
  expect_to_pass("uses_up_groups_and_responder_resources",
                 "ib,max_mcast_grp=2,max_mcast_qp_attach=2,max_total_mcast_qp_attach=3,max_res_rd_atom=8");
}

VERBENA_PEER(posts_what_iwarp_lacks) {
  Call call;
  call.establish();
  ibv_device_attr device{};
  check(ibv_query_device(call.caller->verbs, &device));
  EXPECT_EQ(device.atomic_cap, IBV_ATOMIC_NONE);
  const auto post = [&](ibv_wr_opcode opcode) {
    ibv_send_wr request{};
    ibv_send_wr* refused = nullptr;
    request.opcode = opcode;
    return ibv_post_send(call.caller->qp, &request, &refused);
  };
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM,
                                     IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    EXPECT_TRUE(says(errors_of([&] { EXPECT_EQ(post(opcode), EINVAL); }), "iWARP has no immediate data"));
  }
  EXPECT_EQ(post(IBV_WR_RDMA_WRITE), 0);
  for (const ibv_qp_type type : {IBV_QPT_UD, IBV_QPT_UC}) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = call.caller->send_cq;
    attributes.qp_type = type;
    EXPECT_EQ(ibv_create_qp(call.caller->pd, &attributes), nullptr);
  }
}

TEST_F(Devices, IwarpHasNoImmediateDataAtomicsOrDatagrams) {
  expect_to_pass("posts_what_iwarp_lacks", "iwarp");
}

VERBENA_PEER(searches_for_a_port_and_repeats_a_mistake) {
  Manager manager;
  const std::uint16_t taken = rdma_get_src_port(manager.listen());
  for (int round = 0; round < 100; ++round) {
    rdma_cm_id* const id = manager.create();
    EXPECT_EQ(Manager::bind(id, device_address(taken)), EADDRINUSE);
    manager.destroy(id);
    EXPECT_EQ(ibv_dealloc_pd(nullptr), EINVAL);
  }
  // With this option, it is listening that finds the conflict.
  const std::array sharers{manager.create(), manager.create()};
  for (int on = 1; rdma_cm_id* const id : sharers) {
    check(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on));
    check(Manager::bind(id, device_address(rdma_get_src_port(sharers[0]))));
  }
  EXPECT_NE(rdma_listen(sharers[0], 1), 0);
}

TEST_F(Devices, ASearchForAPortIsQuietAndARepeatedLineIsCounted) {
  const Outcome outcome =
      ChildProcess::peer("searches_for_a_port_and_repeats_a_mistake", {}, {.captures_errors = true}).finish();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.errors,
            "verbena warning: ibv_dealloc_pd: an argument is NULL\n"
            "verbena warning: 99 more times: ibv_dealloc_pd: an argument is NULL\n");
}

VERBENA_PEER(reads_the_gid_table) {
  const End end;
  ibv_port_attr port{};
  check(ibv_query_port(end.context.get(), 1, &port));
  EXPECT_EQ(port.link_layer, IBV_LINK_LAYER_ETHERNET);
  EXPECT_EQ(port.lid, 0);
  std::array<ibv_gid_entry, 8> table{};
  ASSERT_EQ(ibv_query_gid_table(end.context.get(), table.data(), table.size(), 0), 6);
  const std::array gids{"fe80::276:7262:c000:201", "::ffff:192.0.2.1", "2001:db8::1"};
  for (std::size_t index = 0; index < 6; ++index) {
    EXPECT_EQ(text_of(table.at(index).gid), gids.at(index / 2));
    EXPECT_EQ(table.at(index).gid_type, index % 2 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2);
    EXPECT_EQ(table.at(index).ndev_ifindex, ::if_nametoindex("left"));
  }
  EXPECT_EQ(ibv_query_gid_ex(end.context.get(), 1, 6, table.data(), 0), ENODATA);
  EXPECT_EQ(text_of(global_address(end.context.get(), 6).grh.dgid), "::");

  ibv_ah_attr address = global_address(end.context.get(), 6);
  const auto expect_refusal = [&](const char* reason) {
    EXPECT_TRUE(
        says(errors_of([&] { EXPECT_EQ(ibv_create_ah(end.domain.get(), &address), nullptr); }), reason));
  };
  expect_refusal("last GID is number 5");
  address.is_global = 0;
  expect_refusal("needs a routing header");
}

TEST_F(DevicesWithInterfaces, RoceHasTheInterfacesAddressesAndNeedsARoutingHeader) {
  expect_to_pass("reads_the_gid_table", "roce,interface=left");
}

VERBENA_PEER(answers_datagrams_from_each_gid) {
  Ends ends({.type = IBV_QPT_UD}, {.type = IBV_QPT_UD});
  for (std::uint8_t index = 0; index < 6; ++index) {
    ibv_ah_attr address = global_address(ends.a.context.get(), index);
    const auto path = owned(ibv_create_ah(ends.a.domain.get(), &address), ibv_destroy_ah);
    Memory& inbox = ends.b.memory(header_room + 8);
    ends.b.receive(inbox);
    ends.a.send_datagram(ends.a.memory(8, 1), ends.b.number(), datagram_key, path.get());
    ASSERT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
    ibv_wc arrival = ends.b.next();
    // RoCE v2 over IPv4 has that header, in the last 20 bytes.
    EXPECT_EQ(inbox.bytes.at(index == 3 ? 20 : 0), std::byte(index == 3 ? 0x45 : 0x60));
    EXPECT_EQ(arrival.sl & 7, index % 2 == 0 ? 0 : (index == 3 ? 2 : 1));
    ibv_ah_attr back{};
    check(ibv_init_ah_from_wc(ends.b.context.get(), 1, &arrival,
                              reinterpret_cast<ibv_grh*>(inbox.bytes.data()), &back));
    EXPECT_EQ(back.grh.sgid_index, index);
    EXPECT_EQ(text_of(back.grh.dgid), text_of(address.grh.dgid));
  }
}

TEST_F(DevicesWithInterfaces, ADatagramOnRoceHasTheHeaderOfItsGid) {
  expect_to_pass("answers_datagrams_from_each_gid", "roce,interface=left");
}

VERBENA_PEER(connects_on_each_interface) {
  Manager server;
  Manager client;
  rdma_cm_id* const listener = server.create();
  check(Manager::bind(listener, ipv4_address("0.0.0.0")));
  check(rdma_listen(listener, 1));
  for (const auto& [address, device] : {std::pair{"192.0.2.1", "verbena0"}, {"10.1.2.3", "verbena1"}}) {
    rdma_cm_id* const caller = start_resolving(client, ipv4_address(address, rdma_get_src_port(listener)));
    client.await(RDMA_CM_EVENT_ADDR_RESOLVED);
    check(rdma_resolve_route(caller, 10'000));
    client.await(RDMA_CM_EVENT_ROUTE_RESOLVED);
    check(rdma_connect(Manager::give_queue_pair(caller), nullptr));
    rdma_cm_id* const callee = Manager::give_queue_pair(server.await(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    EXPECT_EQ(device_of(caller), device);
    EXPECT_EQ(device_of(callee), device);
    check(rdma_accept(callee, nullptr));
    client.await(RDMA_CM_EVENT_ESTABLISHED);
    server.await(RDMA_CM_EVENT_ESTABLISHED);
    ibv_send_wr write{};
    ibv_send_wr* refused = nullptr;
    write.send_flags = IBV_SEND_SIGNALED;
    check(ibv_post_send(caller->qp, &write, &refused));
    EXPECT_EQ(next_completion(caller->send_cq).status, IBV_WC_SUCCESS);

    rdma_cm_id* const bound = server.create();
    check(Manager::bind(bound, ipv4_address(address)));
    EXPECT_EQ(device_of(bound), device);
  }
}

TEST_F(DevicesWithInterfaces, AnIdGetsTheDeviceOfItsAddress) {
  expect_to_pass("connects_on_each_interface", "roce,interface=left+roce,interface=right");
  expect_to_pass("connects_on_each_interface", "ib+ib,interface=right");
}

VERBENA_PEER(asks_for_an_interface_with_no_device) {
  Manager manager;
  EXPECT_EQ(Manager::bind(manager.create(), ipv4_address("10.1.2.3")), ENODEV);
  EXPECT_TRUE(says(errors_of([&] { start_resolving(manager, ipv4_address("10.1.2.3", 1)); }),
                   "not through a device's interface"));
  EXPECT_EQ(manager.await(RDMA_CM_EVENT_ADDR_ERROR).status, -ENODEV);
}

VERBENA_PEER(lists_no_device) {
  EXPECT_TRUE(says(errors_of([] { EXPECT_EQ(ibv_get_device_list(nullptr), nullptr); }),
                   "'eth9' is no network interface; there are: left, lo, right"));
}

TEST_F(DevicesWithInterfaces, AnInterfaceWithNoDeviceOrADeviceWithNoInterfaceIsAnError) {
  expect_to_pass("asks_for_an_interface_with_no_device", "roce,interface=left");
  expect_to_pass("lists_no_device", "roce,interface=eth9");
}

VERBENA_PEER(connects_two_subnets_by_lid) {
  End first({.device = "verbena0"});
  End second({.device = "verbena1"});
  first.settings.peer_lid = own_address(second.context.get()).dlid;
  second.settings.peer_lid = own_address(first.context.get()).dlid;
  ASSERT_NE(first.settings.peer_lid, second.settings.peer_lid);
  first.connect(second.number());
  second.connect(first.number());
  first.post(IBV_WR_RDMA_WRITE, first.memory(8), second.memory(8));
  EXPECT_EQ(first.next().status, IBV_WC_SUCCESS);
}

TEST_F(DevicesWithInterfaces, ALidLeadsToADeviceOnAnotherInterface) {
  expect_to_pass("connects_two_subnets_by_lid", "ib,interface=left+ib,interface=right");
}

VERBENA_PEER(uses_lids_in_two_subnets) {
  EXPECT_EQ(errors_of([] { const End end({.device = "verbena0"}); }), "");
  EXPECT_TRUE(says(errors_of([] { const End end({.device = "verbena1"}); }),
                   "taken to mean 10.1.2.3, but another host of the /16 on right may have it too"));

  // The peer is 198.51.2.1, whose LID is this port's too.
  End end;
  end.connect(end.number() ^ 0x1000U);
  EXPECT_TRUE(says(errors_of([&] {
                     check(end.try_post({}, {}));
                     EXPECT_EQ(end.next().status, IBV_WC_RETRY_EXC_ERR);
                   }),
                   "the LID 0x4201 was taken to mean 192.0.2.1"));
}

TEST_F(DevicesWithInterfaces, ALidThatCouldMeanAnotherHostGetsALine) {
  expect_to_pass("uses_lids_in_two_subnets", "ib,interface=left+ib,interface=right", "on");
}

}  // namespace
}  // namespace verbena::test::ibv
