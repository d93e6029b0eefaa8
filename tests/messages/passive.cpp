#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <vector>

#include "channel_test.hpp"

namespace verbena::test {
namespace {

class Messages : public ChannelTest {
 protected:
  // The sender disconnects as soon as it may, so this also shows that flush() tells the truth.
  static void stream(MessageChannel& from, MessageChannel& to, std::size_t count, std::size_t held_back = 0) {
    auto sending = std::async(std::launch::async, [&] {
      for (std::size_t number = 0; number < count; ++number) {
        send_numbered(from, mixed_size(number), number);
      }
      from.flush(patience).throw_if_failed();
      from.disconnect();
    });
    std::deque<Message> held;
    for (std::size_t number = 0; number < count; ++number) {
      held.push_back(next_message(to));
      ASSERT_TRUE(is_numbered(held.back(), mixed_size(number), number));
      if (held.size() > held_back) {
        held.pop_front();
      }
    }
    EXPECT_EQ(to.receive(patience).code(), Errc::disconnected);
    sending.get();
  }
};
VERBENA_ON_EVERY_TARGET(Messages);

TEST_P(Messages, EverySizeArrivesWholeInBothDirections) {
  const auto [client, server] = connect_pair();
  for (const std::size_t size : {0U, 1U, 55U, 56U, 57U, 4095U, 4096U, 4097U, 65'536U, 1'000'003U}) {
    send_numbered(*client, size, size);
    const Message request = next_message(*server);
    ASSERT_TRUE(is_numbered(request, size, size));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(request.bytes().data()) % 8, 0U);
    ASSERT_OK(server->send(request.bytes(), patience));
    ASSERT_TRUE(is_numbered(next_message(*client), size, size));
  }
}

TEST_P(Messages, SmallAndLargeOnesStayInOrder) {
  const auto [client, server] = connect_pair();
  stream(*client, *server, scaled(2000));
}

TEST_P(Messages, AnyWindowWorksWhileAllButOnePlaceIsHeld) {
  for (const std::uint32_t window : {1U, 2U, 5U, 64U}) {
    const auto [client, server] = connect_pair({}, {.window = window});
    stream(*client, *server, window + scaled(200), window - 1);
  }
}

TEST_P(Messages, TheSmallestQueuesAndNoInlineDataAreEnough) {
  sizes = {.sends = 1, .receives = 3 + spare_message_receives, .inline_bytes = 0};
  const auto [client, server] = connect_pair({.window = 3}, {.small_message_size = 0, .window = 3});
  stream(*client, *server, 10 + scaled(200));
}

TEST_P(Messages, InlineAndOtherFramesShareASendQueueOfAnyDepth) {
  // The wide window lets the sender run far ahead of its few places.
  for (const std::uint32_t sends : {2U, 9U, 16U, 31U, 400U}) {
    sizes = {.sends = sends};
    const auto [client, server] = connect_pair({.window = 8}, {.window = 300});
    const auto size_of = [](std::size_t number) { return number % 7 < 2 ? 8 : 2000 + number; };
    const std::size_t count = 40 + scaled(200);
    for (std::size_t number = 0; number < count; ++number) {
      send_numbered(*client, size_of(number), number);
    }
    for (std::size_t number = 0; number < count; ++number) {
      ASSERT_TRUE(is_numbered(next_message(*server), size_of(number), number)) << sends;
    }
  }
}

TEST_P(Messages, BothSidesStreamAtOnce) {
  const auto [client, server] = connect_pair({.window = 8}, {.small_message_size = 100, .window = 5});
  const std::size_t count = scaled(1000);
  const auto exchange = [count](MessageChannel& channel) {
    for (std::size_t number = 0; number < count + 4; ++number) {
      if (number < count) {
        send_numbered(channel, mixed_size(number), number);
      }
      if (number >= 4) {
        ASSERT_TRUE(is_numbered(next_message(channel), mixed_size(number - 4), number - 4));
      }
    }
  };
  auto other = std::async(std::launch::async, exchange, std::ref(*server));
  exchange(*client);
  other.get();
}

TEST_P(Messages, AFullWindowHoldsTheSenderBackUntilOneIsReleased) {
  const auto [client, server] = connect_pair({}, {.window = 16});
  std::vector<Message> held;
  for (std::size_t number = 0; number < 16; ++number) {
    send_numbered(*client, 8, number);
    held.push_back(next_message(*server));
  }
  EXPECT_EQ(client->send(make_pattern(8, 99), 0s).code(), Errc::timed_out);
  EXPECT_EQ(client->send(make_pattern(8, 99), a_moment).code(), Errc::timed_out);

  for (std::size_t number = 16; number < 100; ++number) {
    held[7].release();
    send_numbered(*client, 8, number);
    held[7] = next_message(*server);
    ASSERT_TRUE(is_numbered(held[7], 8, number));
  }
  EXPECT_TRUE(is_numbered(held[0], 8, 0));
  EXPECT_TRUE(is_numbered(held[15], 8, 15));
  EXPECT_EQ(client->counters().receiver_not_ready, 0U);
}

TEST_P(Messages, ASenderThatNeverListensHasRoomForEveryUpdate) {
  const auto [client, server] = connect_pair({}, {.window = 16});
  for (std::size_t number = 0; number < 16; ++number) {
    send_numbered(*client, number < 8 ? 5000 : 8, number);
  }
  for (std::size_t number = 0; number < 16; ++number) {
    ASSERT_TRUE(is_numbered(next_message(*server), number < 8 ? 5000 : 8, number));
  }
  ASSERT_OK(server->flush(patience));
  ASSERT_OK(client->flush(patience));
  EXPECT_FALSE(server->error());
}

TEST_P(Messages, OneBeyondTheReceiversLimitIsRefusedAndTheChannelGoesOn) {
  for (const std::uint32_t limit : {10U, 100'000U}) {
    const auto [client, server] = connect_pair({}, {.max_message_size = limit});
    EXPECT_EQ(client->max_send_size(), limit);
    EXPECT_EQ(client->send(make_pattern(limit + 1, 0), patience).code(), Errc::message_too_large);
    send_numbered(*client, limit, 1);
    EXPECT_TRUE(is_numbered(next_message(*server), limit, 1));
  }
}

TEST_P(Messages, OnesLongerThanTheReadAheadGoOneAtATime) {
  if (in_guest()) {
    GTEST_SKIP() << "megabytes are too slow under emulation";
  }
  constexpr std::size_t size = 5U << 20U;
  const auto [client, server] = connect_pair();
  const auto message = make_pattern(size, 1);
  ASSERT_OK(client->send(message, patience));
  EXPECT_EQ(client->send(message, 0s).code(), Errc::timed_out);
  EXPECT_EQ(client->flush(0s).code(), Errc::timed_out);
  const Message first = next_message(*server);
  ASSERT_OK(client->send(message, patience));
  EXPECT_TRUE(same_bytes(next_message(*server).bytes(), message));
  EXPECT_TRUE(same_bytes(first.bytes(), message));
}

TEST_P(Messages, WhatArrivedComesOutBeforeTheDisconnect) {
  const auto [client, server] = connect_pair();
  EXPECT_EQ(server->receive(0s).code(), Errc::timed_out);
  send_numbered(*client, 10, 0);
  send_numbered(*client, 1000, 1);
  ASSERT_OK(client->flush(patience));
  client->disconnect();
  ASSERT_TRUE(server->wait_for_disconnect(patience));

  EXPECT_EQ(server->send({}, patience).code(), Errc::disconnected);
  EXPECT_TRUE(is_numbered(next_message(*server), 10, 0));
  EXPECT_TRUE(is_numbered(next_message(*server), 1000, 1));
  EXPECT_ERROR(next_message(*server), Errc::disconnected, "receive a message");
}

TEST_P(Messages, CloseWakesABlockedSenderAndABlockedReceiver) {
  const Pair pair = connect_pair({}, {.window = 1});
  send_numbered(*pair.client, 1, 0);
  const Message held = next_message(*pair.server);
  auto sending = std::async(std::launch::async, [&] { return pair.client->send({}, patience).code(); });
  auto receiving = std::async(std::launch::async, [&] { return pair.server->receive(patience).code(); });
  EXPECT_EQ(sending.wait_for(a_moment), std::future_status::timeout);
  pair.client->close();
  EXPECT_EQ(sending.get(), Errc::closed);
  EXPECT_EQ(receiving.get(), Errc::disconnected);
}

TEST_P(Messages, AMessageOutlivesItsChannelAndItsGroup) {
  Pair pair = connect_pair();
  send_numbered(*pair.client, 100, 0);
  send_numbered(*pair.client, 100'000, 1);
  const Message small = next_message(*pair.server);
  const Message large = next_message(*pair.server);
  pair = {};
  servers.close();
  EXPECT_TRUE(is_numbered(small, 100, 0));
  EXPECT_TRUE(is_numbered(large, 100'000, 1));
}

TEST_P(Messages, TheLastReleaseFreesWhatAnEndedChannelLeftBehind) {
  const auto listener = listen(servers);
  const auto outlive_a_channel = [&] {
    EndpointGroup<MessageChannel> group;  // Its memory has a descriptor of its own.
    const auto client = group.create_endpoint();
    client->connect(listener->local_address(), patience, connect_options());
    const auto server = listener->accept(patience);
    server->send("kept", patience).throw_if_failed();
    return next_message(*client);
  };
  outlive_a_channel();
  const std::size_t descriptors = descriptor_count();
  std::array<Message, 10> held;
  std::ranges::generate(held, outlive_a_channel);
  for (Message& message : held) {
    EXPECT_EQ(message.text(), "kept");
    message.release();
  }
  EXPECT_TRUE(eventually([&] { return descriptor_count() <= descriptors; }));
}

TEST_P(Messages, RoundTripsCarryTheCreditsAndNeedNoUpdate) {
  const auto [client, server] = connect_pair();
  constexpr std::size_t count = 200;
  for (std::size_t number = 0; number < count; ++number) {
    send_numbered(*client, 8, number);
    ASSERT_OK(server->send(next_message(*server).bytes(), patience));
    ASSERT_TRUE(is_numbered(next_message(*client), 8, number));
  }
  EXPECT_EQ(client->counters().sends_posted, count);
  EXPECT_EQ(server->counters().sends_posted, count);
}

TEST_P(Messages, ACompletionQueueThatIsSharedIsRefused) {
  struct Sharing final : EndpointGroup<MessageChannel> {
    ~Sharing() override { close_for_destruction(); }
    QueueAssignment create_completion_queue(Endpoint&, const Device& device, std::uint32_t) override {
      return {.queue = CompletionQueue(device), .use = QueueUse::shared};
    }
  } group;
  const auto listener = listen(servers);
  EXPECT_ERROR(group.create_endpoint()->connect(listener->local_address(), patience, connect_options()),
               Errc::unsupported, "completion queue of its own");
}

TEST_P(Messages, AReceivePostedBehindTheChannelsBackEndsItWithTheReason) {
  const Buffer stray = clients.allocate(64);
  const auto listener = listen(servers);
  ConnectOptions options = connect_options();
  options.set_up = [&](Endpoint& endpoint) { endpoint.post_receive(receive(stray)).throw_if_failed(); };
  const auto client = clients.create_endpoint();
  client->connect(listener->local_address(), patience, options);
  const auto server = listener->accept(patience);
  for (std::size_t number = 0; number < client_options.window + spare_message_receives; ++number) {
    send_numbered(*server, 8, number);
    ASSERT_TRUE(is_numbered(next_message(*client), 8, number));
  }
  send_numbered(*server, 8, 0);
  EXPECT_EQ(client->receive(patience).code(), Errc::invalid_state);
  EXPECT_ERROR(throw client->error().value(), Errc::invalid_state, "set-up handler");
}

TEST_P(Messages, CallsBeforeTheConnectionFail) {
  const auto channel = clients.create_endpoint();
  EXPECT_EQ(channel->send({}, patience).code(), Errc::not_connected);
  EXPECT_EQ(channel->receive(patience).code(), Errc::not_connected);
  EXPECT_ERROR(channel->max_send_size(), Errc::not_connected);
  channel->close();
  EXPECT_EQ(channel->flush(patience).code(), Errc::closed);
}

TEST_P(Messages, AWindowThatTheQueueCannotHoldNamesTheRemedy) {
  const auto listener = listen(servers);
  EXPECT_ERROR(connect(listener->local_address(), {.window = 1000}), Errc::invalid_argument,
               "raise queue_sizes.receives");
}

TEST_P(Messages, AThreadlessGroupWorksToo) {
  const auto listener = listen(servers);
  EndpointGroup<MessageChannel> group({.threadless = true});
  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), patience, connect_options());
  stream(*client, *listener->accept(patience), scaled(200));
}

TEST_P(Messages, AWaitNoticesWhatAHookOfItsThreadlessGroupHasTakenIn) {
  class Hooked : public MessageChannel {
   public:
    std::function<void()> hook = [] {};

   private:
    void on_connected() override { hook(); }
  };
  const auto listener = listen(servers);
  EndpointGroup<Hooked> group({.threadless = true});
  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), patience, connect_options());
  const auto server = listener->accept(patience);
  const auto other = group.create_endpoint();
  other->hook = [&] {
    send_numbered(*server, 8, 0);
    send_numbered(*server, 8, 1);
    ASSERT_OK(server->flush(patience));
    EXPECT_TRUE(is_numbered(client->receive(patience, WaitMode::spin).throw_if_failed(), 8, 0));
  };
  other->start_connect(listener->local_address(), patience, connect_options());
  const Deadline deadline = Clock::now() + patience;
  EXPECT_TRUE(is_numbered(client->receive(deadline).throw_if_failed(), 8, 1));
  EXPECT_LT(Clock::now(), deadline);
}

TEST_P(Messages, ALoopThatLeavesAfterArmHasSpunStrandsNoWaitingThread) {
  const auto listener = listen(servers);
  EndpointGroup<MessageChannel> group({.threadless = true});
  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), patience, connect_options());
  const auto server = listener->accept(patience);
  const Deadline deadline = Clock::now() + patience;
  for (std::size_t round = 0; round < scaled(600); ++round) {
    auto receiving = std::async(std::launch::async, [&] {
      return is_numbered(client->receive(deadline, WaitMode::sleep).throw_if_failed(), 8, round);
    });
    std::atomic<bool> is_sending = false;
    auto sending = std::async(std::launch::async, [&] {
      is_sending = true;
      send_numbered(*server, 8, round);
    });
    do {
      group.progress();
    } while (!group.arm() && !is_sending);
    sending.get();
    ASSERT_TRUE(receiving.get());
    ASSERT_LT(Clock::now(), deadline);
  }
}

constexpr std::size_t spun_size = 16 * 1024;
constexpr std::size_t spun_messages = 400;

VERBENA_PEER(post_and_spin) {
  EndpointGroup<MessageChannel> group({.transports = Target::parse(arguments.at(0)).client});
  const auto channel = group.create_endpoint();
  channel->connect(arguments.at(1), patience);
  const Buffer buffer = channel->allocate(spun_size, {.access = Access::remote_read});
  for (std::size_t number = 0; number < spun_messages; ++number) {
    std::ranges::copy(make_pattern(spun_size, number), buffer.bytes().begin());
    channel->post(send(buffer), patience, WaitMode::spin).throw_if_failed();
    channel->wait_for_requests(0, patience, WaitMode::spin).throw_if_failed();
  }
}

// On SoftiWARP every completion wakes the service, which leaves the queue to a call that is waiting.
TEST_P(Messages, ASpinningCallNoticesWhatTheServiceHasLeftToIt) {
  const auto listener = listen(servers);
  auto peer =
      ChildProcess::peer("post_and_spin", {target().to_string(), listener->local_address().to_string()});
  const auto server = listener->accept(patience);
  const Buffer inbox = server->allocate(spun_size, {.access = Access::local_write | Access::remote_write});
  // They share one deadline, since a call that has missed its message still finds it as the time runs out.
  const Deadline deadline = Clock::now() + patience;
  for (std::size_t number = 0; number < spun_messages; ++number) {
    const Message message = server->receive_into(inbox, 0, deadline, WaitMode::spin).throw_if_failed();
    ASSERT_TRUE(is_numbered(message, spun_size, number));
  }
  EXPECT_EQ(peer.wait(), 0);
}

VERBENA_PEER(offer_and_wait) {
  EndpointGroup<MessageChannel> group({.transports = Target::parse(arguments.at(0)).client});
  const auto channel = group.create_endpoint();
  channel->connect(arguments.at(1), patience);
  send_numbered(*channel, 100'000, 0);
  hear_parent();
}

TEST_P(Messages, ThePeersDeathEndsAWait) {
  const auto listener = listen(servers);
  auto peer =
      ChildProcess::peer("offer_and_wait", {target().to_string(), listener->local_address().to_string()});
  const auto server = listener->accept(patience);
  EXPECT_TRUE(is_numbered(next_message(*server), 100'000, 0));
  peer.kill();
  EXPECT_EQ(server->receive(patience).code(), Errc::connection_reset);
}

}  // namespace
}  // namespace verbena::test
