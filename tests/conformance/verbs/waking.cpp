// Who is woken, for what, and how often. These count wake-ups, and never time them.

#include <atomic>
#include <csignal>
#include <thread>

#include "support/verbs/remote_end.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

VERBENA_PEER(sends_when_told) {
  std::vector<Side> sides;
  while (sides.size() < std::stoul(arguments.at(2))) {
    hear_parent();
    sides.push_back(Side::dial(Target::parse(arguments.at(0)), port_from_line(arguments.at(1))));
  }
  for (std::string line = hear_parent(); !line.empty(); line = hear_parent()) {
    const Side& side = sides.at(std::stoul(line));
    drain(side.sends);
    side.post(send({}).with_flags(side.queue.counters().sends_posted % 64 == 63 ? SendFlags::signaled
                                                                                : SendFlags::none));
  }
}

class Waking : public VerbsTest {
 protected:
  static constexpr int spare_receives = 8;

  void SetUp() override {
    VerbsTest::SetUp();
    if (!IsSkipped()) {
      REQUIRE_SOFTWARE_DEVICE();
    }
  }

  /// How often the device thread is woken during `action`, beyond what its timer accounts for.
  static std::ptrdiff_t device_wake_ups(const std::function<void()>& action) {
    constexpr auto tick = 2ms;
    const Deadline start = Clock::now();
    const std::size_t before = sleep_count_of("verbena-device");
    action();
    return static_cast<std::ptrdiff_t>(sleep_count_of("verbena-device") - before) -
           ((Clock::now() - start) / tick);
  }

  /// Accepts `count` connections of another process. They share one queue, and have receives to spare.
  void accept_many(std::size_t count) {
    const Listener listener(target());
    sender_.emplace(ChildProcess::peer(
        "sends_when_told", {target().to_string(), std::to_string(listener.port()), std::to_string(count)}));
    queue_ = CompletionQueue(Device::software(),
                             {.capacity = 1024, .channel = CompletionChannel(Device::software())});
    sides_.clear();
    while (sides_.size() < count) {
      sender_->write_line("connect");
      const Side& side = sides_.emplace_back(
          listener.accept({.queue = {.send_completions = queue_, .receive_completions = queue_}}));
      for (int spare = 0; spare < spare_receives; ++spare) {
        side.post(receive({}));
      }
    }
  }
  void have_sent(std::size_t index) {
    sides_.at(index).post(receive({}));
    sender_->write_line(std::to_string(index));
  }

  std::optional<ChildProcess> sender_;
  CompletionQueue queue_;
  std::vector<Side> sides_;
};
VERBENA_ON_EVERY_TARGET(Waking);

/// As an event loop does: it sleeps in its own poll(), arms again, and takes what has come.
void await_in_own_poll(const CompletionQueue& queue) {
  do {
    ASSERT_TRUE(is_readable(queue.channel().descriptor(), patience));
    ASSERT_EQ(queue.channel().get_event(patience), queue);
    ASSERT_OK(queue.request_notify());
  } while (drain(queue).empty());
}

/// After this, the receiver's queue is armed, and its link wakes the program's own descriptor.
void take_messages_in_own_poll(const Side& receiver, const Side& sender) {
  for (int message = 0; message < 3; ++message) {
    ASSERT_OK(receiver.receives.request_notify());
    receiver.post(receive({}));
    sender.post(send({}));
    await_in_own_poll(receiver.receives);
  }
}

TEST_P(Waking, AMessageMakesTheChannelReadableWithNoThreadBetween) {
  constexpr int messages = 400;
  for (const std::size_t count : {1U, 40U}) {
    SCOPED_TRACE(count);
    accept_many(count);
    static_cast<void>(queue_.channel().descriptor());
    ASSERT_OK(queue_.request_notify());
    const auto exchange = [&] {
      for (std::size_t index = 0; index < messages; ++index) {
        have_sent(index % count);
        await_in_own_poll(queue_);
      }
    };
    exchange();
    // A thread that the machine holds up for a whole tick does get the device thread's help.
    EXPECT_TRUE(eventually([&] { return device_wake_ups(exchange) < messages / 8; }));
  }
}

TEST_P(Waking, ARunOfMessagesMakesOneEvent) {
  constexpr std::size_t count = 30;
  accept_many(count);
  const auto send_on_each = [&] {
    for (std::size_t index = 0; index < count; ++index) {
      have_sent(index);
    }
  };
  ASSERT_OK(queue_.request_notify());
  send_on_each();
  EXPECT_EQ(queue_.channel().get_event(patience), queue_);
  for (std::size_t taken = 0; taken < count; ++taken) {
    EXPECT_TRUE(next_completion(queue_).is_success());
  }
  send_on_each();  // It is not armed now, however its connections were left.
  EXPECT_FALSE(is_readable(queue_.channel().descriptor(), a_moment));
}

TEST_P(Waking, OneSidedRequestsAndUnsolicitedMessagesLeaveTheChannelAlone) {
  connect(Placement::ordinary);
  const MemoryRegion local = client.memory(8);
  const RemoteBuffer remote = server.memory(8).remote();
  const int descriptor = server.channel.descriptor();
  ASSERT_OK(server.receives.request_notify(Notify::solicited));
  for (int round = 0; round < 20; ++round) {
    server.post(receive({}));
    client.run(send({}));
    EXPECT_FALSE(is_readable(descriptor));
  }
  client.run(write(local, remote));  // On tcp, this is what tells the two kinds of traffic apart.
  ASSERT_OK(server.receives.request_notify(Notify::all));
  for (int round = 0; round < 20; ++round) {
    for (const SendRequest& request :
         {write(local, remote), read(local, remote), fetch_add(local, remote, 1)}) {
      client.run(request);
      EXPECT_FALSE(is_readable(descriptor));
    }
  }
}

TEST_P(Waking, ABlockingCallReturnsOnceTheDescriptorHasBeenReadable) {
  connect(Placement::ordinary);
  const int descriptor = server.channel.descriptor();
  const MemoryRegion local = client.memory(8);
  for (const bool polls_first : {false, true}) {
    ASSERT_NO_FATAL_FAILURE(take_messages_in_own_poll(server, client));
    // The device cannot tell this from a message before it has read it.
    client.post(write(local, server.memory(8).remote()).signaled());
    if (is_readable(descriptor, a_moment)) {
      if (polls_first) {
        static_cast<void>(drain(server.receives));
      }
      EXPECT_EQ(server.channel.get_event(patience), server.receives);
    }
    EXPECT_TRUE(client.next_send().is_success());
  }
}

// As Gloo does: one thread sleeps in its own poll(), and takes it for a fault if no event is there
// afterwards.
TEST_P(Waking, AnEventIsThereOnceTheDescriptorHasBeenReadableThoughAnotherThreadPolls) {
  accept_many(1);
  const int descriptor = queue_.channel().descriptor();
  std::atomic<std::size_t> received = 0;
  const auto poll = [&] {
    received += drain(queue_).size();
    std::this_thread::yield();
  };
  const std::jthread poller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      poll();
    }
  });
  for (std::size_t round = 0; round < scaled(3000); ++round) {
    ASSERT_OK(queue_.request_notify());
    have_sent(0);
    ASSERT_TRUE(is_readable(descriptor, patience));
    ASSERT_EQ(queue_.channel().get_event(0s), queue_) << "in round " << round;
    for (const Deadline end = Clock::now() + patience; received <= round; poll()) {
      ASSERT_LT(Clock::now(), end);
    }
  }
}

TEST_P(Waking, ClosingAConnectionWhoseInputMadeTheDescriptorReadableLeavesAnEvent) {
  for (int round = 0; round < 5; ++round) {
    connect(Placement::ordinary);
    const int descriptor = server.channel.descriptor();
    ASSERT_NO_FATAL_FAILURE(take_messages_in_own_poll(server, client));
    static_cast<void>(server.channel.get_event(0s));
    ASSERT_OK(server.receives.request_notify());
    client.post(receive({}));
    server.post(send({}));  // On tcp its receipt comes back, and completes nothing.
    if (is_readable(descriptor, a_moment)) {
      server.id.close();
      EXPECT_EQ(server.channel.get_event(0s), server.receives);
    }
  }
}

TEST_P(Waking, APeersDeathThatMakesTheDescriptorReadableLeavesAnEvent) {
  for (int round = 0; round < 5; ++round) {
    accept_many(1);
    const int descriptor = queue_.channel().descriptor();
    ASSERT_OK(queue_.request_notify());
    for (int spare = 0; spare < spare_receives; ++spare) {  // So that nothing is left to flush.
      sender_->write_line("0");
      await_in_own_poll(queue_);
    }
    static_cast<void>(queue_.channel().get_event(0s));
    ASSERT_OK(queue_.request_notify());
    sender_->signal(SIGKILL);
    if (is_readable(descriptor, a_moment)) {
      EXPECT_TRUE(eventually([this] { return sides_.at(0).queue.state() != QueuePairState::ready; }));
      EXPECT_EQ(queue_.channel().get_event(0s), queue_);
    }
  }
}

// A message that finds no receive completes nothing, but its sender cannot know that.
TEST_P(Waking, ArmingAgainKeepsWhatMadeTheDescriptorReadable) {
  for (const bool polls_first : {false, true}) {
    connect(Placement::ordinary);
    const int descriptor = server.channel.descriptor();
    ASSERT_NO_FATAL_FAILURE(take_messages_in_own_poll(server, client));
    client.post(send({}));
    if (is_readable(descriptor, a_moment)) {
      if (polls_first) {
        EXPECT_TRUE(drain(server.receives).empty());
      }
      ASSERT_OK(server.receives.request_notify());
      EXPECT_EQ(server.channel.get_event(patience), server.receives);
    }
  }
}

TEST_P(Waking, AProgramThatArmsAndThenStaysAwayHoldsNobodyUp) {
  RemoteEnd remote(target(), Placement::ordinary, kib);
  const MemoryRegion local = remote.local.memory(kib);
  for (const WaitMode mode : {WaitMode::spin, WaitMode::sleep}) {
    for (const SendRequest& request : {send(local), send(local), read(local, remote.memory)}) {
      remote.order("receive");
      remote.order("arm");
      remote.local.post(request.signaled());
      EXPECT_TRUE(next_completion(remote.local.sends, mode).is_success());
    }
  }
}

// As perftest does: one channel for two queues, and one poll for each event, which had better find something.
TEST_P(Waking, EveryEventOfABlockingCallHasItsCompletion) {
  connect();
  const auto play = [](const Side& side, bool starts) {
    const auto take = [&] {
      const CompletionQueue queue = side.channel.get_event(patience).value();
      queue.request_notify().throw_if_failed();
      WorkCompletion completion;
      return queue.poll({&completion, 1}).count() == 1;
    };
    for (int round = 0; round < (under_sanitizer() ? 2000 : 20'000); ++round) {
      ASSERT_TRUE(starts || take()) << round;
      side.post(receive({}));
      side.post(send({}).signaled());
      ASSERT_TRUE(take()) << round;
      ASSERT_TRUE(!starts || take()) << round;
    }
  };
  for (const Side* side : {&client, &server}) {
    side->post(receive({}));
    ASSERT_TRUE(side->sends.request_notify() && side->receives.request_notify());
  }
  const std::jthread other(play, std::cref(server), false);
  play(client, true);
}

TEST_P(Waking, APollFindsAQuietConnectionBesideABusyOneByItself) {
  constexpr std::size_t quiet_ones = 40;
  accept_many(1 + quiet_ones);
  const auto exchange = [&](std::size_t index) {
    have_sent(index);
    EXPECT_TRUE(next_completion(queue_, WaitMode::spin).is_success());
  };
  const auto use_all = [&] {
    for (std::size_t index = 0; index <= quiet_ones; ++index) {
      exchange(index);
    }
  };
  use_all();
  EXPECT_TRUE(eventually([&] {
    for (const Deadline end = Clock::now() + 20ms; Clock::now() < end;) {
      exchange(0);
    }
    return device_wake_ups(use_all) < std::ptrdiff_t{quiet_ones / 4};
  }));
}

VERBENA_PEER(leaves_after_a_dialogue) {
  const Listener listener(Target::parse(arguments.at(0)));
  tell_parent(std::to_string(listener.port()));
  const Side side = listener.accept();
  for (int left = std::stoi(arguments.at(1));; --left) {
    side.post(receive({}));
    EXPECT_TRUE(next_completion(side.receives, WaitMode::spin).is_success());
    if (left == 0) {
      ::raise(SIGKILL);
    }
    side.post(send({}));
  }
}

TEST_P(Waking, AMessageThatWasSeenIsNotReportedAsFailedThoughItsReceiverIsKilledAtOnce) {
  constexpr int rounds = 20;
  for (const bool is_signaled : {true, false}) {
    ChildProcess peer =
        ChildProcess::peer("leaves_after_a_dialogue", {target().to_string(), std::to_string(rounds)});
    const Side side = Side::dial(target(), port_from_line(peer.read_line()));
    for (int round = 0; round < rounds; ++round) {
      side.post(receive({}));
      side.run(send({}));
      EXPECT_TRUE(side.next_receive().is_success());
    }
    side.post(send({}).with_id(1).with_flags(is_signaled ? SendFlags::signaled : SendFlags::none));
    EXPECT_EQ(peer.wait(), 128 + SIGKILL);
    EXPECT_TRUE(side.fails());
    const std::vector<WorkCompletion> reports = drain(side.sends);
    ASSERT_EQ(reports.size(), is_signaled ? 1 : 0);
    EXPECT_TRUE(!is_signaled || reports.front() == succeeded(1));
  }
}

}  // namespace
}  // namespace verbena::test
