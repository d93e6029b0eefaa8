// These wait for the ten seconds that a close gives a peer.

#include <future>

#include "channel_test.hpp"
#include "support/slow_relay.hpp"

namespace verbena::test {
namespace {

class MessageClosingSlow : public ChannelTest {};
VERBENA_ON_EVERY_TARGET(MessageClosingSlow);

VERBENA_PEER(connect_and_wait) {
  EndpointGroup<MessageChannel> group({.transports = Target::parse(arguments.at(0)).client});
  const auto channel = group.create_endpoint();
  channel->connect(arguments.at(1), patience);
  tell_parent("connected");
  hear_parent();
}

TEST_P(MessageClosingSlow, AStoppedPeerEndsTheWaitAndTheResultSaysSo) {
  if (in_guest()) {
    GTEST_SKIP() << "the guest has no ten seconds to spare";
  }
  const auto listener = listen(servers);
  auto peer =
      ChildProcess::peer("connect_and_wait", {target().to_string(), listener->local_address().to_string()});
  const auto server = listener->accept(patience);
  ASSERT_EQ(peer.read_line(), "connected");
  peer.stop();
  send_numbered(*server, 100'000, 0);
  EXPECT_EQ(server->close().code(), Errc::unconfirmed);
  EXPECT_ERROR(throw server->error().value(), Errc::unconfirmed, "no progress");
}

TEST_P(MessageClosingSlow, OneMessageMayTakeLongerThanAStoppedPeerIsGiven) {
  if (target().client != Transport::tcp || target().host != "127.0.0.1") {
    GTEST_SKIP() << "the relay carries TCP on loopback";
  }
  constexpr std::size_t size = 12 * SlowRelay::one_megabit;
  const auto listener = listen(servers);
  const SlowRelay relay(listener->local_address().port());
  const auto client = connect(target().address(relay.port()));
  const auto server = listener->accept(patience);
  send_numbered(*client, size, 0);
  auto closing = std::async(std::launch::async, [&] { return client->close(); });
  EXPECT_TRUE(is_numbered(next_message(*server), size, 0));
  EXPECT_OK(closing.get());
}

}  // namespace
}  // namespace verbena::test
