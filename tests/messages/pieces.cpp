#include <array>
#include <string>
#include <vector>

#include "channel_test.hpp"

namespace verbena::test {
namespace {

class MessagePieces : public ChannelTest {};
VERBENA_ON_EVERY_TARGET(MessagePieces);

class QuotingChannel : public ActiveMessageChannel {
  void on_message(Message message) override { try_send({"<", message.bytes(), ">"}).throw_if_failed(); }
};

TEST_P(MessagePieces, ArriveAsOneMessageWhicheverWayItTravels) {
  const auto [client, server] = connect_pair();
  // The second large message finds an eager ring, where the transport has those.
  for (const std::size_t size : {3U, 56U, 57U, 4096U, 4097U, 100'000U, 100'000U, 3'000'000U}) {
    const auto whole = make_pattern(size, size);
    const std::span bytes(whole);
    const std::vector<MessagePiece> pieces{
        bytes.first(1), {}, bytes.subspan(1, size / 2), bytes.subspan(1 + size / 2)};
    ASSERT_OK(client->send(pieces, patience));
    EXPECT_TRUE(is_numbered(next_message(*server), size, size));
    ASSERT_OK(server->send("next", patience));
    next_message(*client);
  }
}

TEST_P(MessagePieces, MayBeBytesOrTextOrNone) {
  const auto [client, server] = connect_pair();
  const std::array header{std::byte{'#'}};
  ASSERT_OK(client->send({header, std::string("one "), "two"}, patience));
  EXPECT_EQ(next_message(*server).text(), "#one two");
  ASSERT_OK(client->send(std::span<const MessagePiece>(), patience));
  EXPECT_EQ(next_message(*server).size(), 0U);
}

TEST_P(MessagePieces, CountTogetherAgainstThePeersLimits) {
  const auto [client, server] = connect_pair({}, {.max_message_size = 5, .window = 1});
  EXPECT_EQ(client->send({"abc", "def"}, patience).code(), Errc::message_too_large);
  ASSERT_OK(client->send({"abc", "de"}, patience));
  EXPECT_EQ(client->send({"f", "g"}, Clock::duration::zero()).code(), Errc::timed_out);
  EXPECT_EQ(next_message(*server).text(), "abcde");
  ASSERT_OK(client->send({"h", "i"}, patience));
  EXPECT_EQ(next_message(*server).text(), "hi");
}

TEST_P(MessagePieces, GoFromAnActiveChannel) {
  ActiveEndpointGroup<QuotingChannel> group;
  const auto listener = listen(group);
  const auto client = connect(listener->local_address());
  for (const std::string& text : {std::string("short"), std::string(10'000, 'x')}) {
    ASSERT_OK(client->send(text, patience));
    EXPECT_EQ(next_message(*client).text(), "<" + text + ">");
  }
}

}  // namespace
}  // namespace verbena::test
