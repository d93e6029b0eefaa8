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

TEST_P(MessageClosingSlow, OneMessageOrWriteMayTakeLongerThanAStoppedPeerIsGiven) {
  if (target().client != Transport::tcp || target().host != "127.0.0.1") {
    GTEST_SKIP() << "the relay carries TCP on loopback";
  }
  constexpr std::size_t size = 12 * SlowRelay::one_megabit;
  const auto listener = listen(servers);
  const SlowRelay for_message(listener->local_address().port());
  const auto sender = connect(target().address(for_message.port()));
  const auto receiver = listener->accept(patience);
  const SlowRelay for_write(listener->local_address().port());
  const auto writer = connect(target().address(for_write.port()));
  const auto owner = listener->accept(patience);

  const Buffer source = clients.allocate(size);
  fill_pattern(source.bytes(), 1);
  const Buffer place = servers.allocate(size, {.access = Access::local_write | Access::remote_write});
  ASSERT_OK(writer->post(write(source, owner->remote(place)), patience));
  send_numbered(*sender, size, 0);
  auto sender_closing = std::async(std::launch::async, [&] { return sender->close(); });
  auto writer_closing = std::async(std::launch::async, [&] { return writer->close(); });
  EXPECT_TRUE(is_numbered(next_message(*receiver), size, 0));
  EXPECT_OK(sender_closing.get());
  EXPECT_OK(writer_closing.get());
  owner->close();
  EXPECT_TRUE(has_pattern(place.bytes(), 1));
}

}  // namespace
}  // namespace verbena::test
