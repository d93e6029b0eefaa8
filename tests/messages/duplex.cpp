#include <array>
#include <future>

#include "channel_test.hpp"

namespace verbena::test {
namespace {

class DuplexChannels : public ChannelTest {
 protected:
  /// Sends on one thread and receives on another, at both ends.
  static void exchange(const Pair& pair, std::size_t count, WaitMode mode) {
    const auto send = [=](MessageChannel* channel) {
      for (std::size_t number = 0; number < count; ++number) {
        channel->send(make_pattern(mixed_size(number), number), patience, mode).throw_if_failed();
      }
      channel->flush(patience, mode).throw_if_failed();
    };
    const auto receive = [=](MessageChannel* channel) {
      for (std::size_t number = 0; number < count; ++number) {
        ASSERT_TRUE(
            is_numbered(channel->receive(patience, mode).throw_if_failed(), mixed_size(number), number));
      }
    };
    std::array threads{std::async(std::launch::async, send, pair.client.get()),
                       std::async(std::launch::async, send, pair.server.get()),
                       std::async(std::launch::async, receive, pair.client.get()),
                       std::async(std::launch::async, receive, pair.server.get())};
    for (std::future<void>& thread : threads) {
      thread.get();
    }
  }
};
VERBENA_ON_EVERY_TARGET(DuplexChannels);

TEST_P(DuplexChannels, BothSidesSendFarMoreThanAWindowWhileAnotherThreadReceives) {
  exchange(connect_pair({.window = 4}, {.window = 4}), scaled(400), WaitMode::spin_then_sleep);
  exchange(connect_pair(), scaled(400), WaitMode::sleep);
}

TEST_P(DuplexChannels, ASendKeepsItsTimeoutBesideAReceiveAndTheEndWakesBoth) {
  const Pair pair = connect_pair({}, {.window = 1});
  auto received = std::async(std::launch::async, [&] { return pair.client->receive(patience).code(); });
  ASSERT_OK(pair.client->send("fills the window", patience));
  EXPECT_EQ(pair.client->send("has no room", a_moment).code(), Errc::timed_out);
  auto sent = std::async(std::launch::async, [&] { return pair.client->send("waits", patience).code(); });
  EXPECT_EQ(sent.wait_for(a_moment), std::future_status::timeout);
  pair.server->close();
  EXPECT_EQ(received.get(), Errc::disconnected);
  EXPECT_EQ(sent.get(), Errc::disconnected);
}

TEST_P(DuplexChannels, BothSidesSendManyWindowsBeforeEitherReceives) {
  constexpr std::size_t count = 600;
  const auto size_of = [](std::size_t number) { return number % 3 == 0 ? 5000 : number % 100; };
  const auto run = [&](MessageChannel* channel) {
    for (std::size_t number = 0; number < count; ++number) {
      channel->send(make_pattern(size_of(number), number), patience).throw_if_failed();
    }
    const Buffer inbox = channel->allocate(5000);
    EXPECT_EQ(channel->receive_into(inbox, 1, patience).code(), Errc::message_too_large);
    const Message first = channel->receive(patience).throw_if_failed();
    for (std::size_t number = 1; number < count; ++number) {
      MessageResult next =
          number % 2 == 0 ? channel->receive(patience) : channel->receive_into(inbox, 0, patience);
      ASSERT_TRUE(is_numbered(std::move(next).throw_if_failed(), size_of(number), number));
    }
    EXPECT_TRUE(is_numbered(first, size_of(0), 0));
  };
  for (const std::uint32_t window : {2U, 64U}) {
    const Pair pair = connect_pair({.window = window}, {.window = window});
    auto server = std::async(std::launch::async, run, pair.server.get());
    run(pair.client.get());
    server.get();
  }
}

TEST_P(DuplexChannels, ASendSetsOnlySoMuchAsideAndThenSaysThatNeitherSideReceives) {
  constexpr std::size_t size = 512 << 10U;
  const MessageOptions options{.small_message_size = size, .window = 1};
  const Pair pair = connect_pair(options, options);
  ASSERT_OK(pair.client->send("fills the window", patience));
  const Message held = next_message(*pair.server);
  // Seven fit into 4 MiB, and the eighth stays in the window.
  auto sent = std::async(std::launch::async, [&] {
    for (std::size_t number = 0; number < 8; ++number) {
      pair.server->send(make_pattern(size, number), patience).throw_if_failed();
    }
    pair.server->flush(patience).throw_if_failed();
  });
  while (sent.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    ASSERT_EQ(pair.client->send("has no room", a_moment).code(), Errc::timed_out);
  }
  sent.get();
  EXPECT_ERROR(pair.client->send("has no room", a_moment).throw_if_failed(), Errc::timed_out,
               "neither side has received");
  EXPECT_EQ(pair.server->send("one too many", a_moment).code(), Errc::timed_out);
  for (std::size_t number = 0; number < 8; ++number) {
    EXPECT_TRUE(is_numbered(next_message(*pair.client), size, number));
  }
}

}  // namespace
}  // namespace verbena::test
