// Peers that are no message channel, or that break its rules.

#include <algorithm>
#include <vector>

#include "channel_test.hpp"
#include "messages/wire.hpp"

namespace verbena::test {
namespace {

class BadMessagePeers : public ChannelTest {
 protected:
  using Frame = std::vector<std::byte>;

  static Frame frame(const messages::FrameHeader& header, std::span<const std::byte> body = {}) {
    Frame bytes(messages::FrameHeader::size + body.size());
    header.encode(bytes.data());
    std::ranges::copy(body, bytes.begin() + messages::FrameHeader::size);
    return bytes;
  }
  static Frame offer(const RemoteBuffer& source) {
    return frame({.kind = messages::FrameKind::offer}, source.encode());
  }

  // Has a plain endpoint greet a channel properly, and then send `frames`.
  std::shared_ptr<MessageChannel> channel_sent(const std::vector<Frame>& frames) {
    const auto listener = listen(servers);
    ConnectOptions options = connect_options();
    options.parameters.private_data = greeting.encode();
    rogue_ = plain.create_endpoint();
    rogue_->connect(listener->local_address(), patience, options);
    for (const Frame& bytes : frames) {
      send_frame(bytes);
    }
    return listener->accept(patience);
  }

  void send_frame(const Frame& bytes) {
    rogue_->post_send(send_inline(bytes).signaled()).throw_if_failed();
    rogue_->wait_for_completion(patience).throw_if_failed();
  }

  void expect_ended(MessageChannel& channel, const std::string& cause) {
    EXPECT_EQ(channel.receive(patience).code(), Errc::protocol_error);
    EXPECT_EQ(channel.send({}, patience).code(), Errc::protocol_error);
    EXPECT_EQ(channel.flush(patience).code(), Errc::none);  // It had sent nothing.
    EXPECT_ERROR(throw static_cast<Endpoint&>(channel).error().value(), Errc::protocol_error, cause);
    EXPECT_TRUE(rogue_->wait_for_disconnect(patience));
  }

  Endpoint& rogue() { return *rogue_; }

  messages::Greeting greeting;
  EndpointGroup<> plain;

 private:
  std::shared_ptr<Endpoint> rogue_;
};
VERBENA_ON_EVERY_TARGET(BadMessagePeers);

TEST_P(BadMessagePeers, AClientWithNoGreetingIsTurnedAway) {
  const auto listener = listen(servers);
  EXPECT_ERROR(plain.create_endpoint()->connect(listener->local_address(), patience, connect_options()),
               Errc::rejected);
  EXPECT_OK(connect(listener->local_address())->send({}, patience));
}

TEST_P(BadMessagePeers, AServerWithNoGreetingFailsTheFirstCall) {
  const auto listener = listen(plain);
  const auto client = connect(listener->local_address());
  EXPECT_EQ(client->send({}, patience).code(), Errc::protocol_error);
  EXPECT_ERROR(throw client->error().value(), Errc::protocol_error, "not a message channel");
}

TEST_P(BadMessagePeers, AMalformedFrameEndsTheChannelAfterTheGoodOnes) {
  const auto channel = channel_sent({frame({}, make_pattern(5, 0)), Frame(3), frame({})});
  EXPECT_TRUE(is_numbered(next_message(*channel), 5, 0));
  expect_ended(*channel, "malformed");
}

TEST_P(BadMessagePeers, AcknowledgingWhatWasNeverSentEndsTheChannel) {
  expect_ended(*channel_sent({frame({.credits = 1})}), "more than was sent");
  expect_ended(*channel_sent({frame({.fetched = 1})}), "more than was sent");
}

TEST_P(BadMessagePeers, SendingWithoutCreditEndsTheChannel) {
  server_options.window = 1;
  const auto channel = channel_sent({frame({}), frame({})});
  const Message held = next_message(*channel);
  expect_ended(*channel, "without credit");
}

TEST_P(BadMessagePeers, FramesThatComeOneAtATimeAreCheckedAsStrictly) {
  Frame reserved = frame({});
  reserved.back() = std::byte{1};
  expect_ended(*channel_sent({reserved}), "malformed");
  expect_ended(*channel_sent({Frame{std::byte{1}}}), "malformed");

  server_options.window = 3;
  const auto channel = channel_sent({});
  std::vector<Message> held;
  while (held.size() < 3) {
    send_frame(frame({}));
    held.push_back(next_message(*channel));
  }
  send_frame(frame({}));
  expect_ended(*channel, "without credit");
}

TEST_P(BadMessagePeers, ExceedingTheSizeLimitEndsTheChannel) {
  server_options.max_message_size = 10;
  expect_ended(*channel_sent({frame({}, make_pattern(11, 0))}), "max_message_size");
  expect_ended(*channel_sent({offer({.length = 11})}), "max_message_size");
  expect_ended(*channel_sent({offer({.length = std::uint64_t{1} << 32U})}), "max_message_size");
  expect_ended(*channel_sent({offer({.length = 0})}), "empty");
}

TEST_P(BadMessagePeers, UsingAnEagerRingThatWasNotGrantedEndsTheChannel) {
  const auto eager = [](messages::EagerPlace place) {
    return frame({.kind = messages::FrameKind::eager}, place.encode());
  };
  expect_ended(*channel_sent({eager({.offset = 0, .size = 5000})}), "outside its eager ring");
  expect_ended(*channel_sent({eager({.offset = 0, .size = 0})}), "empty");
  const RemoteBuffer ring{.length = messages::eager_ring_size};
  expect_ended(*channel_sent({frame({.kind = messages::FrameKind::grant, .fetched = 1}, ring.encode())}),
               "more than was sent");
}

TEST_P(BadMessagePeers, AMessageBeyondTheEndOfTheEagerRingEndsTheChannel) {
  greeting.uses_eager_rings = true;
  const auto channel = channel_sent({});
  if (!channel->capabilities().iwarp_framing || channel->capabilities().pins_memory) {
    GTEST_SKIP() << "there are no eager rings here";
  }
  const Buffer memory = plain.allocate(5000, {.access = Access::local_write | Access::remote_read});
  ASSERT_OK(rogue().post_receive(receive(memory)));
  send_frame(offer(rogue().remote(memory)));
  EXPECT_EQ(next_message(*channel).size(), 5000U);
  EXPECT_TRUE(rogue().wait_for_completion(patience).throw_if_failed().is_receive());
  EXPECT_EQ(memory.bytes().front(), std::byte{static_cast<std::uint8_t>(messages::FrameKind::grant)});
  send_frame(frame({.kind = messages::FrameKind::eager},
                   messages::EagerPlace{.offset = messages::eager_ring_size - 4999, .size = 5000}.encode()));
  EXPECT_EQ(channel->receive(patience).code(), Errc::protocol_error);
  EXPECT_ERROR(throw channel->error().value(), Errc::protocol_error, "outside its eager ring");
}

TEST_P(BadMessagePeers, AnOfferThatCannotBeReadEndsTheChannelAndHidesWhatFollows) {
  const auto channel = channel_sent({offer({.address = 4096, .key = 12345, .length = 5000}), frame({})});
  const Errc cause = channel->receive(patience).code();
  EXPECT_NE(cause, Errc::none);
  EXPECT_NE(cause, Errc::timed_out);
  EXPECT_FALSE(channel->is_connected());
}

}  // namespace
}  // namespace verbena::test
