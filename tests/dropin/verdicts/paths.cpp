// What the two ends of a reliable connection must agree on, and its timers.

#include "station.hpp"

namespace verbena::test::ibv {
namespace {

IN_EACH_SETTING(Paths);

TEST_P(Paths, ARequestWithAnotherPsnFailsAndLeavesItsPeerAlone) {
  connect("rc", "sq_psn=0x1388", "rq_psn=0x10");
  const std::string before = b("memory");
  EXPECT_EQ(a.run("write"), "RETRY_EXC");
  EXPECT_TRUE(a.warns("its rq_psn is 0x10, and this one's sq_psn is 0x1388"));
  EXPECT_EQ(b("memory"), before);
  EXPECT_EQ(b("state"), "rts");
}

TEST_P(Paths, EachDirectionHasAPsnOfItsOwn) {
  connect("rc", "sq_psn=5 rq_psn=6", "rq_psn=5 sq_psn=700");
  EXPECT_EQ(a.run("write"), "write");
  EXPECT_EQ(b.run("write size=8 flags=8"), "RETRY_EXC");
  EXPECT_TRUE(b.warns("its rq_psn is 0x6, and this one's sq_psn is 0x2bc"));
}

TEST_P(Paths, PsnsAdvanceByThePacketsOfThePathMtuAndWrap) {
  connect("rc", "mtu=512 sq_psn=0xfffffe rq_psn=7", "mtu=512 rq_psn=0xfffffe sq_psn=7");
  const std::array<std::pair<std::string, unsigned>, 11> requests{{{"write size=0", 1},
                                                                   {"write size=512", 1},
                                                                   {"write size=513", 2},
                                                                   {"read size=4096", 8},
                                                                   {"read size=0", 1},
                                                                   {"add", 1},
                                                                   {"send size=0", 1},
                                                                   {"send size=1025", 3},
                                                                   {"send_imm size=1025 pieces=2", 3},
                                                                   {"write_imm size=5000", 10},
                                                                   {"bind key=window1", 0}}};
  unsigned next = 0xfffffe;
  for (const auto& [request, packets] : requests) {
    b("receive size=2000");
    a.run(request);
    next = (next + packets) & 0xffffffU;
    EXPECT_EQ(a("psns"), "sq_psn=" + std::to_string(next) + " rq_psn=7") << request;
    EXPECT_EQ(b("psns"), "sq_psn=7 rq_psn=" + std::to_string(next)) << request;
  }
}

TEST_P(Paths, AnEndThatIsResetAloneAndStartsWithItsOldPsnsIsOutOfStep) {
  REQUIRE_DROP_IN("Soft-RoCE takes the answer to a duplicate for that of a new request");
  connect("rc");
  EXPECT_EQ(a.run("write size=3000"), "write");
  EXPECT_EQ(b.run("write"), "write");
  b("modify reset");
  start(b);
  const std::string before = a("memory") + b("memory");
  a("post write to=5000");
  b("post write to=5000");
  EXPECT_EQ(a("sends count=1"), "RETRY_EXC");
  EXPECT_EQ(b("sends count=1"), "RETRY_EXC");
  EXPECT_EQ(a("memory") + b("memory"), before);
}

TEST_P(Paths, TheLineHasThePsnsAsTheyAreNow) {
  REQUIRE_DROP_IN("only the drop-in says why");
  connect("rc", "sq_psn=0x10", "rq_psn=0x10");
  EXPECT_EQ(a.run("write size=3000"), "write");
  b("modify reset");
  start(b, "rq_psn=0x10");
  EXPECT_EQ(a.run("write"), "RETRY_EXC");
  EXPECT_TRUE(a.warns("its rq_psn is 0x10, and this one's sq_psn is 0x13"));
}

TEST_P(Paths, AnEndThatIsResetAloneGoesOnWithThePsnsThatItHadReached) {
  connect("rc");
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(a.run("read size=3000"), "read");
    EXPECT_EQ(b.run("write size=2000"), "write");
    const std::string reached = b("psns");
    b("modify reset");
    start(b, reached);
  }
  EXPECT_EQ(b("psns"), "sq_psn=6 rq_psn=9");
}

TEST_P(Paths, ARequestThatIsOutOfStepSucceedsIfThePeerIsResetInTime) {
  REQUIRE_DROP_IN("Soft-RoCE takes the answer to a duplicate for that of a new request");
  connect("rc");
  EXPECT_EQ(a.run("write"), "write");
  a("modify reset");
  start(a, "timeout=19");
  EXPECT_EQ(a("post write"), "ok");
  EXPECT_FALSE(eventually([&] { return a("sends") != "none"; }, a_moment));
  b("modify reset");
  start(b);
  EXPECT_EQ(a("sends count=1"), "write");
}

TEST_P(Paths, EndsWithDifferentMtusExchangeOnlyWhatIsOnePacketToBoth) {
  for (const std::string request : {"write", "send"}) {
    for (const auto& [first, second] : {std::pair("1024", "256"), std::pair("256", "1024")}) {
      connect("rc", std::string("mtu=") + first, std::string("mtu=") + second);
      b("receive size=4096");
      b("receive size=4096");
      EXPECT_EQ(a.run(request + " size=256"), request);
      EXPECT_EQ(a.run(request + " size=257"), "REM_INV_REQ");
      EXPECT_TRUE(b.warns(std::string("path_mtu is ") + first + " and this one's is " + second));
    }
  }
}

TEST_P(Paths, APeerWithoutResponderResourcesServesNoReadOrAtomic) {
  for (const char* request : {"read", "add"}) {
    connect("rc", "", "reads=0");
    EXPECT_EQ(a.run("write"), "write");
    EXPECT_EQ(a.run(request), "REM_INV_REQ");
    EXPECT_TRUE(b.warns("max_dest_rd_atomic of at least 1, and this one's is 0"));
  }
}

TEST_P(Paths, AWriteWithImmediateAndABadKeyFailsItsReceive) {
  connect("rc");
  b("receive");
  EXPECT_EQ(a.run("write_imm key=nothing"), "REM_ACCESS");
  EXPECT_EQ(b("receives count=1"), is_drop_in() ? "LOC_ACCESS" : "REM_ACCESS");
  EXPECT_TRUE(b.warns("is not registered"));
}

TEST_P(Paths, TheReceiversTimerSetsTheWaitForAReceive) {
  connect("rc", "rnr_retry=2 rnr_timer=1", "rnr_timer=28");
  const Deadline start = Clock::now();
  EXPECT_EQ(a.run("send"), "RNR_RETRY_EXC");
  EXPECT_GE(Clock::now() - start, 2 * 163ms);
}

TEST_P(Paths, TheFirstRequestThatFindsAQueuePairInRtrRaisesAnEvent) {
  REQUIRE_DROP_IN("Soft-RoCE raises none");
  open("rc", "rc");
  start(a);
  b("modify init");
  b("modify rtr");
  EXPECT_EQ(a.run("write"), "write");
  EXPECT_EQ(a.run("write"), "write");
  EXPECT_EQ(b("events count=1"), "COMM_EST");
  EXPECT_EQ(a("events"), "none");
}

TEST_P(Paths, WhatDriversLetThroughFailsInItsCompletionAndInOrder) {
  REQUIRE_DROP_IN("Soft-RoCE's driver refuses more than an adapter's");
  const std::array<std::array<std::string, 4>, 3> mistakes{{
      {"uc", "read", "LOC_QP_OP", "does not offer opcode 4"},
      {"rc", "read flags=8", "LOC_QP_OP", "cannot be inline"},
      {"rc", "write size=0x80000001", "LOC_LEN", "max_msg_sz is 2147483648"},
  }};
  for (const auto& [type, request, status, line] : mistakes) {
    connect(type);
    for (const std::string& order : {std::string("write"), request, std::string("write")}) {
      EXPECT_EQ(a("post " + order), "ok");
    }
    EXPECT_EQ(a("sends count=3"), "write " + status + " FLUSH");
    EXPECT_TRUE(a.warns(line));
  }
}

/// Nothing tells an adapter that its peer has failed or gone.
class SilentPeer : public InEachSetting {
 protected:
  /// The send is in flight, since it finds no receive.
  Deadline strand_a_send(const std::string& peers_order) {
    connect("rc", "timeout=16");
    EXPECT_EQ(a.run("write"), "write");
    EXPECT_EQ(a("post send id=1"), "ok");
    const Deadline start = Clock::now();
    EXPECT_EQ(b(peers_order), "ok");
    EXPECT_EQ(a("post write id=2"), "ok");
    return start;
  }
  void expect_timeout(Deadline start) {
    EXPECT_EQ(a("sends count=2"), "RETRY_EXC#1 FLUSH#2");
    EXPECT_GE(Clock::now() - start, 800ms);
  }
};
INSTANTIATE_TEST_SUITE_P(, SilentPeer, InEachSetting::settings(), ::testing::PrintToStringParamName());

TEST_P(SilentPeer, ARequestIsTriedUntilItsTimeoutIfThePeerFails) {
  expect_timeout(strand_a_send("modify error"));
}
TEST_P(SilentPeer, ARequestIsTriedUntilItsTimeoutIfThePeerIsReset) {
  expect_timeout(strand_a_send("modify reset"));
}
TEST_P(SilentPeer, ARequestIsTriedUntilItsTimeoutIfThePeerIsDestroyed) {
  expect_timeout(strand_a_send("open rc"));
}

TEST_P(SilentPeer, APeerThatStartsAfreshIsServedButTakesNoRequestOfItsEarlierLife) {
  REQUIRE_DROP_IN("Soft-RoCE's responder answers a packet from the future at once");
  const Deadline start = strand_a_send("modify reset");
  Stations::start(b);
  b("receive");
  const std::string written = b.run("write");
  if (Clock::now() - start < 1s) {
    EXPECT_EQ(written, "write");
  }
  expect_timeout(start);
  EXPECT_EQ(b("receives").find("message"), std::string::npos);
}

TEST_P(SilentPeer, ARequestSucceedsIfThePeerThatHadFailedIsBackInTime) {
  connect("rc", "timeout=19");
  b("modify error");
  EXPECT_EQ(a("post write"), "ok");
  b("modify reset");
  Stations::start(b);
  EXPECT_EQ(a("sends count=1"), "write");
}

/// Two hosts whose wire can be cut.
class Partition : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_DROP_IN("it makes hosts of network namespaces");
    if (const auto reason = NetworkNamespace::why_unavailable()) {
      GTEST_SKIP() << *reason;
    }
    near.emplace().link("192.0.2.1/24", far.emplace(), "192.0.2.2/24");
    const auto in = [](const NetworkNamespace& network) {
      return ChildOptions{
          .environment = {"VERBENA_NETWORK=on"}, .network = &network, .captures_errors = true};
    };
    ends.emplace(in(*near), in(*far)).connect("rc");
    ASSERT_EQ(ends->a.run("write"), "write");
  }
  /// A station waits for less than the 30 s that the keepalive would take.
  void expect_failure() {
    EXPECT_EQ(ends->a("sends count=1"), "RETRY_EXC");
    EXPECT_TRUE(ends->a.warns("host no longer answers"));
  }

  std::optional<NetworkNamespace> near;
  std::optional<NetworkNamespace> far;
  std::optional<Stations> ends;
};

TEST_F(Partition, ARequestFailsAfterItsTimeoutAndNoSooner) {
  far->drop_incoming();
  const Deadline start = Clock::now();
  ends->a("post write");
  expect_failure();
  EXPECT_GE(Clock::now() - start, 2s);
}

TEST_F(Partition, ARequestThatHadArrivedFailsTooAndAStoppedPeerCausesNoFailure) {
  ends->b.process.stop();
  ends->a("post write");
  EXPECT_FALSE(eventually([&] { return ends->a("sends") != "none"; }, 3s));
  far->drop_incoming();
  expect_failure();
}

}  // namespace
}  // namespace verbena::test::ibv
