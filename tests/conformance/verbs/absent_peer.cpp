// Work goes on when a thread has polled and then left the library. The lease is endless here, so a request
// that waited for it would wait for ever.

#include <atomic>
#include <thread>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

/// Both ends, right after a dialogue in which each has only polled.
Pair after_polling(const Target& target, Placement placement) {
  Pair pair = connect_pair(target, {.placement = placement}, {.placement = placement});
  const auto poll_for = [](const CompletionQueue& queue) {
    ASSERT_TRUE(eventually([&] { return !drain(queue).empty(); }));
  };
  for (int round = 0; round < 40; ++round) {
    for (const auto& [from, to] : {std::pair{&pair.client, &pair.server}, {&pair.server, &pair.client}}) {
      to->post(receive());
      drain(to->receives);
      from->post(send({}).signaled());
      poll_for(to->receives);
    }
    drain(pair.client.sends);
    drain(pair.server.sends);
  }
  for (const Side* side : {&pair.client, &pair.server}) {
    EXPECT_TRUE(eventually(
        [&] { return drain(side->sends).empty() && side->queue.counters().sends_outstanding == 0; }));
  }
  drain(pair.client.sends);
  return pair;
}

bool last_word_arrives(const MemoryRegion& place) {
  return eventually([&] {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(place.data() + place.size() - 8)).load() != 0;
  });
}

using Case = void (*)(Side& client, Side& server);

constexpr std::array<Case, 6> absences{
    // A read, whose initiator polls.
    [](Side& client, Side& server) {
      client.post(read(client.memory(8), server.pattern(8, 1).remote()).signaled());
      EXPECT_EQ(next_completion(client.sends, WaitMode::spin), succeeded(0));
    },
    // A read behind an unsignaled send, whose initiator sleeps.
    [](Side& client, Side& server) {
      server.post(receive());
      client.post({send({}), read(client.memory(64 * kib), server.pattern(64 * kib, 1).remote()).signaled()});
      EXPECT_EQ(next_completion(client.sends, WaitMode::sleep), succeeded(0));
    },
    // A write of many pieces, after which neither side makes a call.
    [](Side& client, Side& server) {
      const MemoryRegion place = server.memory(4 * mib);
      client.post(write(client.pattern(4 * mib, 1), place.remote()));
      EXPECT_TRUE(last_word_arrives(place));
    },
    // A stream of short writes, likewise.
    [](Side& client, Side& server) {
      const MemoryRegion place = server.memory(8 * 100);
      const MemoryRegion source = client.pattern(8, 1);
      for (std::size_t offset = 0; offset < place.size(); offset += 8) {
        client.post(write(source, place.remote().slice(offset, 8)));
      }
      EXPECT_TRUE(last_word_arrives(place));
    },
    // The receipt for a message that is taken, and not answered, to an initiator that waits for an event.
    [](Side& client, Side& server) {
      server.post(receive());
      client.sends.request_notify().throw_if_failed();
      client.post(send({}).signaled());
      EXPECT_EQ(next_completion(server.receives, WaitMode::spin), succeeded(0));
      EXPECT_TRUE(client.channel.get_event(patience));
    },
    // A send whose receive is the target's last call.
    [](Side& client, Side& server) {
      client.post(send({}).signaled());
      EXPECT_TRUE(eventually([&] {
        return drain(server.receives).empty() && drain(client.sends).empty() &&
               client.queue.counters().receiver_not_ready != 0;
      }));
      EXPECT_TRUE(stays_empty(client.sends));
      drain(server.receives);
      server.post(receive());
      EXPECT_EQ(client.next_send(), succeeded(0));
    },
};

VERBENA_PEER(progresses_with_an_endless_lease) {
  for (const Placement placement : placements) {
    for (std::size_t index = 0; index < absences.size(); ++index) {
      SCOPED_TRACE("case " + std::to_string(index));
      Pair pair = after_polling(Target::parse(arguments.at(0)), placement);
      absences.at(index)(pair.client, pair.server);
    }
  }
}

// The one poll is of a queue for sends alone, which seldom looks at the peer's ring.
VERBENA_PEER(polls_once_for_a_refusal) {
  for (int polls_before = 0; polls_before < 2; ++polls_before) {
    Pair pair = after_polling(Target::parse(arguments.at(0)), Placement::allocated);
    pair.client.post(send(pair.client.memory(8)).signaled());
    for (int poll = 0; poll < polls_before; ++poll) {
      EXPECT_TRUE(drain(pair.client.sends).empty());
    }
    pair.server.post(receive(pair.server.memory(4)));
    EXPECT_EQ(next_completion(pair.server.receives, WaitMode::spin),
              failed(0, CompletionStatus::local_length_error));
    EXPECT_EQ(drain(pair.client.sends).size(), 1U);
  }
}

using AbsentPeer = TargetTest;
VERBENA_ON_EVERY_TARGET(AbsentPeer);

TEST_P(AbsentPeer, KeepsNothingWaitingForItsLease) {
  REQUIRE_SOFTWARE_DEVICE();
  auto child = ChildProcess::peer("progresses_with_an_endless_lease", {target().to_string()},
                                  {.environment = {"VERBENA_POLLING_LEASE=forever"}});
  EXPECT_EQ(child.wait(4 * patience), 0);
}

TEST_P(AbsentPeer, ARefusalShowsInTheNextPoll) {
  if (!target().uses(Transport::shm)) {
    GTEST_SKIP() << "only over shm has a refusal arrived as soon as it is made";
  }
  auto child = ChildProcess::peer("polls_once_for_a_refusal", {target().to_string()},
                                  {.environment = {"VERBENA_POLLING_LEASE=forever"}});
  EXPECT_EQ(child.wait(patience), 0);
}

}  // namespace
}  // namespace verbena::test
