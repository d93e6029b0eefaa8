// The slots, limits, states and counters of a queue pair.

#include <cerrno>
#include <thread>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class Queues : public VerbsTest {
 protected:
  void connect_small(std::uint32_t slots = 8) {
    connect(
        {.queue = {.sizes = {.sends = slots, .receives = slots, .send_elements = 2, .receive_elements = 2}}});
    nudge = write(client.memory(8), server.memory(8).remote());
  }

  SendRequest nudge;  // A request that needs nothing of the server.
};
VERBENA_ON_EVERY_TARGET(Queues);

TEST_P(Queues, AreGrantedAtLeastWhatWasAskedFor) {
  connect({.queue = {.sizes = {.sends = 33,
                               .receives = 600,
                               .send_elements = 3,
                               .receive_elements = 4,
                               .inline_bytes = 70}}});
  const QueuePairLimits& granted = client.queue.limits();
  EXPECT_GE(granted.sends, 33U);
  EXPECT_GE(granted.receives, 600U);
  EXPECT_GE(granted.send_elements, 3U);
  EXPECT_GE(granted.receive_elements, 4U);
  EXPECT_GE(granted.read_elements, 1U);
  EXPECT_GE(granted.inline_bytes, 70U);
  EXPECT_EQ(client.queue.free_send_slots(), granted.sends);
  EXPECT_GE(server.queue.limits().sends, 400U);
  EXPECT_GE(server.queue.limits().receives, 400U);
}

TEST_P(Queues, AskingForMoreThanTheDeviceHasNamesTheLimit) {
  connect();
  const DeviceLimits limits = client.id.device().limits();
  const auto create = [&](const QueueSizes& sizes) {
    const Listener listener(target());
    const ConnectionId id(client.events, {.transports = target().client});
    id.resolve_address(target().address(listener.port()), patience);
    client.await(EventType::address_resolved);
    id.create_queue_pair(client.domain, {.send_completions = client.sends, .sizes = sizes});
  };
  const std::string requests = std::to_string(limits.max_requests);
  EXPECT_ERROR(create({.sends = limits.max_requests + 1}), Errc::invalid_argument, requests);
  EXPECT_ERROR(create({.receives = limits.max_requests + 1}), Errc::invalid_argument, requests);
  EXPECT_ERROR(create({.send_elements = 1000}), Errc::invalid_argument,
               std::to_string(std::min(limits.max_elements, max_elements)));
  EXPECT_ERROR(create({.inline_bytes = 1U << 24U}), Errc::invalid_argument, "inline");
}

TEST_P(Queues, KnowWhatTheyWereMadeOf) {
  connect();
  EXPECT_EQ(client.queue.protection_domain(), client.domain);
  EXPECT_EQ(client.queue.send_completion_queue(), client.sends);
  EXPECT_EQ(client.queue.receive_completion_queue(), client.receives);
  EXPECT_EQ(client.id.queue_pair(), client.queue);
  EXPECT_EQ(client.queue.native_handle() != nullptr, target().client == Transport::hardware);
}

TEST_P(Queues, TakeReceivesButNoSendsBeforeTheConnectionIsUp) {
  const Listener listener(target());
  client = Side::resolve(target(), target().address(listener.port()));
  EXPECT_EQ(client.queue.state(), QueuePairState::connecting);
  EXPECT_EQ(client.queue.post_send(send({})).code(), Errc::not_connected);
  client.post(receive().with_id(1));

  client.id.connect(patience);
  server = listener.accept();
  client.await(EventType::established);
  EXPECT_EQ(client.queue.state(), QueuePairState::ready);
  server.run(send({}));
  EXPECT_EQ(client.next_receive(), succeeded(1));
}

TEST_P(Queues, AnUnsignaledSuccessIsNotReportedAndKeepsItsSlot) {
  connect_small();
  const std::uint32_t slots = client.queue.limits().sends;
  client.post({nudge.with_id(1), nudge.with_id(2)});
  EXPECT_TRUE(stays_empty(client.sends));
  EXPECT_EQ(client.queue.free_send_slots(), slots - 2);
  EXPECT_EQ(client.run(nudge.with_id(3)), succeeded(3));
  EXPECT_EQ(client.queue.free_send_slots(), slots);
}

TEST_P(Queues, ASlotIsFreeOnlyOnceItsCompletionHasBeenPolled) {
  connect_small();
  const std::uint32_t slots = client.queue.limits().sends;
  server.post(receive());
  client.post({nudge.signaled(), nudge.signaled(), send({}).signaled()});
  EXPECT_EQ(server.next_receive(), succeeded(0));
  for (std::uint32_t in_use = 3; in_use > 0; --in_use) {
    EXPECT_EQ(client.queue.free_send_slots(), slots - in_use);
    EXPECT_EQ(client.next_send(), succeeded(0));
  }
  EXPECT_EQ(client.queue.free_send_slots(), slots);
}

TEST_P(Queues, SignalAllReportsEveryRequest) {
  connect({.queue = {.signal_all = true}});
  const SendRequest request = write(client.memory(8), server.memory(8).remote());
  client.post({request.with_id(1), request.with_id(2)});
  EXPECT_EQ(client.next_send(), succeeded(1));
  EXPECT_EQ(client.next_send(), succeeded(2));
}

TEST_P(Queues, AnOverfullChainSaysQueueFullAndHowFarItGot) {
  connect_small();
  const std::uint32_t slots = client.queue.limits().sends;
  std::vector<SendRequest> chain;
  chain.reserve(slots + 3);
  for (std::uint64_t id = 0; id < slots + 3; ++id) {
    chain.push_back(nudge.with_id(id).signaled());
  }
  errno = ENOENT;
  const PostResult result = client.queue.post_send(chain);
  EXPECT_EQ(result.code(), Errc::queue_full);
  ASSERT_EQ(result.accepted(), slots);
  EXPECT_ERROR(result.throw_if_failed(), Errc::queue_full, "queue full");
  EXPECT_EQ(client.queue.free_send_slots(), 0U);
  EXPECT_EQ(client.queue.counters().queue_full, 1U);

  for (std::uint64_t id = 0; id < chain.size(); ++id) {
    if (id == slots) {
      client.post(std::span(chain).subspan(slots));
    }
    ASSERT_EQ(client.next_send(), succeeded(id));
  }
}

TEST_P(Queues, AFullReceiveQueueSaysHowFarTheChainGot) {
  connect_small();
  const std::uint32_t slots = client.queue.limits().receives;
  const PostResult result = client.queue.post_receive(std::vector(slots + 1, receive()));
  EXPECT_EQ(result.code(), Errc::queue_full);
  EXPECT_EQ(result.accepted(), slots);
  server.run(send({}));
  EXPECT_EQ(client.next_receive(), succeeded(0));
  EXPECT_OK(client.queue.post_receive(receive()));
}

TEST_P(Queues, OneSignalInEachQueuefulKeepsThemGoing) {
  connect_small(5);
  std::vector chain(client.queue.limits().sends, nudge);
  for (std::uint64_t round = 0; round < scaled(1000); ++round) {
    chain.back() = nudge.with_id(round).signaled();
    client.post(chain);
    ASSERT_EQ(client.next_send(), succeeded(round));
  }
}

TEST_P(Queues, AMalformedRequestStopsItsChainAndHarmsNothing) {
  connect_small();
  const QueuePairLimits& limits = client.queue.limits();
  const MemoryRegion local = client.memory(8 * kib);
  const RemoteBuffer remote = server.memory(8 * kib).remote();
  const std::vector<std::pair<SendRequest, Errc>> cases{
      {send(std::vector(limits.send_elements + 1, local.slice(0, 1))), Errc::too_many_elements},
      {read(std::vector(limits.read_elements + 1, local.slice(0, 1)), remote), Errc::too_many_elements},
      {send(local.slice(0, limits.inline_bytes + 1)).inlined(), Errc::inline_too_large},
      {read(local.slice(0, 8), remote).inlined(), Errc::invalid_argument},
      {read(local, remote).with_immediate(1), Errc::invalid_argument},
      {write(local, remote.slice(0, 8)), Errc::invalid_argument},
      {send(Slice::raw(local.address(), 3000 * mib, local.local_key())), Errc::message_too_large},
  };
  for (const auto& [request, code] : cases) {
    const PostResult result =
        client.queue.post_send({nudge.signaled(), request, nudge.with_id(1).signaled()});
    EXPECT_EQ(result.code(), code);
    EXPECT_EQ(result.accepted(), 1U);
    EXPECT_EQ(client.next_send(), succeeded(0));
    EXPECT_ERROR(client.queue.prepare_post_send({nudge, request}), code, "request 1");
  }
  const ReceiveRequest too_wide = receive(std::vector(limits.receive_elements + 1, local.slice(0, 1)));
  EXPECT_EQ(client.queue.post_receive(too_wide).code(), Errc::too_many_elements);
  EXPECT_ERROR(client.queue.prepare_post_receive(too_wide), Errc::too_many_elements);
  EXPECT_EQ(client.run(nudge.with_id(2)), succeeded(2));
}

TEST_P(Queues, CountWhatPassesThrough) {
  connect();
  const MemoryRegion local = client.memory(100);
  const MemoryRegion remote = server.memory(200);
  server.post({receive(remote.slice(100, 100)), receive(), receive()});
  client.post({write(local, remote.remote()), send(local.slice(0, 30)).signaled()});
  EXPECT_EQ(client.queue.counters().sends_outstanding, 2U);
  EXPECT_EQ(client.next_send(), succeeded(0));
  EXPECT_EQ(server.next_receive(), succeeded(0));

  const QueuePairCounters sender = client.queue.counters();
  EXPECT_EQ(sender.sends_posted, 2U);
  EXPECT_EQ(sender.bytes_sent, 130U);
  EXPECT_EQ(sender.sends_outstanding, 0U);
  EXPECT_EQ(sender.queue_full, 0U);
  const QueuePairCounters receiver = server.queue.counters();
  EXPECT_EQ(receiver.receives_posted, 3U);
  EXPECT_EQ(receiver.receives_outstanding, 2U);
  EXPECT_EQ(receiver.bytes_received, 30U);
}

TEST_P(Queues, ThreadsMayPostWhileAnotherPolls) {
  constexpr std::uint64_t thread_count = 3;
  const std::uint64_t each = scaled(3000);
  connect_small(64);
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (std::uint64_t thread = 0; thread < thread_count; ++thread) {
    threads.emplace_back([&, thread](const std::stop_token& stop) {
      for (std::uint64_t number = 0; number < each && !stop.stop_requested();) {
        if (client.queue.post_send(nudge.with_id(number * thread_count + thread).signaled())) {
          ++number;
        } else {
          std::this_thread::sleep_for(100us);
        }
      }
    });
  }
  std::array<std::uint64_t, thread_count> next{};
  for (std::uint64_t taken = 0; taken < thread_count * each; ++taken) {
    const WorkCompletion done = client.next_send();
    const std::uint64_t thread = done.id() % thread_count;
    ASSERT_EQ(done, succeeded(next.at(thread)++ * thread_count + thread));
  }
}

}  // namespace
}  // namespace verbena::test
