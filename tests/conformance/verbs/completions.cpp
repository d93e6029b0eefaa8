// Polling, waiting and notification.

#include <future>
#include <set>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

constexpr std::array wait_modes{WaitMode::spin_then_sleep, WaitMode::spin, WaitMode::sleep};

class Completions : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    if (!IsSkipped()) {
      connect();
    }
  }

  // Returns once the message is in the server's completion queue: a read is answered only after it.
  void deliver(const SendRequest& message = send({})) {
    const MemoryRegion probe = server.memory(1);
    server.post(receive());
    client.post(message);
    client.run(read(client.memory(1), probe.remote()));
  }

  // Starts a wait on the server's receives, and gives it time to block.
  std::future<Errc> blocked_wait(WaitMode mode) {
    auto outcome = std::async(std::launch::async, [this, mode] {
      WorkCompletion completion;
      const Deadline deadline = Clock::now() + patience;
      const Errc code = server.receives.wait({&completion, 1}, deadline, mode).code();
      return Clock::now() < deadline ? code : Errc::timed_out;
    });
    EXPECT_EQ(outcome.wait_for(10ms), std::future_status::timeout);
    return outcome;
  }

  [[nodiscard]] bool is_notified() const { return server.channel.get_event(patience) == server.receives; }
  [[nodiscard]] bool stays_quiet() const { return !server.channel.get_event(a_moment); }
};
VERBENA_ON_EVERY_TARGET(Completions);

TEST_P(Completions, AQueueKnowsWhatItWasMadeOf) {
  const Device device = server.id.device();
  const CompletionQueue queue(device, {.capacity = 77, .channel = server.channel, .context = 5});
  EXPECT_GE(queue.capacity(), 77U);
  EXPECT_EQ(queue.context(), 5U);
  EXPECT_EQ(queue.channel(), server.channel);
  EXPECT_EQ(queue.device(), device);
  EXPECT_EQ(server.channel.device(), device);
}

TEST_P(Completions, ImpossibleQueuesAreRefused) {
  const Device device = server.id.device();
  const std::uint32_t most = device.limits().max_completions;
  EXPECT_ERROR(CompletionQueue(device, {.capacity = most + 1}), Errc::invalid_argument, std::to_string(most));
  EXPECT_ERROR(CompletionQueue(device, {.capacity = 0}), Errc::invalid_argument);
  EXPECT_ERROR(CompletionQueue(device, {.completion_vector = 100'000}), Errc::invalid_argument, "vector");
  EXPECT_EQ(CompletionQueue(device).request_notify().code(), Errc::invalid_state);
}

TEST_P(Completions, APollTakesOnlyWhatFitsAndKeepsTheRest) {
  std::array<WorkCompletion, 2> room;
  EXPECT_EQ(server.receives.poll(room).throw_if_failed(), 0U);
  for (int count = 0; count < 3; ++count) {
    deliver();
  }
  EXPECT_EQ(server.receives.poll({}).throw_if_failed(), 0U);
  EXPECT_EQ(server.receives.poll(room).throw_if_failed(), 2U);
  EXPECT_EQ(server.receives.poll(room).throw_if_failed(), 1U);
  EXPECT_EQ(server.receives.poll(room).throw_if_failed(), 0U);
}

TEST_P(Completions, PollingAloneMakesProgress) {
  const MemoryRegion inbox = server.memory(mib);
  server.post(receive(inbox));
  client.post(send(client.pattern(mib, 1)));
  ASSERT_TRUE(eventually([&] { return !drain(server.receives).empty(); }));
  EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
}

TEST_P(Completions, AWaitLastsItsTimeAndCancelsNothing) {
  server.post(receive().with_id(1));
  for (const WaitMode mode : wait_modes) {
    WorkCompletion completion;
    EXPECT_EQ(server.receives.wait({&completion, 1}, 0s, mode).code(), Errc::timed_out);
    const Deadline deadline = Clock::now() + 10ms;
    EXPECT_EQ(server.receives.wait({&completion, 1}, 10ms, mode).code(), Errc::timed_out);
    EXPECT_GE(Clock::now(), deadline);
  }
  client.run(send({}));
  EXPECT_EQ(server.next_receive(), succeeded(1));
}

TEST_P(Completions, AMessageEndsAWait) {
  for (const WaitMode mode : wait_modes) {
    server.post(receive());
    auto waiter = blocked_wait(mode);
    client.run(send({}));
    EXPECT_EQ(waiter.get(), Errc::none);
  }
}

TEST_P(Completions, EachOfSeveralWaitersGetsOne) {
  std::array waiters{blocked_wait(WaitMode::sleep), blocked_wait(WaitMode::sleep),
                     blocked_wait(WaitMode::sleep)};
  server.post({receive(), receive(), receive()});
  client.post({send({}), send({}), send({})});
  for (auto& waiter : waiters) {
    EXPECT_EQ(waiter.get(), Errc::none);
  }
}

TEST_P(Completions, AnInterruptEndsOneWaitNowOrLater) {
  for (const WaitMode mode : wait_modes) {
    auto waiter = blocked_wait(mode);
    server.receives.interrupt();
    EXPECT_EQ(waiter.get(), Errc::interrupted);
  }
  WorkCompletion completion;
  server.receives.interrupt();
  EXPECT_EQ(server.receives.wait({&completion, 1}, patience).code(), Errc::interrupted);
  EXPECT_TRUE(stays_empty(server.receives));
}

TEST_P(Completions, CloseWakesEveryWaiter) {
  std::array waiters{blocked_wait(WaitMode::sleep), blocked_wait(WaitMode::sleep),
                     blocked_wait(WaitMode::spin)};
  server.receives.close();
  for (auto& waiter : waiters) {
    EXPECT_EQ(waiter.get(), Errc::closed);
  }
  EXPECT_EQ(server.receives.request_notify().code(), Errc::closed);
}

TEST_P(Completions, AClosedQueueCanStillBeDrained) {
  deliver();
  server.receives.close();
  server.receives.close();
  EXPECT_EQ(server.next_receive(), succeeded(0));
  EXPECT_ERROR(server.next_receive(), Errc::closed);
}

TEST_P(Completions, AnUnarmedQueueRaisesNoEvent) {
  deliver();
  EXPECT_TRUE(stays_quiet());
}

TEST_P(Completions, ArmingYieldsOneEvent) {
  for (int round = 0; round < 2; ++round) {
    ASSERT_OK(server.receives.request_notify());
    ASSERT_OK(server.receives.request_notify());
    deliver();
    EXPECT_TRUE(is_notified());
    deliver();
    EXPECT_TRUE(stays_quiet());
    EXPECT_EQ(drain(server.receives).size(), 2U);
  }
}

TEST_P(Completions, ThoseAlreadyConsumedRaiseNoEvent) {
  hand_over(client, server);
  ASSERT_OK(server.receives.request_notify());
  EXPECT_TRUE(stays_quiet());
}

TEST_P(Completions, ThoseAlreadyQueuedRaiseNoEvent) {
  deliver();
  ASSERT_OK(server.receives.request_notify());
  EXPECT_TRUE(stays_quiet());
  EXPECT_EQ(drain(server.receives).size(), 1U);
}

TEST_P(Completions, SolicitedOnlyIgnoresOtherMessages) {
  ASSERT_OK(server.receives.request_notify(Notify::solicited));
  deliver();
  EXPECT_TRUE(stays_quiet());
  deliver(send({}).solicited());
  EXPECT_TRUE(is_notified());
}

TEST_P(Completions, AWriteWithImmediateCanBeSolicited) {
  REQUIRE_CAPABILITY(immediate_data);
  ASSERT_OK(server.receives.request_notify(Notify::solicited));
  deliver(write(client.memory(8), server.memory(8).remote()).with_immediate(1).solicited());
  EXPECT_TRUE(is_notified());
}

TEST_P(Completions, ASolicitedMessageRaisesItsEventThoughTheQueueIsPolled) {
  ASSERT_OK(server.receives.request_notify(Notify::solicited));
  for (int round = 0; round < 20; ++round) {
    server.post(receive());
    client.post(send({}));
    EXPECT_TRUE(server.next_receive().is_success());
  }
  server.post(receive());
  client.post(send({}).solicited());
  EXPECT_TRUE(server.next_receive().is_success());
  EXPECT_TRUE(is_notified());
}

TEST_P(Completions, AFailureCountsAsSolicited) {
  ASSERT_OK(server.receives.request_notify(Notify::solicited));
  server.post(receive());
  client.post(send(client.memory(8)));
  EXPECT_TRUE(is_notified());
}

TEST_P(Completions, ArmingCanBeWidenedButNotNarrowed) {
  for (const auto& [first, second] :
       {std::pair(Notify::all, Notify::solicited), {Notify::solicited, Notify::all}}) {
    ASSERT_OK(server.receives.request_notify(first));
    ASSERT_OK(server.receives.request_notify(second));
    deliver();
    EXPECT_TRUE(is_notified());
  }
}

TEST_P(Completions, TheChannelsDescriptorIsReadableExactlyWhileAnEventWaits) {
  ASSERT_OK(server.receives.request_notify());
  server.post(receive());
  EXPECT_FALSE(is_readable(server.channel.descriptor(), a_moment));
  client.post(send({}));
  ASSERT_TRUE(is_readable(server.channel.descriptor(), patience));
  EXPECT_EQ(server.channel.get_event(0s), server.receives);
  EXPECT_FALSE(is_readable(server.channel.descriptor()));
  EXPECT_EQ(drain(server.receives).size(), 1U);
}

TEST_P(Completions, OneChannelTellsItsQueuesApart) {
  ASSERT_OK(server.sends.request_notify());
  ASSERT_OK(server.receives.request_notify());
  deliver();
  EXPECT_TRUE(is_notified());
  server.post(write(server.memory(8), client.memory(8).remote()).signaled());
  EXPECT_EQ(server.channel.get_event(patience), server.sends);
}

TEST_P(Completions, EventsNeedNoAcknowledgementBeforeTeardown) {
  ASSERT_OK(server.sends.request_notify());
  ASSERT_OK(server.receives.request_notify());
  deliver();
  server.post(write(server.memory(8), client.memory(8).remote()).signaled());
  EXPECT_TRUE(is_notified());
  ASSERT_TRUE(is_readable(server.channel.descriptor(), patience));

  // One event was taken and one was not.
  const CompletionChannel channel = server.channel;
  auto teardown = std::async(std::launch::async, [&] { server = {}; });
  EXPECT_EQ(teardown.wait_for(patience), std::future_status::ready);
  if (target().is_software()) {
    // A link that is still saying goodbye keeps its queues for that long.
    EXPECT_TRUE(eventually([&] { return !is_readable(channel.descriptor(), 0s); }));
  }
  EXPECT_FALSE(channel.get_event(0s)) << "an event outlived its queue";
}

TEST_P(Completions, ClosingAChannelWakesItsWaiters) {
  auto waiter =
      std::async(std::launch::async, [&] { EXPECT_ERROR(server.channel.get_event(forever), Errc::closed); });
  EXPECT_EQ(waiter.wait_for(10ms), std::future_status::timeout);
  server.channel.close();
  EXPECT_EQ(waiter.wait_for(patience), std::future_status::ready);
  EXPECT_ERROR(server.channel.get_event(0s), Errc::closed);
}

TEST_P(Completions, OneQueueServesSeveralConnectionsInBothDirections) {
  const CompletionQueue shared(server.id.device());
  std::vector<Pair> pairs;
  std::multiset<std::pair<std::uint64_t, std::uint32_t>> expected;
  for (std::uint64_t id = 0; id < 4; ++id) {
    const Pair& pair = pairs.emplace_back(
        connect_pair(target(), {}, {.queue = {.send_completions = shared, .receive_completions = shared}}));
    pair.client.post(receive());
    pair.server.post(receive().with_id(id));
    pair.client.post(send({}));
    pair.server.post(send({}).with_id(id).signaled());
    expected.insert({{id, pair.server.queue.number()}, {id, pair.server.queue.number()}});
  }
  while (!expected.empty()) {
    const WorkCompletion done = next_completion(shared);
    EXPECT_TRUE(done.is_success());
    ASSERT_TRUE(expected.extract({done.id(), done.queue_pair_number()}));
  }
}

TEST_P(Completions, AQueueHoldsItsWholeCapacity) {
  const CompletionQueue small(server.id.device(), {.capacity = 4});
  connect({}, {.queue = {.receive_completions = small}});
  for (std::uint32_t count = 0; count < small.capacity(); ++count) {
    deliver();
  }
  EXPECT_EQ(drain(small).size(), small.capacity());
  hand_over(client, server);
}

TEST_P(Completions, AnOverflowFailsTheQueuePairAndIsReported) {
  const CompletionQueue small(server.id.device(), {.capacity = 4});
  const std::uint32_t hidden = target().name.starts_with("siw") ? 256 : 0;  // Room that verbena adds there.
  const std::uint32_t too_many = 2 * (small.capacity() + hidden) + 2;
  connect({.queue = {.sizes = {.sends = too_many}}},
          {.queue = {.receive_completions = small, .sizes = {.receives = too_many}}});
  server.post(std::vector(too_many, receive()));
  client.post(std::vector(too_many, send({})));
  EXPECT_TRUE(server.await(EventType::queue_pair_error).error);
  EXPECT_TRUE(server.fails());
  EXPECT_ERROR(drain(small), Errc::queue_overflow);
  EXPECT_ERROR(next_completion(small), Errc::queue_overflow);
}

}  // namespace
}  // namespace verbena::test
