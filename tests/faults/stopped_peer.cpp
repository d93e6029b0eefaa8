// A stopped peer never blocks close or deregistration, and does no harm when it goes on.

#include <csignal>
#include <future>
#include <thread>

#include "faults/dice.hpp"
#include "support/verbs/remote_end.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class StoppedPeer : public TargetTest {
 protected:
  static constexpr std::size_t size = 2 * mib;

  // Stops the peer somewhere in a stream of writes to `place`.
  void stop_in_mid_stream(RemoteEnd& remote, const MemoryRegion& place) {
    remote.order("stream " + to_line(place.remote()));
    std::this_thread::sleep_for(dice.pause(11));
    remote.process.stop();
  }

  // Runs `call`, which must return while the peer is still stopped.
  static void expect_to_return(RemoteEnd& remote, const std::function<void()>& call) {
    const auto outcome = std::async(std::launch::async, call);
    if (outcome.wait_for(5s) != std::future_status::ready) {
      ADD_FAILURE() << "the call waits for the stopped peer";
      remote.process.kill();
    }
  }

  static void resume_and_finish(RemoteEnd& remote) {
    remote.process.signal(SIGCONT);
    EXPECT_EQ(remote.process.wait(), 0);
  }

  Dice dice{random_seed()};
};
VERBENA_ON_EVERY_TARGET(StoppedPeer);

TEST_P(StoppedPeer, DoesNotBlockCloseAndEveryRequestIsReported) {
  constexpr std::uint64_t count = 16;
  for (const Placement placement : placements) {
    RemoteEnd remote(target(), placement, size);
    const MemoryRegion source = remote.local.memory(size);
    remote.process.stop();
    for (std::uint64_t id = 0; id < count; ++id) {
      remote.local.post(write(source, remote.memory).with_id(id).signaled());
    }
    expect_to_return(remote, [&] { EXPECT_EQ(remote.local.id.close(), Errc::none); });
    EXPECT_EQ(drain(remote.local.sends).size(), count);
    expect_to_return(remote, [&] { remote.local = {}; });
    resume_and_finish(remote);
  }
}

TEST_P(StoppedPeer, InMidCopyIsReportedByCloseOrElseWritesNoMore) {
  for (std::size_t round = 0; round < 2 + scaled(4); ++round) {
    const Placement placement = placements.at(round % 2);
    RemoteEnd remote(target(), placement, size);
    const MemoryRegion place = remote.local.memory(size);
    stop_in_mid_stream(remote, place);
    Errc result = Errc::none;
    expect_to_return(remote, [&] { result = remote.local.id.close().code(); });
    fill_pattern(place.bytes(), 2);
    resume_and_finish(remote);
    if (result == Errc::peer_stalled) {
      EXPECT_TRUE(target().uses(Transport::shm) && placement == Placement::allocated);
    } else {
      EXPECT_EQ(result, Errc::none);
      EXPECT_TRUE(has_pattern(place.bytes(), 2));
    }
  }
}

TEST_P(StoppedPeer, DoesNotBlockDeregistrationOrSpoilTheMemorysNextUse) {
  for (std::size_t round = 0; round < 2 + scaled(20); ++round) {
    const Placement placement = placements.at(round % 2);
    RemoteEnd remote(target(), placement, size);
    const MemoryRegion place = remote.local.memory(size);
    std::span<std::byte> reused = place.bytes();
    stop_in_mid_stream(remote, place);
    expect_to_return(remote, [&] { place.deregister(); });
    if (placement == Placement::allocated) {
      reused = remote.local.memory(size).bytes();
    }
    fill_pattern(reused, 2);
    resume_and_finish(remote);
    ASSERT_TRUE(has_pattern(reused, 2));
  }
}

TEST_P(StoppedPeer, HoldsUpNoOtherConnectionAndLosesNothing) {
  RemoteEnd remote(target(), Placement::ordinary, size);
  const MemoryRegion sink = remote.local.memory(size);
  remote.order("receive");
  remote.process.stop();
  remote.local.post(send({}));  // It needs the peer, and so holds up what follows.
  remote.local.post(write(remote.local.pattern(size, 2), remote.memory));
  remote.local.post(read(sink, remote.memory).with_id(1).signaled());

  const Pair other = connect_pair(
      target(), {.domain = remote.local.domain, .queue = {.send_completions = remote.local.sends}});
  hand_over(other.client, other.server);
  remote.process.signal(SIGCONT);
  EXPECT_EQ(remote.local.next_send(), succeeded(1));
  EXPECT_TRUE(has_pattern(sink.bytes(), 2));
}

}  // namespace
}  // namespace verbena::test
