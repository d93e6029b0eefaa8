#include <algorithm>

#include "cli/command.hpp"
#include "mailbox.hpp"

namespace verbena::test {
namespace {

class Ping : public CommandTest {
 protected:
  static Words server(const Words& options) {
    return as_server(Words{"ping", "-s", "-a", target().host, "-p", "0"} + options);
  }
  static Words client(const SocketAddress& address, const Words& options) {
    return as_client(Words{"ping", "-c", "-a", address.host(), "-p", std::to_string(address.port())} +
                     options);
  }
};
VERBENA_ON_EVERY_TARGET(Ping);

TEST_P(Ping, PrintsWhatRpingPrints) {
  Listening listener(server({"-v", "-S", "32"}));
  const Outcome pinged = run_command(client(listener.address, {"-C", "60", "-S", "32", "-Vv"}));
  const Outcome served = listener.process.finish();
  EXPECT_TRUE(succeeded(pinged));
  EXPECT_TRUE(succeeded(served));
  EXPECT_EQ(std::ranges::count(pinged.output, '\n'), 60);
  EXPECT_TRUE(pinged.output.starts_with("ping data: rdma-ping-0: ABCDEFGHIJKLMNOPQR\n")) << pinged.output;
  EXPECT_NE(pinged.output.find("ping data: rdma-ping-57: zABCDEFGHIJKLMNOP\n"), std::string::npos);
  EXPECT_TRUE(served.output.ends_with("server ping data: rdma-ping-59: BCDEFGHIJKLMNOPQR\n"))
      << served.output;
}

TEST_P(Ping, CarriesTheLargestSizeToAnAddressWithItsPort) {
  Listening listener(server({"-S", "65535", "-C", "3"}));
  EXPECT_TRUE(succeeded(run_command(
      as_client({"ping", "-c", "-a", listener.address.to_string(), "-C", "3", "-S", "65535", "-V"}))));
  EXPECT_TRUE(succeeded(listener.process.finish()));
}

TEST_P(Ping, TheServerFailsIfTheClientStopsShort) {
  Listening listener(server({"-C", "3"}));
  EXPECT_TRUE(succeeded(run_command(client(listener.address, {"-C", "2"}))));
  EXPECT_TRUE(failed_with(listener.process.finish(), "after 2 of 3 rounds"));
}

TEST_P(Ping, APingTooLargeForTheServerFailsBothSides) {
  Listening listener(server({}));
  EXPECT_TRUE(failed_with(run_command(client(listener.address, {"-C", "1", "-S", "65"})), target().host));
  EXPECT_TRUE(failed_with(listener.process.finish(), "the same -S"));
}

TEST_P(Ping, TheClientFailsWhenTheServerDiesOrIsNotThere) {
  Listening listener(server({}));
  ChildProcess endless = ChildProcess::command(client(listener.address, {"-v"}));
  endless.read_line();
  listener.process.kill();
  EXPECT_TRUE(failed_with(endless.finish(), target().host));
  EXPECT_TRUE(failed_with(run_command(client(listener.address, {"-C", "1"})), "connect to"));
}

TEST_P(Ping, ValidationCatchesAServerThatWritesNothingBack) {
  EndpointGroup<cli::Mailbox> group({.transports = target().server});
  const auto listener = group.create_server_endpoint();
  listener->bind(target().address());
  ChildProcess pinger = ChildProcess::command(client(listener->local_address(), {"-C", "1", "-V"}));
  const auto peer = listener->accept(patience);
  peer->set_patience(patience);
  peer->send(peer->receive());
  peer->send(peer->receive());
  EXPECT_TRUE(failed_with(pinger.finish(), "round 0 came back with other data"));
}

}  // namespace
}  // namespace verbena::test
