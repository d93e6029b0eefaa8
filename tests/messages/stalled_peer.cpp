// A peer that is stopped, as in a debugger, or that dies. Only a call that can report it gives a message up.

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>

#include "channel_test.hpp"

namespace verbena::test {
namespace {

constexpr std::array<std::size_t, 4> last_sizes{100, 9000, 8, 20'000};

/// Once the parent speaks, it expects the last messages and an orderly end.
VERBENA_PEER(late_receiver) {
  const Target target = Target::parse(arguments.at(0));
  EndpointGroup<MessageChannel> group({.transports = target.server});
  const auto listener = group.create_server_endpoint();
  listener->bind(target.address());
  tell_parent(listener->local_address().to_string());
  const auto channel = listener->accept(patience);
  tell_parent("accepted");
  hear_parent();
  for (const std::size_t size : last_sizes) {
    EXPECT_TRUE(is_numbered(next_message(*channel), size, size));
  }
  EXPECT_EQ(channel->receive(patience).code(), Errc::disconnected);
}

class DeafChannel : public ActiveMessageChannel {
  void on_message(Message /*message*/) override {}
};

Result send_one(MessageChannel& channel, std::span<const std::byte> bytes) {
  return channel.send(bytes, patience);
}
Result send_one(ActiveMessageChannel& channel, std::span<const std::byte> bytes) {
  return channel.try_send(bytes);
}

class StalledMessagePeer : public ChannelTest {
 protected:
  void SetUp() override {
    ChannelTest::SetUp();
    if (in_guest()) {
      GTEST_SKIP() << "these wait for seconds, which the guest cannot spare";
    }
  }

  /// Connects to a new receiver, stops that, and sends it the last messages.
  template <typename Channel>
  std::shared_ptr<Channel> send_to_stopped_peer(EndpointGroup<Channel>& group) {
    receiver.emplace(ChildProcess::peer("late_receiver", {target().to_string()}));
    auto channel = group.create_endpoint();
    channel->connect(receiver->read_line(), patience, connect_options());
    receiver->read_line();
    receiver->stop();
    for (const std::size_t size : last_sizes) {
      EXPECT_OK(send_one(*channel, make_pattern(size, size)));
    }
    return channel;
  }

  void expect_all_to_arrive() {
    receiver->signal(SIGCONT);
    EXPECT_EQ(receiver->wait(), 0);
  }

  std::optional<ChildProcess> receiver;
};
VERBENA_ON_EVERY_TARGET(StalledMessagePeer);

TEST_P(StalledMessagePeer, ADroppedChannelDeliversInTheBackgroundAndThenLeavesNothing) {
  {  // The descriptors that a first connection opens for the device and its memory stay.
    const auto first = send_to_stopped_peer(clients);
    first->disconnect();
    expect_all_to_arrive();
    receiver.reset();
  }
  const std::size_t descriptors = descriptor_count();
  send_to_stopped_peer(clients);
  expect_all_to_arrive();
  receiver.reset();
  EXPECT_TRUE(eventually([&] { return descriptor_count() <= descriptors; }));
}

TEST_P(StalledMessagePeer, SoDoesOneThatOutlivesItsGroup) {
  std::shared_ptr<MessageChannel> channel;
  {
    EndpointGroup<MessageChannel> group;
    channel = send_to_stopped_peer(group);
  }
  EXPECT_EQ(channel->send({}, patience).code(), Errc::closed);
  EXPECT_EQ(channel->close().code(), Errc::unconfirmed);
  expect_all_to_arrive();
  EXPECT_TRUE(eventually([&] { return channel->close().is_success(); }));
}

TEST_P(StalledMessagePeer, SoDoesOneOfAnActiveGroupThatIsDestroyed) {
  for (const bool threadless : {false, true}) {
    {
      ActiveEndpointGroup<DeafChannel> group({.group = {.threadless = threadless}});
      send_to_stopped_peer(group);
    }
    expect_all_to_arrive();
  }
}

TEST_P(StalledMessagePeer, ADropWaitsWhileThePeerCouldStillReadTheApplicationsMemory) {
  const Buffer message = clients.allocate(100, {.access = Access::remote_read});
  auto channel = send_to_stopped_peer(clients);
  ASSERT_OK(channel->post(send(message), patience));
  auto dropping = std::async(std::launch::async, [&] { channel.reset(); });
  EXPECT_EQ(dropping.wait_for(2s), std::future_status::timeout);
  receiver->kill();
  EXPECT_EQ(dropping.wait_for(patience), std::future_status::ready);
}

TEST_P(StalledMessagePeer, AThreadlessGroupStaysArmedWhileOneOfItsChannelsCloses) {
  ActiveEndpointGroup<DeafChannel> group({.group = {.threadless = true}});
  const auto listener = listen(servers);
  const std::array own{group.create_endpoint(), group.create_endpoint()};
  std::vector<std::shared_ptr<MessageChannel>> others;
  for (const auto& channel : own) {
    channel->connect(listener->local_address(), patience, connect_options());
    others.push_back(listener->accept(patience));
  }
  ASSERT_OK(own[0]->try_send("last"));
  ASSERT_TRUE(eventually([&] { return group.progress() == 0 && group.arm(); }));
  own[0]->close();
  ASSERT_OK(others[1]->send("next", patience));
  EXPECT_TRUE(is_readable(group.descriptor(), patience));
}

TEST_P(StalledMessagePeer, AThreadlessGroupWakesForWhatClosingAChannelHasLeftUndone) {
  class Watched : public DeafChannel {
   public:
    bool has_disconnected = false;

   private:
    void on_disconnected() override { has_disconnected = true; }
  };
  ActiveEndpointGroup<Watched> group({.group = {.threadless = true}});
  const auto settles = [&] { return group.progress() == 0 && group.arm(); };
  const auto listener = listen(servers);
  const auto own = group.create_endpoint();
  own->connect(listener->local_address(), patience, connect_options());
  const auto other = listener->accept(patience);
  ASSERT_TRUE(eventually(settles));
  other->close();
  ASSERT_TRUE(is_readable(group.descriptor(), patience));
  own->close();
  while (!own->has_disconnected) {
    ASSERT_TRUE(is_readable(group.descriptor(), patience));
    ASSERT_TRUE(eventually(settles));
  }
}

/// Takes two messages, and is gone at once.
VERBENA_PEER(vanishing_receiver) {
  EndpointGroup<MessageChannel> group({.transports = Target::parse(arguments.at(0)).client});
  const auto channel = group.create_endpoint();
  channel->connect(arguments.at(1), patience);
  next_message(*channel);
  next_message(*channel);
  tell_parent("taken");
  hear_parent();
  ::_exit(0);
}

TEST_P(StalledMessagePeer, WhatThePeerTookBeforeItDiedCountsAsDelivered) {
  if (!target().is_software()) {
    GTEST_SKIP() << "an adapter does not tell which unsignaled requests had succeeded";
  }
  const auto listener = listen(servers);
  for (int round = 0; round < 8; ++round) {
    SCOPED_TRACE(round);
    const bool flushes = (round & 1) != 0;
    const bool knows_of_the_end = (round & 2) != 0;
    const bool sends_one_more = (round & 4) != 0;
    auto peer = ChildProcess::peer("vanishing_receiver",
                                   {target().to_string(), listener->local_address().to_string()});
    const auto channel = listener->accept(patience);
    send_numbered(*channel, 8, 0);
    send_numbered(*channel, 1000, 1);
    peer.read_line();
    peer.stop();
    if (sends_one_more) {
      send_numbered(*channel, 8, 2);
    }
    peer.kill();
    ASSERT_TRUE(!knows_of_the_end || channel->wait_for_disconnect(patience));
    if (flushes) {
      EXPECT_EQ(channel->flush(patience).code(), sends_one_more ? Errc::connection_reset : Errc::none);
    }
    EXPECT_EQ(channel->close().code(), sends_one_more ? Errc::unconfirmed : Errc::none);
  }
}

TEST_P(StalledMessagePeer, AlsoForAnActiveChannel) {
  if (!target().is_software()) {
    GTEST_SKIP() << "an adapter does not tell which unsignaled requests had succeeded";
  }
  ActiveEndpointGroup<DeafChannel> group;
  const auto listener = listen(group);
  auto peer =
      ChildProcess::peer("vanishing_receiver", {target().to_string(), listener->local_address().to_string()});
  const auto channel = listener->accept(patience);
  ASSERT_OK(channel->try_send("first"));
  ASSERT_OK(channel->try_send("last"));
  peer.read_line();
  peer.kill();
  ASSERT_TRUE(eventually([&] { return channel->is_closed(); }));
  EXPECT_OK(channel->close());
  EXPECT_OK(channel->try_flush());
}

VERBENA_PEER(exiting_sender) {
  EndpointGroup<MessageChannel> group({.transports = Target::parse(arguments.at(0)).client});
  auto channel = group.create_endpoint();
  channel->connect(arguments.at(1), patience);
  hear_parent();
  for (const std::size_t size : last_sizes) {
    send_numbered(*channel, size, size);
  }
  std::exit(0);  // NOLINT(concurrency-mt-unsafe): it is what is tested.
}

class StalledMessagePeerSlow : public StalledMessagePeer {};
VERBENA_ON_EVERY_TARGET(StalledMessagePeerSlow);

TEST_P(StalledMessagePeerSlow, AnExitWaitsForThePeerAndSaysSo) {
  receiver.emplace(ChildProcess::peer("late_receiver", {target().to_string()}));
  const std::string address = receiver->read_line();
  auto sender =
      ChildProcess::peer("exiting_sender", {target().to_string(), address}, {.captures_errors = true});
  receiver->read_line();
  receiver->stop();
  sender.write_line("send");
  const std::string notice = sender.read_error_line();
  EXPECT_NE(notice.find("messages to " + address), std::string::npos) << notice;
  EXPECT_THROW(sender.wait(2s), std::runtime_error);
  expect_all_to_arrive();
  EXPECT_EQ(sender.wait(), 0);
}

}  // namespace
}  // namespace verbena::test
