// The faults of a whole device. The kernel judges the suite Unplugged in the guest, where Soft-RoCE really
// loses its link, and is really deleted.

#include <fstream>
#include <set>
#include <utility>

#include "../verbs/manager.hpp"
#include "injecting.hpp"

namespace verbena::test::ibv {
namespace {

std::string port_file(const std::string& name, const std::string& device = device_name()) {
  std::string line;
  std::getline(std::ifstream("/sys/class/infiniband/" + device + "/ports/1/" + name), line);
  return line;
}

ibv_port_attr port_of(const End& end) {
  ibv_port_attr port{};
  check(ibv_query_port(end.context.get(), 1, &port));
  return port;
}

bool is_listed(const std::string& name) {
  int count = 0;
  ibv_device** const devices = ibv_get_device_list(&count);
  const bool is_there = std::any_of(devices, devices + count,
                                    [&](ibv_device* device) { return ibv_get_device_name(device) == name; });
  ibv_free_device_list(devices);
  return is_there;
}

/// Soft-RoCE also tells of its GIDs, and of a lost link more than once.
bool hears(const End& end, ibv_event_type wanted) {
  ibv_event_type type = end.next_event();
  while (!is_drop_in() && type != wanted) {
    type = end.next_event();
  }
  return type == wanted;
}

ibv_wc_status write_between(End& from, End& to) {
  from.post(IBV_WR_RDMA_WRITE, from.memory(8), to.memory(8));
  return from.next().status;
}

/// Destroys all that `end` has, in the usual order.
void expect_teardown(End& end) {
  EXPECT_EQ(ibv_destroy_qp(end.queue_pair.release()), 0);
  for (Memory& memory : end.memories) {
    EXPECT_EQ(ibv_dereg_mr(memory.region.release()), 0);
  }
  EXPECT_EQ(ibv_destroy_ah(end.own_path.release()), 0);
  EXPECT_EQ(end.shared ? ibv_destroy_srq(end.shared.release()) : 0, 0);
  EXPECT_EQ(ibv_destroy_cq(end.queue.release()), 0);
  EXPECT_EQ(ibv_destroy_comp_channel(end.channel.release()), 0);
  EXPECT_EQ(ibv_dealloc_pd(end.domain.release()), 0);
  EXPECT_EQ(ibv_close_device(end.context.release()), 0);
}

/// In the guest, each test makes the device anew, on an interface of its own.
class Unplugged : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!is_drop_in()) {
      ASSERT_TRUE(in_guest()) << "this test deletes the device";
      administer(
          "ip link add spare up type dummy && ip address add $VERBENA_TEST_ADDRESS/24 dev spare && "
          "rdma link add $VERBENA_TEST_DEVICE type rxe netdev spare");
      ASSERT_TRUE(
          eventually([] { return port_file("gids/1").starts_with("0000:0000:0000:0000:0000:ffff"); }));
    }
  }
  void TearDown() override {
    if (!is_drop_in() && in_guest()) {
      administer("ip link delete spare");
      EXPECT_TRUE(eventually([] { return port_file("state").empty(); }));
    }
  }

  static void administer(const std::string& line) { EXPECT_TRUE(succeeded(run_command({"sh", "-c", line}))); }
  static void set_link(bool is_up) {
    is_drop_in() ? inject(is_up ? "clear" : "port-down")
                 : administer(is_up ? "ip link set spare carrier on" : "ip link set spare carrier off");
  }
  /// Soft-RoCE cannot take a device away from a program. So the kernel waits until all its files are closed,
  /// and only then tells the connection manager. librdmacm would keep its own open for as long as an id
  /// lives.
  static void let_go_of(ibv_context& context) {
    if (!is_drop_in()) {
      ::close(std::exchange(context.cmd_fd, -1));
      ::close(std::exchange(context.async_fd, -1));
    }
  }
  static ChildProcess begin_removal() {
    return ChildProcess::command(is_drop_in() ? verbena_with({"inject", std::to_string(::getpid()), "remove"})
                                              : Words{"rdma", "link", "delete", device_name()});
  }
};

TEST_F(Unplugged, APortGoesDownAndComesBack) {
  in_own_process([] {
    Ends ends;
    ASSERT_EQ(write_between(ends.a, ends.b), IBV_WC_SUCCESS);
    set_link(false);
    EXPECT_TRUE(hears(ends.a, IBV_EVENT_PORT_ERR));
    EXPECT_TRUE(hears(ends.b, IBV_EVENT_PORT_ERR));
    EXPECT_EQ(port_of(ends.a).state, IBV_PORT_DOWN);
    EXPECT_EQ(port_file("state"), "1: DOWN");
    EXPECT_EQ(port_file("phys_state"), "2: Polling");
    EXPECT_EQ(ends.a.state(), IBV_QPS_RTS);
    EXPECT_TRUE(is_listed(device_name()));

    set_link(true);
    EXPECT_TRUE(hears(ends.a, IBV_EVENT_PORT_ACTIVE));
    EXPECT_EQ(port_of(ends.a).state, IBV_PORT_ACTIVE);
    EXPECT_EQ(port_file("state"), "4: ACTIVE");
    EXPECT_EQ(port_file("phys_state"), "5: LinkUp");
    EXPECT_EQ(write_between(ends.a, ends.b), IBV_WC_SUCCESS);
  });
}

TEST_F(Unplugged, APortThatIsDownEndsNoConnection) {
  in_own_process([] {
    Call call;
    call.establish();
    set_link(false);
    EXPECT_TRUE(call.client.stays_quiet());
    EXPECT_TRUE(call.server.stays_quiet());
    EXPECT_EQ(state_of(call.caller), IBV_QPS_RTS);
    set_link(true);
    check(rdma_disconnect(call.caller));
    call.server.await(RDMA_CM_EVENT_DISCONNECTED);
  });
}

TEST_F(Unplugged, ARemovalReachesEveryBoundIdAndAllCanBeDestroyed) {
  in_own_process([] {
    End end({.shares_receives = true});
    end.receive(end.memory(8));
    Manager owner;
    rdma_cm_id* const listener = owner.listen();
    rdma_cm_id* const resolved = owner.resolve_alone(rdma_get_src_port(listener));
    Manager bystander;
    rdma_cm_id* const anywhere = bystander.create();
    check(Manager::bind(anywhere, {.sin_family = AF_INET, .sin_port = 0, .sin_addr = {}, .sin_zero = {}}));
    check(rdma_listen(anywhere, 1));

    ChildProcess removal = begin_removal();
    EXPECT_TRUE(eventually([] { return !is_listed(device_name()); }));
    expect_teardown(end);
    let_go_of(*listener->verbs);
    const std::set told{owner.await(RDMA_CM_EVENT_DEVICE_REMOVAL).id,
                        owner.await(RDMA_CM_EVENT_DEVICE_REMOVAL).id};
    EXPECT_EQ(told, (std::set{listener, resolved}));
    EXPECT_TRUE(bystander.stays_quiet());
    EXPECT_TRUE(eventually([&] { return rdma_listen(listener, 1) != 0 && errno == ENXIO; }));
    EXPECT_EQ(removal.wait(), 0);
    EXPECT_EQ(port_file("state"), "");
  });
}

// The rest is what the kernel does for an adapter, whose driver can take a device away from a program.

TEST(LostDevice, ARemovalEndsEveryWaitAndFailsEveryVerbButThoseThatDestroy) {
  in_own_process([] {
    Ends ends({.shares_receives = true});
    End& end = ends.a;
    ASSERT_EQ(write_between(end, ends.b), IBV_WC_SUCCESS);
    ASSERT_EQ(port_file("state"), "4: ACTIVE");
    check(ibv_req_notify_cq(end.queue.get(), 0));
    inject("remove,after=50ms");
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    EXPECT_EQ(ibv_get_cq_event(end.channel.get(), &queue, &context), -1);
    EXPECT_EQ(errno, EIO);
    EXPECT_EQ(end.next_event(), IBV_EVENT_DEVICE_FATAL);
    ibv_async_event event{};
    EXPECT_EQ(ibv_get_async_event(end.context.get(), &event), -1);
    EXPECT_EQ(errno, EIO);

    EXPECT_EQ(ibv_alloc_pd(end.context.get()), nullptr);
    EXPECT_EQ(errno, EIO);
    EXPECT_THROW(end.memory(8), std::system_error);
    end.memories.pop_back();
    EXPECT_THROW(port_of(end), std::system_error);
    EXPECT_EQ(port_file("state"), "");
    expect_teardown(end);
    expect_teardown(ends.b);
  });
}

TEST(LostDevice, AFatalErrorFlushesEveryRequestAndKeepsTheDeviceListed) {
  in_own_process([] {
    Ends ends;
    End& end = ends.a;
    end.receive(end.memory(8), 1);
    const Memory& message = end.memory(8);
    end.post(IBV_WR_SEND, message, 2);  // It finds no receive.
    inject("fatal");
    EXPECT_EQ(end.next_event(), IBV_EVENT_DEVICE_FATAL);
    end.post(IBV_WR_SEND, message, 3);
    std::set<std::uint64_t> flushed;
    for (int count = 0; count < 3; ++count) {
      const ibv_wc completion = end.next();
      EXPECT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
      flushed.insert(completion.wr_id);
    }
    EXPECT_EQ(flushed, (std::set<std::uint64_t>{1, 2, 3}));
    EXPECT_EQ(ibv_alloc_pd(end.context.get()), nullptr);
    EXPECT_EQ(errno, EIO);
    EXPECT_TRUE(is_listed(device_name()));
    end.move_to(IBV_QPS_ERR);
    expect_teardown(end);
    expect_teardown(ends.b);
  });
}

TEST(LostDevice, APortIsDownForItsTimeAndFailsARequestThatCannotWait) {
  in_own_process([] {
    Ends ends;
    const Deadline start = Clock::now();
    inject("port-down,for=100ms");
    EXPECT_EQ(ends.a.next_event(), IBV_EVENT_PORT_ERR);
    EXPECT_EQ(write_between(ends.a, ends.b), IBV_WC_SUCCESS);
    EXPECT_GE(Clock::now() - start, 100ms);
    EXPECT_EQ(ends.a.next_event(), IBV_EVENT_PORT_ACTIVE);
    inject("port-down");
    EXPECT_EQ(write_between(ends.a, ends.b), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(port_file("counters/link_downed"), "2");
    Manager client;
    sockaddr_in address = device_address(htons(7471));
    check(rdma_resolve_addr(client.create(), nullptr, reinterpret_cast<sockaddr*>(&address), 100));
    EXPECT_EQ(client.await(RDMA_CM_EVENT_ADDR_ERROR).status, -ETIMEDOUT);
  });
}

TEST(LostDevice, OnlyTheNamedOneIsHit) {
  in_own_process([] {
    set_variable("VERBENA_DEVICES", "ib,name=first+ib,name=second");
    Ends first({.device = "first"}, {.device = "first"});
    Ends second({.device = "second"}, {.device = "second"});
    for (const std::string fault : {"error", "partition", "port-down", "fatal", "remove"}) {
      inject(fault + ",device=first");
      EXPECT_EQ(write_between(second.a, second.b), IBV_WC_SUCCESS) << fault;
    }
    EXPECT_FALSE(is_readable(second.a.context->async_fd));
    EXPECT_EQ(first.a.next_event(), IBV_EVENT_PORT_ERR);
    EXPECT_EQ(port_file("state", "first"), "");
    EXPECT_EQ(port_file("state", "second"), "4: ACTIVE");
    Call call;
    call.establish();
    EXPECT_STREQ(ibv_get_device_name(call.caller->verbs->device), "second");
  });
}

}  // namespace
}  // namespace verbena::test::ibv
