// The faults of single requests, and partitions, as both ends see them.

#include "../verdicts/station.hpp"
#include "injecting.hpp"

namespace verbena::test::ibv {
namespace {

/// In its queue pair, with `timeout=14`, a station tries four times for 67 ms.
constexpr std::chrono::nanoseconds stations_retry_time = 4 * 4096ns * (1 << 14);

void give(const Station& station, const std::string& fault) { inject(fault, station.process.pid()); }

/// Which of `count` datagrams from `a` arrive, as a line of their sizes, which count from 1.
std::string arrivals(Stations& ends, int count) {
  for (int index = 1; index <= count; ++index) {
    ends.b("receive size=512");
    EXPECT_EQ(ends.a.run("send size=" + std::to_string(index)), "send");
  }
  give(ends.a, "clear");
  ends.b("receive size=512");
  ends.a.run("send size=100");
  std::string seen;
  while (!seen.ends_with("message:100") && !seen.ends_with("message:140")) {
    seen += (seen.empty() ? "" : " ") + ends.b("receives count=1");
    if (seen.ends_with("none")) {
      break;
    }
  }
  return seen;
}

IN_EACH_SETTING(Injected);

TEST_P(Injected, AnErrorFailsOneRequestFlushesTheRestAndLeavesThePeerAlone) {
  connect("rc");
  give(a, "error,nth=2");
  for (const char* request : {"send id=1", "send id=2", "send id=3"}) {
    b("receive");
    a(std::string("post ") + request);
  }
  EXPECT_EQ(a("sends count=3"), "send#1 RETRY_EXC#2 FLUSH#3");
  EXPECT_EQ(a("state"), "error");
  EXPECT_EQ(b("receives count=1"), "message:8");
  EXPECT_EQ(b("state"), "rts");
}

TEST_P(Injected, ADeliveredRequestArrivesAndFailsAllTheSame) {
  for (const std::string flags : {"0", "2"}) {  // Signaled, and not.
    connect("rc");
    give(a, "error,nth=1,delivered");
    b("receive");
    b("receive");
    a("post send id=1 size=5 flags=" + flags);
    a("post send id=2");
    EXPECT_EQ(a("sends count=2"), "RETRY_EXC#1 FLUSH#2");
    EXPECT_EQ(b("receives count=1"), "message:5");
  }
}

TEST_P(Injected, ARemoteErrorFailsThePeerAsARealOneDoes) {
  connect("rc");
  ASSERT_EQ(a.run("write key=private"), "REM_ACCESS");
  const std::string real_event = b("events count=1");
  connect("rc");
  ASSERT_EQ(a.run("write"), "write");
  give(a, "error,status=remote_access_error");
  EXPECT_EQ(a.run("write"), "REM_ACCESS");
  EXPECT_EQ(b("events count=1"), real_event);
  EXPECT_EQ(b("state"), "error");
}

TEST_P(Injected, OnlyTheNamedOpcodeCounts) {
  connect("rc");
  give(a, "error,opcode=read,nth=2");
  for (const char* request : {"write", "read", "add", "write"}) {
    EXPECT_EQ(a.run(request), request);
  }
  EXPECT_EQ(a.run("read"), "RETRY_EXC");
}

TEST_P(Injected, OnlyTheNamedPeerCounts) {
  connect("rc");
  give(a, "error,peer=192.0.2.77");
  give(a, "partition,peer=192.0.2.77");
  EXPECT_EQ(a.run("write"), "write");
  give(a, GetParam() == Setting::two_hosts ? "error,peer=127.0.0.2" : "error,peer=localhost");
  EXPECT_EQ(a.run("write"), "RETRY_EXC");
}

TEST_P(Injected, AFaultFiresOnlyWithinItsTime) {
  connect("rc");
  give(a, "error,after=3600s");
  give(a, "error,for=1us");
  EXPECT_EQ(a.run("write"), "write");
  const Deadline start = Clock::now();
  give(a, "error,after=200ms");
  EXPECT_TRUE(eventually([&] { return a.run("write") == "RETRY_EXC"; }));
  EXPECT_GE(Clock::now() - start, 200ms);
}

TEST_P(Injected, DelayedRequestsKeepTheirOrder) {
  connect("rc");
  give(a, "delay,time=20ms,jitter=30ms");
  const Deadline start = Clock::now();
  for (const std::string size : {"1", "2", "3", "4", "5"}) {
    b("receive");
    a("post send size=" + size);
  }
  EXPECT_EQ(b("receives count=5"), "message:1 message:2 message:3 message:4 message:5");
  EXPECT_GE(Clock::now() - start, 20ms);
}

TEST_P(Injected, ADroppedMessageCompletesButDoesNotArrive) {
  connect("uc");
  give(a, "drop,every=2");
  EXPECT_EQ(arrivals(*this, 5), "message:1 message:3 message:5 message:100");
  connect("ud");
  give(a, "drop,nth=2");
  EXPECT_EQ(arrivals(*this, 3), "message:41 message:43 message:140");
}

TEST_P(Injected, AReliableQueuePairDropsNothingAndTheExitSaysSo) {
  connect("rc");
  give(a, "drop");
  EXPECT_EQ(a.run("write"), "write");
  EXPECT_TRUE(says(a.process.finish().errors, "'drop' never fired; occasions: 0"));
}

TEST_P(Injected, APartitionFailsARequestWhenItsRetriesAreUsedUp) {
  connect("rc");
  ASSERT_EQ(a.run("write"), "write");
  give(a, "partition");
  const std::string before = b("memory");
  const Deadline start = Clock::now();
  a("post write id=1 to=64");
  a("post write id=2");
  EXPECT_EQ(a("sends count=2"), "RETRY_EXC#1 FLUSH#2");
  EXPECT_GE(Clock::now() - start, stations_retry_time);
  EXPECT_EQ(b("memory"), before);
  EXPECT_EQ(b("state"), "rts");
  EXPECT_EQ(a("events"), "none");
}

// The second partition outlasts the retries by half. A request that was any more patient would survive it.
TEST_P(Injected, ARequestSurvivesJustThePartitionsThatEndWithinItsRetries) {
  connect("rc", "timeout=15");
  give(a, "partition,nth=1,for=100ms");
  EXPECT_EQ(a.run("write"), "write");
  give(a, "partition,nth=1,for=800ms");
  EXPECT_EQ(a.run("write"), "RETRY_EXC");
}

TEST_P(Injected, APartitionStopsThePeersRequestsToo) {
  for (const std::string request : {"write", "read"}) {
    connect("rc", "timeout=0");
    ASSERT_EQ(b.run(request), request);
    give(a, "partition");
    // The peer's process hears of it a moment later.
    std::string status;
    EXPECT_TRUE(eventually([&] { return (status = b.run(request)) != request; }));
    EXPECT_EQ(status, "RETRY_EXC");
    EXPECT_EQ(a("state"), "rts");
    give(a, "clear");
  }
}

TEST_P(Injected, WhatAPartitionHeldUpArrivesInBothDirectionsOnceItIsCleared) {
  connect("rc", "timeout=0", "timeout=0");
  give(a, "partition");
  for (Station* const station : {&a, &b}) {
    (*station)("receive size=8192 at=8192");
    (*station)("post send size=8192");
  }
  EXPECT_FALSE(eventually([&] { return a("receives") != "none" || b("receives") != "none"; }, a_moment));
  give(a, "clear");
  for (Station* const station : {&a, &b}) {
    EXPECT_EQ((*station)("receives count=1"), "message:8192");
    EXPECT_EQ((*station)("sends count=1"), "send");
  }
}

TEST_P(Injected, APartitionLosesUnreliableMessagesInBothDirections) {
  for (const std::string type : {"uc", "ud"}) {
    connect(type);
    give(a, "partition");
    a("receive size=512");
    EXPECT_EQ(b.run("send"), "send");
    EXPECT_FALSE(eventually([&] { return a("receives") != "none"; }, a_moment));
    b("receive size=512");
    EXPECT_EQ(a.run("send"), "send");
    EXPECT_FALSE(eventually([&] { return b("receives") != "none"; }, a_moment));
    give(a, "clear");
    EXPECT_TRUE(eventually([&] { return a.run("send size=3") == "send" && b("receives") != "none"; }));
  }
}

TEST_P(Injected, ThePeerOfAProcessThatDiesInAPartitionDoesNotHang) {
  connect("rc");
  ASSERT_EQ(b.run("write"), "write");
  give(a, "partition");
  a.process.kill();
  EXPECT_TRUE(eventually([&] { return b.run("write") == "RETRY_EXC"; }));
}

TEST_P(Injected, ThePeerOfALostDeviceRunsOutOfRetries) {
  connect("rc");
  ASSERT_EQ(b.run("write"), "write");
  give(a, "remove");
  EXPECT_TRUE(eventually([&] { return b.run("write") == "RETRY_EXC"; }));
  EXPECT_EQ(a.process.wait(), 0);
}

TEST(Seeded, TheSameSeedLosesTheSameDatagrams) {
  const auto arrivals_with = [](const std::string& seed) {
    const ChildOptions options{.environment = {"VERBENA_FAULTS=drop,chance=50%", "VERBENA_SEED=" + seed},
                               .captures_errors = true};
    Stations ends(options, {});
    ends.connect("ud slots=64");
    return arrivals(ends, 32);
  };
  const std::string first = arrivals_with("1");
  EXPECT_GT(std::ranges::count(first, ':'), 8);
  EXPECT_LT(std::ranges::count(first, ':'), 26);
  EXPECT_EQ(arrivals_with("1"), first);
  EXPECT_NE(arrivals_with("2"), first);
}

}  // namespace
}  // namespace verbena::test::ibv
