#include <csignal>
#include <string>

#include "rpc_test.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena::test {
namespace {

// It tells its parent of each call that it holds.
VERBENA_PEER(rpc_server) {
  const Target target = Target::parse(arguments.at(0));
  Inbox<RpcCall> held;
  RpcServer server;
  server.handle(echo, [](RpcCall& call) { call.reply(call.bytes()); });
  server.handle(hold, [&](RpcCall& call) {
    tell_parent(std::string(call.text()));
    held.put(std::move(call));
  });
  const auto port = static_cast<std::uint16_t>(std::stoi(arguments.at(1)));
  tell_parent(std::to_string(
      server.listen(target.address(port), {.connection = {.transports = target.server}}).port()));
  hear_parent();
}

class RpcPeers : public RpcTest {
 protected:
  ChildProcess start_server() {
    ChildProcess child = ChildProcess::peer("rpc_server", {target().to_string(), std::to_string(port)});
    port = static_cast<std::uint16_t>(std::stoi(child.read_line()));
    return child;
  }

  std::uint16_t port = 0;
};
VERBENA_ON_EVERY_TARGET(RpcPeers);

TEST_P(RpcPeers, AKilledServerEndsTheCalls) {
  ChildProcess child = start_server();
  RpcClient client = connect(target().address(port));
  ASSERT_OK(start(client, hold, "first", forever));
  EXPECT_EQ(child.read_line(), "first");
  child.kill();
  expect_end(results.take(), RpcStatus::disconnected, true);
  expect_end(client.call(echo, {}, patience), RpcStatus::disconnected, false);
}

TEST_P(RpcPeers, AStoppedServerCostsOnlyTheCallsWhoseTimeRunsOut) {
  ChildProcess child = start_server();
  RpcClient client = connect(target().address(port));
  EXPECT_TRUE(client.call(echo, {}, patience));
  child.stop();
  EXPECT_EQ(client.call(echo, "late", a_moment).status(), RpcStatus::timed_out);
  ASSERT_OK(start(client, echo, "patient"));
  child.signal(SIGCONT);
  EXPECT_EQ(results.take().text(), "patient");
}

TEST_P(RpcPeers, AClientReconnectsAndRepeatsNothing) {
  ChildProcess first = start_server();
  RpcClient client = connect(target().address(port), {.reconnect = RpcBackoff{.longest = 50ms}});
  ASSERT_OK(start(client, hold, "old"));
  EXPECT_EQ(first.read_line(), "old");
  first.kill();
  expect_end(results.take(), RpcStatus::disconnected, true);

  ASSERT_OK(start(client, hold, "new"));
  ChildProcess second = ChildProcess::peer("rpc_server", {target().to_string(), std::to_string(port)});
  // The call may overtake the line with the port.
  const std::string line = second.read_line();
  EXPECT_EQ(line == std::to_string(port) ? second.read_line() : line, "new");
  EXPECT_TRUE(client.call(echo, {}, patience));
}

TEST_P(RpcPeers, AStrangerLosesOnlyItsOwnConnection) {
  const SocketAddress address = serve(server);
  RpcClient client = connect(address);
  EndpointGroup<MessageChannel> group;
  for (const char* nonsense : {"short", "long enough to be a header"}) {
    const auto stranger = group.create_endpoint();
    stranger->connect(address, patience, {.connection = {.transports = target().client}});
    ASSERT_OK(stranger->send(nonsense, patience));
    const Errc end = stranger->receive(patience).code();
    EXPECT_TRUE(end == Errc::disconnected || end == Errc::connection_reset) << end;
  }
  EXPECT_TRUE(client.call(echo, {}, patience));
}

}  // namespace
}  // namespace verbena::test
