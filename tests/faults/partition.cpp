// A partition ends in an error within the time that was configured.

#include <thread>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

constexpr std::chrono::seconds keepalive = 1s;
// ConnectionOptions promises about three times the keepalive. The rest is for a loaded machine.
constexpr std::chrono::seconds partition_bound = 3 * keepalive + 3s;

Target across_the_wire() { return Target::parse("wire=tcp@192.0.2.1"); }

// Holds three connections: one idle, one that is writing when the wire is cut, and one that starts to after.
void outlast_partition(std::array<Side, 3>& sides, const RemoteBuffer& remote) {
  const auto writing = [&](Side& side) { return write(side.memory(remote.length), remote).signaled(); };
  for (const Side& side : sides) {
    side.post(receive().with_id(1));
  }
  const SendRequest request = writing(sides[1]);
  sides[1].run(request);
  tell_parent("connected");
  const std::jthread stream([&] {
    do {
      std::this_thread::sleep_for(1ms);
      sides[1].post(request);
    } while (sides[1].next_send().is_success());
  });
  hear_parent();
  sides[2].post(writing(sides[2]));
  for (const Side& side : sides) {
    EXPECT_TRUE(side.await_end().error);
    EXPECT_EQ(side.next_receive(), flushed(1));
  }
  tell_parent("ended");
}

VERBENA_PEER(partitioned_server) {
  std::array<Side, 3> sides;
  for (Side& side : sides) {
    const Listener listener(across_the_wire(), {.keepalive = keepalive});
    tell_parent(std::to_string(listener.port()));
    side = listener.accept({.domain = sides[0].domain});
  }
  tell_parent(to_line(sides[0].memory(64 * kib).remote()));
  outlast_partition(sides, remote_from_line(hear_parent()));
}

VERBENA_PEER(partitioned_client) {
  std::array<Side, 3> sides;
  for (Side& side : sides) {
    side = Side::dial(across_the_wire(), port_from_line(hear_parent()),
                      {.connection = {.keepalive = keepalive}, .domain = sides[0].domain});
  }
  tell_parent(to_line(sides[0].memory(64 * kib).remote()));
  outlast_partition(sides, remote_from_line(hear_parent()));
}

VERBENA_PEER(call_into_silence) {
  const EventChannel events = EventChannel::create();
  const ConnectionId id(events, {.transports = Transport::tcp});
  const Deadline deadline = Clock::now() + 300ms;
  id.resolve_address(across_the_wire().address(7471), deadline);
  const ConnectionEvent event = await_event(events, EventType::route_error);
  EXPECT_ERROR(throw Error(event.error.value()), Errc::timed_out, "192.0.2.1:7471");
  EXPECT_GE(Clock::now(), deadline);
}

// Two hosts with a wire between them.
class Partition : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (target().client != Transport::tcp || target().server != Transport::tcp) {
      GTEST_SKIP() << "only tcp crosses between network namespaces";
    }
    if (const auto reason = NetworkNamespace::why_unavailable()) {
      GTEST_SKIP() << *reason;
    }
    server_host.emplace();
    client_host.emplace();
    server_host->link("192.0.2.1/24", *client_host, "192.0.2.2/24");
  }

  std::optional<NetworkNamespace> server_host;
  std::optional<NetworkNamespace> client_host;
};
VERBENA_ON_EVERY_TARGET(Partition);

TEST_P(Partition, EndsIdleAndBusyConnectionsAtBothEnds) {
  ChildProcess server = ChildProcess::peer("partitioned_server", {}, {.network = &*server_host});
  ChildProcess client = ChildProcess::peer("partitioned_client", {}, {.network = &*client_host});
  for (int ports_and_memory = 0; ports_and_memory < 4; ++ports_and_memory) {
    client.write_line(server.read_line());
  }
  server.write_line(client.read_line());
  ASSERT_EQ(server.read_line(), "connected");
  ASSERT_EQ(client.read_line(), "connected");

  server_host->drop_incoming();
  client_host->drop_incoming();
  const Deadline deadline = Clock::now() + partition_bound;
  server.write_line("cut");
  client.write_line("cut");
  EXPECT_EQ(server.read_line(deadline), "ended");
  EXPECT_EQ(client.read_line(deadline), "ended");
  EXPECT_EQ(server.wait(), 0);
  EXPECT_EQ(client.wait(), 0);
}

TEST_P(Partition, EndsAnAttemptToConnectWhenItsTimeIsUp) {
  server_host->drop_incoming();
  EXPECT_EQ(ChildProcess::peer("call_into_silence", {}, {.network = &*client_host}).wait(), 0);
}

}  // namespace
}  // namespace verbena::test
