// Queue pairs and ids that meet over tcp. Each process is a host of its own, by its loopback address or its
// network namespace.

#include <csignal>
#include <sstream>

#include "manager.hpp"

namespace verbena::test::ibv {
namespace {

/// It does as it is told, and answers each order with a line.
VERBENA_PEER(obeys) {
  End end;
  const Memory& word = end.memory(8);
  tell_parent(std::to_string(end.number()) + " " + std::to_string(own_address(end.context.get()).dlid));
  std::uint32_t peer = 0;
  std::istringstream(hear_parent()) >> peer >> end.settings.peer_lid >> end.settings.first_psn;
  for (std::string order = hear_parent(); !order.empty(); order = hear_parent()) {
    if (order == "send") {
      end.post(IBV_WR_SEND, word);
      tell_parent(ibv_wc_status_str(end.next().status));
      continue;
    }
    if (order == "fail and reset") {
      end.move_to(IBV_QPS_ERR);
    }
    end.move_to(IBV_QPS_RESET);
    end.to_init();
    end.receive(word);
    end.connect(peer);
    tell_parent("done");
  }
}

class Host {
 public:
  explicit Host(const std::string& address, const NetworkNamespace* network = nullptr)
      : process(ChildProcess::peer(
            "obeys", {},
            {.environment = {"VERBENA_NETWORK=" + address}, .network = network, .captures_errors = true})),
        queue_pair(process.read_line()) {}

  void aim_at(const Host& peer, std::uint32_t first_psn = 0) {
    process.write_line(peer.queue_pair + " " + std::to_string(first_psn));
  }
  std::string order(const std::string& what) {
    process.write_line(what);
    return process.read_line();
  }

  ChildProcess process;
  std::string queue_pair;
};

class BetweenHosts : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_DROP_IN("it makes hosts of loopback addresses");
    hosts.emplace_back("127.0.0.1");
    hosts.emplace_back("127.0.0.2");
  }
  void aim(std::uint32_t first_psn_of_second = 0) {
    hosts[0].aim_at(hosts[1]);
    hosts[1].aim_at(hosts[0], first_psn_of_second);
  }
  std::string order(std::size_t host, const std::string& what) { return hosts.at(host % 2).order(what); }

  std::vector<Host> hosts;
};

TEST_F(BetweenHosts, AfterAResetBothWorkAgain) {
  aim();
  for (std::size_t round = 0; round < 200; ++round) {
    order(round, "reset");
    order(round + 1, round % 8 >= 4 ? "fail and reset" : "reset");
    ASSERT_EQ(order(round / 2, "send"), "success") << "in round " << round;
  }
  for (std::size_t host = 0; host < 2; ++host) {
    order(host, "reset");
    for (int round = 0; round < 50; ++round) {
      order(host + 1, "reset");
    }
    EXPECT_EQ(order(host + 1, "send"), "success") << "after many resets of host " << 1 - host;
  }
  for (Host& host : hosts) {
    EXPECT_EQ(host.process.wait(), 0);
  }
}

TEST_F(BetweenHosts, ACallWithAnotherPsnIsTurnedDownAndTheLineHasBoth) {
  aim(0x123456);
  order(0, "reset");
  order(1, "reset");
  EXPECT_EQ(order(1, "send"), ibv_wc_status_str(IBV_WC_RETRY_EXC_ERR));
  EXPECT_TRUE(
      says(hosts[1].process.read_error_line(), "its rq_psn is 0x0, and this one's sq_psn is 0x123456"));
}

TEST_F(BetweenHosts, AThirdHostGetsNoLinkAndDoesNotDisturbTheOthers) {
  aim();
  Host third("127.0.0.3");
  third.aim_at(hosts[1]);
  order(0, "reset");
  order(1, "reset");
  ASSERT_EQ(order(1, "send"), "success");
  third.order("reset");
  EXPECT_EQ(third.order("send"), ibv_wc_status_str(IBV_WC_RETRY_EXC_ERR));
  EXPECT_EQ(order(0, "send"), "success");
}

TEST_F(BetweenHosts, AStoppedPeerIsWaitedForBeyondTheTimeout) {
  aim();
  order(0, "reset");
  order(1, "reset");
  hosts[1].process.stop();
  hosts[0].process.write_line("send");
  EXPECT_THROW(hosts[0].process.read_line(std::chrono::seconds(3)), std::runtime_error);
  hosts[1].process.signal(SIGCONT);
  EXPECT_EQ(hosts[0].process.read_line(), "success");
}

/// Reports how often it has slept, for each queue pair, while it destroyed them.
VERBENA_PEER(links_many_and_destroys_them) {
  std::array<End, 20> ends;
  for (End& end : ends) {
    tell_parent(std::to_string(end.number()) + " " + std::to_string(own_address(end.context.get()).dlid));
  }
  for (End& end : ends) {
    std::uint32_t peer = 0;
    std::istringstream(hear_parent()) >> peer >> end.settings.peer_lid;
    end.connect(peer);
  }
  for (const End& end : ends) {
    check(end.try_post({}, {}));
    ASSERT_EQ(end.next().status, IBV_WC_SUCCESS);
  }
  tell_parent("linked");
  hear_parent();
  const auto sleeps = [] {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  };
  const long before = sleeps();
  for (End& end : ends) {
    end.queue_pair.reset();
  }
  tell_parent(std::to_string((sleeps() - before) / std::ssize(ends)));
}

TEST(CutOff, DestroyingAQueuePairDoesNotWaitForItsPeer) {
  REQUIRE_DROP_IN("it makes hosts of network namespaces");
  if (const auto reason = NetworkNamespace::why_unavailable()) {
    GTEST_SKIP() << *reason;
  }
  const std::array<NetworkNamespace, 2> networks;
  networks[0].link("192.0.2.1/24", networks[1], "192.0.2.2/24");
  const auto start = [](const NetworkNamespace& network) {
    return ChildProcess::peer("links_many_and_destroys_them", {},
                              {.environment = {"VERBENA_NETWORK=on"}, .network = &network});
  };
  std::array hosts{start(networks[0]), start(networks[1])};
  for (int index = 0; index < 20; ++index) {
    hosts[0].write_line(hosts[1].read_line());
    hosts[1].write_line(hosts[0].read_line());
  }
  ASSERT_EQ(hosts[0].read_line() + hosts[1].read_line(), "linkedlinked");
  networks[1].drop_incoming();
  hosts[0].write_line("destroy");
  // Waiting for an acknowledgement takes dozens of sleeps. A lock may cost one.
  EXPECT_LT(std::stol(hosts[0].read_line()), 5);
  EXPECT_EQ(hosts[0].wait(), 0);
}

constexpr std::uint16_t usual_port = 7471;

/// It listens on VERBENA_TEST_ADDRESS, and rejects a request for each line that it is told.
VERBENA_PEER(rejects_requests) {
  Manager manager;
  manager.listen(4, RDMA_PS_TCP, htons(usual_port));
  tell_parent("listening");
  while (!hear_parent().empty()) {
    check(rdma_reject(manager.await(RDMA_CM_EVENT_CONNECT_REQUEST).id, nullptr, 0));
  }
}

VERBENA_PEER(reports_its_rejection) {
  Manager manager;
  rdma_conn_param parameters = saying("");
  check(rdma_connect(manager.resolve(htons(static_cast<std::uint16_t>(std::stoul(arguments.at(0))))),
                     &parameters));
  tell_parent(std::to_string(manager.await(RDMA_CM_EVENT_REJECTED).status));
}

TEST(Rejected, TheStatusFromAnotherHostSaysWhetherThePortHasAListener) {
  REQUIRE_DROP_IN("it makes hosts of network namespaces");
  if (const auto reason = NetworkNamespace::why_unavailable()) {
    GTEST_SKIP() << *reason;
  }
  const NetworkNamespace near;
  const NetworkNamespace far;
  near.link("192.0.2.1/24", far, "192.0.2.2/24");
  far.run({"ip", "address", "add", "192.0.2.3/24", "dev", "wire"});
  far.run({"ip", "address", "add", "192.0.2.4/24", "dev", "wire"});
  const auto in = [](const NetworkNamespace& network, const std::string& address) {
    return ChildOptions{.environment = {"VERBENA_NETWORK=on", "VERBENA_TEST_ADDRESS=" + address},
                        .network = &network};
  };
  const auto listen_at = [&](const std::string& address) {
    ChildProcess listener = ChildProcess::peer("rejects_requests", {}, in(far, address));
    EXPECT_EQ(listener.read_line(), "listening");
    return listener;
  };
  const auto status_at = [&](const std::string& address, int port = usual_port) {
    return ChildProcess::peer("reports_its_rejection", {std::to_string(port)}, in(near, address)).read_line();
  };

  ChildProcess first = listen_at("192.0.2.2");
  EXPECT_EQ(status_at("192.0.2.2", usual_port + 1), "8");
  EXPECT_EQ(status_at("192.0.2.4"), "28") << "the listener is for another address";
  ChildProcess second = listen_at("192.0.2.3");
  second.write_line("reject");
  EXPECT_EQ(status_at("192.0.2.3"), "28") << "the program has rejected it";
  EXPECT_EQ(first.wait(), 0);
  EXPECT_EQ(status_at("192.0.2.2"), "28") << "one listener is left";
  EXPECT_EQ(second.wait(), 0);
  EXPECT_EQ(status_at("192.0.2.2"), "8");
}

}  // namespace
}  // namespace verbena::test::ibv
