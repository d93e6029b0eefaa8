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

TEST_P(DuplexChannels, ASendThatTimesOutSaysThatNeitherSideReceives) {
  const Pair pair = connect_pair({.window = 1}, {.window = 1});
  ASSERT_OK(pair.client->send("one", patience));
  ASSERT_OK(pair.server->send("one", patience));
  ASSERT_OK(pair.server->flush(patience));
  EXPECT_ERROR(pair.client->send("two", a_moment).throw_if_failed(), Errc::timed_out,
               "neither side has received");
  EXPECT_EQ(next_message(*pair.server).text(), "one");
  EXPECT_OK(pair.client->send("two", patience));
}

}  // namespace
}  // namespace verbena::test
