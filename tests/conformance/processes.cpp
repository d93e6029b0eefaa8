// What only shows when the peer is another process.

#include <string>
#include <thread>

#include "support/arenas.hpp"
#include "support/verbs/remote_end.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class Processes : public VerbsTest {};
VERBENA_ON_EVERY_TARGET(Processes);

TEST_P(Processes, OneSidedRequestsCompleteWhateverTheTargetIsDoing) {
  constexpr std::size_t size = mib + 24;
  for (const Placement placement : placements) {
    RemoteEnd remote(target(), placement, size);
    const MemoryRegion local = remote.local.memory(size);
    std::uint64_t seed = 1;
    for (const char* activity : {"sleep", "compute", "poll", "arm"}) {
      SCOPED_TRACE(activity);
      remote.order(activity);
      remote.local.run(read(local, remote.memory));
      ASSERT_TRUE(has_pattern(local.bytes(), seed));
      if (remote.local.queue.capabilities().atomics) {
        store_word(local, 0);
        remote.local.run(fetch_add(local.slice(0, 8), remote.memory, 1));
        EXPECT_TRUE(has_pattern(local.bytes().first(8), seed));
      }
      fill_pattern(local.bytes(), ++seed);
      remote.local.post(write(local, remote.memory));
      remote.local.run(read(remote.local.memory(1), remote.memory));
      remote.order("expect " + std::to_string(seed));
    }
    EXPECT_EQ(remote.process.wait(), 0);
  }
}

TEST_P(Processes, ASendIsDeliveredWhileTheReceiverSleeps) {
  for (const Placement placement : placements) {
    RemoteEnd remote(target(), placement, mib);
    remote.order("receive");
    remote.local.run(send(remote.local.pattern(mib, 2)));
    remote.local.run(read(remote.local.memory(1), remote.memory));
    remote.order("expect 2");
    EXPECT_EQ(remote.process.wait(), 0);
  }
}

TEST_P(Processes, PostedWorkGoesOnWhileThePosterIsAway) {
  for (const Placement placement : placements) {
    connect(placement);
    const MemoryRegion inbox = server.memory(2 * mib);
    server.post(receive(inbox));
    drain(client.sends);
    client.post(send(client.pattern(2 * mib, 1)));
    EXPECT_EQ(server.next_receive(), succeeded(0));
    EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
  }
}

TEST_P(Processes, AllocatedMemoryIsReachedWhileItsOwnerIsStopped) {
  if (!target().uses(Transport::shm)) {
    GTEST_SKIP() << "only shm promises to need no help from the owner";
  }
  RemoteEnd remote(target(), Placement::allocated, mib);
  const MemoryRegion local = remote.local.memory(mib);
  const std::size_t own_arenas = mapped_arenas();
  remote.local.run(read(local, remote.memory));
  ASSERT_TRUE(eventually([&] { return mapped_arenas() > own_arenas; }));
  remote.process.stop();
  remote.local.run(write(remote.local.pattern(mib, 2), remote.memory));
  remote.local.run(read(local, remote.memory));
  EXPECT_TRUE(has_pattern(local.bytes(), 2));
}

TEST_P(Processes, AnIdleConnectionWakesNoThread) {
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "ThreadSanitizer has a thread of its own that wakes ten times a second";
  }
  RemoteEnd remote(target(), Placement::ordinary, mib);
  remote.order("poll");
  remote.local.run(read(remote.local.memory(mib), remote.memory));
  EXPECT_TRUE(eventually([&] {
    const auto before = std::pair(cpu_time(remote.process.pid()), sleep_count(remote.process.pid()));
    std::this_thread::sleep_for(200ms);
    return before == std::pair(cpu_time(remote.process.pid()), sleep_count(remote.process.pid()));
  }));
}

TEST_P(Processes, APeersDeathFailsWhatIsOutstanding) {
  REQUIRE_SOFTWARE_DEVICE();  // An adapter's kernel disconnects in good order for a dead process.
  RemoteEnd remote(target(), Placement::ordinary, 100);
  const Side& survivor = remote.local;
  const MemoryRegion sink = remote.local.memory(100);
  remote.process.stop();
  survivor.post(receive().with_id(1));
  survivor.post({fetch_add(sink.slice(0, 8), remote.memory.slice(0, 8), 1).with_id(2),
                 read(sink, remote.memory).with_id(3)});
  remote.process.kill();
  EXPECT_EQ(survivor.next_send(), failed(2, CompletionStatus::retry_exceeded));
  EXPECT_EQ(survivor.next_send(), flushed(3));
  EXPECT_EQ(survivor.next_receive(), flushed(1));
  EXPECT_EQ(survivor.await_end().error.value().code(), Errc::connection_reset);
  EXPECT_TRUE(survivor.queue.error());
}

TEST_P(Processes, MemoryFollowsWhatIsUnderWay) {
  if (!target().uses(Transport::shm) || under_sanitizer()) {
    GTEST_SKIP() << "it is about the rings of shm, and a sanitizer holds memory of its own";
  }
  auto [from, to] =
      connect_pair(target(), {.placement = Placement::ordinary}, {.placement = Placement::ordinary});
  const MemoryRegion source = from.pattern(8 * kib, 1);
  const MemoryRegion sink = to.pattern(8 * kib, 2);
  hand_over(from, to);
  const std::size_t before = held_bytes();
  for (int message = 0; message < 200; ++message) {
    to.post(receive(sink));
    from.run(send(source));
    ASSERT_TRUE(to.next_receive().is_success());
  }
  EXPECT_LT(held_bytes(), before + (256 * kib));
}

TEST_P(Processes, AnIdlePeersDeathEndsTheConnection) {
  RemoteEnd remote(target(), Placement::allocated, 100);
  remote.local.post(receive().with_id(1));
  remote.process.kill();
  remote.local.await_end();
  EXPECT_EQ(remote.local.next_receive(), flushed(1));
  remote.local.post(write(remote.local.memory(100), remote.memory).with_id(2));
  EXPECT_EQ(remote.local.next_send(), flushed(2));
}

TEST_P(Processes, ALivingChildDoesNotHideItsParentsDeath) {
  REQUIRE_SOFTWARE_DEVICE();
  RemoteEnd remote(target(), Placement::allocated, 100);
  remote.order("fork");
  remote.local.run(read(remote.local.memory(100), remote.memory));
  remote.process.kill();
  EXPECT_TRUE(remote.local.await_end().error);
}

TEST_P(Processes, AForkedChildCanDestroyWhatItInheritedWithoutHarm) {
  for (const Placement placement : placements) {
    connect(placement);
    const MemoryRegion source = client.pattern(100 * kib, 1);
    const MemoryRegion inbox = server.memory(100 * kib);
    server.post(receive(inbox).with_id(1));
    ChildProcess child = ChildProcess::fork([&] {
      EXPECT_EQ(client.queue.post_send(send({})).code(), Errc::closed);
      client.id.close();
      source.deregister();
      client = {};
      server = {};
    });
    EXPECT_EQ(child.wait(), 0);
    client.run(send(source));
    EXPECT_EQ(server.next_receive(), succeeded(1));
    EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
  }
}

}  // namespace
}  // namespace verbena::test
