// Large messages that are written to an eager ring. Where there is none, they give the same results.

#include <array>
#include <deque>
#include <future>
#include <vector>

#include "channel_test.hpp"
#include "messages/wire.hpp"

namespace verbena::test {
namespace {

using messages::eager_ring_size;

class EagerMessages : public ChannelTest {
 protected:
  static bool has_rings(const Pair& pair) {
    const auto takes_part = [](const MessageChannel& channel) {
      return channel.capabilities().iwarp_framing && !channel.capabilities().pins_memory;
    };
    return takes_part(*pair.client) && takes_part(*pair.server);
  }

  static void echo(const Pair& pair, std::size_t size, std::size_t number) {
    send_numbered(*pair.client, size, number);
    ASSERT_OK(pair.server->send(next_message(*pair.server).bytes(), patience));
    ASSERT_TRUE(is_numbered(next_message(*pair.client), size, number));
  }

  /// Each side has been granted a ring, and knows it.
  Pair connect_with_rings() {
    Pair pair = connect_pair();
    echo(pair, 5000, 0);
    echo(pair, 8, 1);
    return pair;
  }

  /// Writes, frames, reads and updates.
  static std::uint64_t requests_of(const Pair& pair) {
    return pair.client->counters().sends_posted + pair.server->counters().sends_posted;
  }
};
VERBENA_ON_EVERY_TARGET(EagerMessages);

TEST_P(EagerMessages, EachCrossesTheWireOnceWithNoRequestFromItsReceiver) {
  const Pair pair = connect_with_rings();
  if (!has_rings(pair)) {
    GTEST_SKIP() << "a fetch needs no help from the peer here";
  }
  send_numbered(*pair.client, 5000, 0);
  const std::uint64_t before = pair.server->counters().sends_posted;
  EXPECT_OK(pair.client->flush(patience));
  EXPECT_TRUE(is_numbered(next_message(*pair.server), 5000, 0));
  EXPECT_EQ(pair.server->counters().sends_posted, before);

  for (const std::size_t size : {4097U, 65'536U, 65'537U, messages::largest_eager_message}) {
    const std::uint64_t requests = requests_of(pair);
    for (std::size_t number = 0; number < 20; ++number) {
      echo(pair, size, number);
    }
    EXPECT_EQ(requests_of(pair) - requests, 20U * 4) << size;
  }
}

TEST_P(EagerMessages, AStreamThatOutrunsTheRingStaysWholeAndInOrder) {
  if (in_guest()) {
    GTEST_SKIP() << "megabytes are too slow under emulation";
  }
  const Pair pair = connect_with_rings();
  constexpr std::array<std::size_t, 7> lengths{250'001, 8, 262'144, 4097, 200'000, 1'100'000, 131'072};
  const std::size_t count = 40 + scaled(60);
  auto sending = std::async(std::launch::async, [&] {
    for (std::size_t number = 0; number < count; ++number) {
      send_numbered(*pair.client, lengths.at(number % lengths.size()), number);
    }
  });
  std::deque<Message> held;
  for (std::size_t number = 0; number < count + 30; ++number) {
    if (number < count) {
      held.push_back(next_message(*pair.server));
    }
    if (const std::size_t oldest = number - 30; number >= 30) {
      ASSERT_TRUE(is_numbered(held.front(), lengths.at(oldest % lengths.size()), oldest));
      held.pop_front();
    }
  }
  sending.get();
}

TEST_P(EagerMessages, TheyCanBePostedAndReceivedIntoPlace) {
  const Pair pair = connect_with_rings();
  constexpr std::size_t size = 20'000;
  const Buffer source = clients.allocate(size, {.access = Access::remote_read});
  const Buffer target = servers.allocate(size, {.access = Access::local_write | Access::remote_write});
  for (std::size_t number = 0; number < 3; ++number) {
    std::ranges::copy(make_pattern(size, number), source.bytes().begin());
    ASSERT_OK(pair.client->post(send(source), patience));
    EXPECT_EQ(pair.server->receive_into(target, 1, patience).code(), Errc::message_too_large);
    const Message message = pair.server->receive_into(target, 0, patience).throw_if_failed();
    EXPECT_EQ(message.bytes().data(), target.bytes().data());
    EXPECT_TRUE(is_numbered(message, size, number));
    ASSERT_OK(pair.client->wait_for_requests(0, patience));
  }
}

TEST_P(EagerMessages, OneThatIsLentDoesNotChangeAsTheRingIsUsedAgain) {
  const Pair pair = connect_with_rings();
  send_numbered(*pair.client, 9000, 7);
  const Message held = next_message(*pair.server);
  for (std::size_t number = 0; number < 3; ++number) {
    echo(pair, 9000, number);
  }
  EXPECT_TRUE(is_numbered(held, 9000, 7));
}

TEST_P(EagerMessages, OnesThatWaitInTheRingOutlastItsReturnAndTheConnection) {
  const Pair pair = connect_with_rings();
  if (!has_rings(pair)) {
    GTEST_SKIP() << "a fetch needs no help from the peer here";
  }
  const Buffer target = servers.allocate(eager_ring_size);
  send_numbered(*pair.client, 6000, 0);
  send_numbered(*pair.client, 7000, 1);
  const std::uint64_t before = pair.client->counters().sends_posted;
  EXPECT_TRUE(eventually([&] { return pair.client->counters().sends_posted > before; }, 10s));
  EXPECT_OK(pair.client->close());
  EXPECT_TRUE(is_numbered(pair.server->receive_into(target, 0, patience).throw_if_failed(), 6000, 0));
  EXPECT_TRUE(is_numbered(next_message(*pair.server), 7000, 1));
  EXPECT_EQ(pair.server->receive(patience).code(), Errc::disconnected);
}

}  // namespace
}  // namespace verbena::test
