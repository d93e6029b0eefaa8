// Disconnect and close.

#include <algorithm>
#include <future>
#include <thread>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class Teardown : public VerbsTest {};
VERBENA_ON_EVERY_TARGET(Teardown);

TEST_P(Teardown, EitherEndCanDisconnectAndBothAreFlushedAndToldOnce) {
  for (const Side* initiator : {&client, &server}) {
    connect();
    client.post(receive().with_id(1));
    server.post(receive().with_id(1));
    initiator->id.disconnect();
    for (const Side* side : {&client, &server}) {
      const ConnectionEvent event = side->await(EventType::disconnected);
      EXPECT_EQ(event.id, side->id);
      EXPECT_FALSE(event.error);
      EXPECT_EQ(side->queue.state(), QueuePairState::error);
      EXPECT_EQ(side->next_receive(), flushed(1));
      side->id.disconnect();
      side->post(send({}).with_id(2));
      EXPECT_EQ(side->next_send(), flushed(2));
      EXPECT_FALSE(side->queue.error());
    }
    EXPECT_FALSE(client.events.get_event(a_moment));
    EXPECT_FALSE(server.events.get_event(0s));
  }
}

TEST_P(Teardown, BothEndsCanDisconnectAtOnce) {
  for (std::size_t round = 0; round < scaled(50); ++round) {
    connect();
    const std::jthread other([&] { server.id.disconnect(); });
    client.id.disconnect();
    ASSERT_FALSE(client.await(EventType::disconnected).error);
    ASSERT_FALSE(server.await(EventType::disconnected).error);
  }
}

TEST_P(Teardown, ThePeerGetsAllThatCompletedBeforeTheEnd) {
  constexpr std::size_t count = 16;
  constexpr std::size_t size = 128 * kib;
  const std::array<std::function<void()>, 3> endings{[&] { client.id.disconnect(); },
                                                     [&] { client.id.close(); }, [&] { client = {}; }};
  for (const Placement placement : placements) {
    for (const auto& end : endings) {
      connect(placement);
      const MemoryRegion source = client.pattern((count + 1) * size, 1);
      const MemoryRegion inbox = server.memory((count + 1) * size);
      for (std::size_t id = 0; id < count; ++id) {
        server.post(receive(inbox.slice(id * size, size)).with_id(id));
        client.post(send(source.slice(id * size, size)));
      }
      client.run(write(source.slice(count * size, size), inbox.remote().slice(count * size, size)));
      end();
      EXPECT_FALSE(server.await(EventType::disconnected).error);
      for (std::size_t id = 0; id < count; ++id) {
        ASSERT_EQ(server.next_receive(), succeeded(id));
      }
      EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
    }
  }
}

TEST_P(Teardown, CloseReportsWhatWasOutstandingAndThenRefusesWork) {
  connect();
  client.post({receive().with_id(1), receive().with_id(2)});
  EXPECT_EQ(client.id.close(), Errc::none);
  EXPECT_EQ(client.id.close(), Errc::none);
  const std::vector<WorkCompletion> reported = drain(client.receives);
  ASSERT_EQ(reported.size(), 2U);
  EXPECT_EQ(reported[0], flushed(1));
  EXPECT_EQ(reported[1], flushed(2));
  EXPECT_EQ(client.queue.state(), QueuePairState::closed);
  EXPECT_EQ(client.queue.post_send(send({})).code(), Errc::closed);
  EXPECT_EQ(client.queue.post_receive(receive()).code(), Errc::closed);
  server.await(EventType::disconnected);
  EXPECT_FALSE(client.events.get_event(a_moment));
}

TEST_P(Teardown, CloseInMidTransferReportsEveryRequestOnce) {
  constexpr std::uint64_t count = 40;
  for (const Placement placement : placements) {
    connect(placement);
    const MemoryRegion local = client.memory(256 * kib);
    const RemoteBuffer remote = server.memory(256 * kib).remote();
    for (std::uint64_t id = 0; id < count; ++id) {
      client.post(read(local, remote).with_id(id).signaled());
    }
    client.id.close();
    const std::vector<WorkCompletion> reported = drain(client.sends);
    ASSERT_EQ(reported.size(), count);
    bool ended = false;
    for (std::uint64_t id = 0; id < count; ++id) {
      ended = ended || !reported[id].is_success();
      EXPECT_EQ(reported[id], ended ? flushed(id) : succeeded(id));
    }
  }
}

TEST_P(Teardown, AfterCloseThePeerTouchesNothing) {
  for (std::size_t round = 0; round < 2 + scaled(20); ++round) {
    connect(placements.at(round % 2));
    const MemoryRegion place = server.memory(512 * kib);
    const SendRequest request = write(client.pattern(512 * kib, 1), place.remote()).signaled();
    client.run(request);
    std::jthread stream([&] {
      do {
        client.post(request);
      } while (client.next_send().is_success());
    });
    std::this_thread::sleep_for(2ms);
    // A loaded machine can hold the writer up for longer than close() waits.
    if (server.id.close() != Errc::peer_stalled) {
      fill_pattern(place.bytes(), 2);
      stream.join();
      ASSERT_TRUE(has_pattern(place.bytes(), 2));
    }
  }
}

TEST_P(Teardown, TheEndWakesAThreadThatWaitsForAReceive) {
  for (const Side* closer : {&client, &server}) {
    connect();
    server.post(receive().with_id(1));
    auto waiter = std::async(std::launch::async, [&] { return server.next_receive(); });
    EXPECT_EQ(waiter.wait_for(10ms), std::future_status::timeout);
    closer->id.close();
    EXPECT_EQ(waiter.get(), flushed(1));
  }
}

TEST_P(Teardown, TwoThreadsCanCloseWhileAThirdPosts) {
  for (std::size_t round = 0; round < scaled(50); ++round) {
    connect();
    const SendRequest request = write(client.memory(8), server.memory(8).remote()).signaled();
    std::size_t accepted = 0;
    {
      const std::jthread first([&] { client.id.close(); });
      const std::jthread second([&] { client.id.close(); });
      while (accepted < 400 && client.queue.post_send(request)) {
        ++accepted;
      }
    }
    ASSERT_EQ(drain(client.sends).size(), accepted);
  }
}

TEST_P(Teardown, ClosingAListenerRejectsWhatNobodyTookAndSparesItsConnections) {
  const Listener listener(target());
  client = Side::resolve(target(), target().address(listener.port()));
  client.id.connect(patience);
  server = listener.accept();
  client.await(EventType::established);
  const Side late = Side::resolve(target(), target().address(listener.port()));
  late.id.connect(patience);
  ASSERT_TRUE(is_readable(listener.events.descriptor(), patience));

  listener.id.close();
  EXPECT_FALSE(listener.events.get_event(0s));
  EXPECT_TRUE(late.await(EventType::rejected).error);
  hand_over(client, server);
}

TEST_P(Teardown, AnIdCanBeClosedAtEveryStageOfConnecting) {
  const Listener listener(target());
  for (int steps = 0; steps <= 4; ++steps) {
    const EventChannel events = EventChannel::create();
    const ConnectionId id(events, {.transports = target().client});
    const std::array<std::function<void()>, 4> stages{
        [&] { id.resolve_address(target().address(listener.port()), patience); },
        [&] { await_event(events, EventType::address_resolved).id.resolve_route(); },
        [&] { client = Side(events, await_event(events, EventType::route_resolved).id, {}); },
        [&] { id.connect(patience); }};
    std::for_each_n(stages.begin(), steps, [](const auto& stage) { stage(); });
    EXPECT_EQ(id.close(), Errc::none);
    EXPECT_FALSE(events.get_event(10ms)) << "after " << steps << " steps";
  }
}

}  // namespace
}  // namespace verbena::test
