// Nothing is left behind, objects may go in any order, and a process may exit with connections open.

#include <thread>

#include "faults/dice.hpp"
#include "faults/holdings.hpp"
#include "support/verbs/remote_end.hpp"
#include "support/verbs/verbs_test.hpp"
#include "verbena/verbs/buffer.hpp"

namespace verbena::test {
namespace {

class Leaks : public VerbsTest {
 protected:
  // Runs `cycle` until the process has all that it keeps for good, and then `count` times more.
  static void expect_no_growth(std::size_t count, const std::function<void()>& cycle,
                               std::size_t spare_descriptors = 0) {
    const auto repeat = [&](std::size_t times) {
      for (; times > 0 && !HasFailure(); --times) {
        cycle();
      }
    };
    repeat(10 + count / 20);
    const Holdings baseline(spare_descriptors);
    repeat(count);
    EXPECT_TRUE(baseline.are_restored());
  }

  // Leaves a receive outstanding at each end.
  static void use(Side& from, Side& to) {
    const MemoryRegion source = from.memory(20 * kib);
    from.post({receive()});
    to.post({receive(to.memory(20 * kib)), receive()});
    from.post(write(source, to.memory(20 * kib).remote()));
    from.run(send(source));
    EXPECT_EQ(to.next_receive(), succeeded(0));
  }

  Dice dice{random_seed()};
};
VERBENA_ON_EVERY_TARGET(Leaks);

TEST_P(Leaks, NoneAfterTenThousandConnections) {
  // What outlasts its connections must not gather anything from them.
  connect();
  const Listener listener(target());
  const auto lasting = [](const Side& side) {
    return SideOptions{.domain = side.domain,
                       .queue = {.send_completions = side.sends, .receive_completions = side.receives}};
  };
  const std::array sources{client.memory(20 * kib), client.memory(8)};
  const MemoryRegion inbox = server.memory(20 * kib);
  // Each of the four queues opens two descriptors, for good, when it first has a quiet link beside a busy
  // one.
  constexpr std::size_t of_wait_sets = 8;
  expect_no_growth(
      scaled(10'000),
      [&] {
        const Side caller = Side::resolve(target(), target().address(listener.port()), lasting(client));
        caller.id.connect(patience);
        const Side called = listener.accept(lasting(server));
        caller.await(EventType::established);
        called.post({receive(inbox), receive()});
        caller.run(send(sources.at(dice.one_in(8) ? 0 : 1)));
        EXPECT_EQ(called.next_receive(), succeeded(0));
        (dice.one_in(2) ? caller : called).id.close();
        called.id.close();
        EXPECT_EQ(called.next_receive(), flushed(0));
      },
      of_wait_sets);
}

TEST_P(Leaks, NoneAfterAttemptsThatFail) {
  expect_no_growth(scaled(500), [&] {
    const Listener listener(target());
    const Side caller = Side::resolve(target(), target().address(listener.port()));
    const std::size_t ending = dice.below(3);
    if (ending == 0) {
      return;
    }
    caller.id.connect(patience);
    const Side called = listener.next_request();
    if (ending == 1) {
      called.id.reject("no");
      caller.await(EventType::rejected);
    }
  });
}

TEST_P(Leaks, NoneAfterRegionsComeAndGoOnOneConnection) {
  connect();
  const MemoryRegion source = client.memory(64 * kib);
  expect_no_growth(scaled(3000), [&] {
    const MemoryRegion place = server.domain.allocate(1 + dice.magnitude(16), {.access = Access::all});
    client.post(write(source.slice(0, place.size()), place.remote()));
    hand_over(client, server);
  });
}

TEST_P(Leaks, NoneIsKeptByAThreadThatHasSlept) {
  connect();
  hand_over(client, server);
  const std::size_t before = descriptor_count();
  std::jthread([&] {
    server.post(receive());
    client.run(send({}));
    EXPECT_EQ(server.next_receive(), succeeded(0));
    EXPECT_TRUE(stays_empty(server.receives));
    EXPECT_EQ(descriptor_count(), before);
  }).join();
}

TEST_P(Leaks, NoneWhateverTheOrderOfDestruction) {
  expect_no_growth(scaled(150), [&] {
    std::vector<std::shared_ptr<void>> objects;
    const auto keep = [&]<typename... Objects>(Objects... object) {
      (objects.push_back(std::make_shared<Objects>(std::move(object))), ...);
    };
    {
      Pair pair = connect_pair(target());
      use(pair.client, pair.server);
      const MemoryRegion remote = pair.server.memory(mib);
      const MemoryRegion local = pair.client.domain.allocate(mib);
      keep(local, pair.server.domain.allocate(8), Buffer::allocate(pair.server.domain, 8),
           SharedReceiveQueue(pair.server.domain, {.receives = 4}));
      for (const Side* side : {&pair.client, &pair.server}) {
        ASSERT_OK(side->receives.request_notify());
        keep(side->events, side->id, side->domain, side->channel, side->sends, side->receives, side->queue,
             side->queue.prepare_post_send(send({})), side->sends.prepare_poll(1));
      }
      pair.client.post(read(local, remote.remote()).signaled());
    }
    while (!objects.empty()) {
      std::swap(dice.pick(objects), objects.back());
      objects.pop_back();
    }
  });
}

TEST_P(Leaks, AProcessMayExitInTheMiddleOfTraffic) {
  for (std::size_t round = 0; round < 2 + scaled(16); ++round) {
    RemoteEnd remote(target(), placements.at(round % 2), 256 * kib);
    remote.order("stream " + to_line(remote.local.memory(256 * kib).remote()));
    remote.local.post(std::vector(16, read(remote.local.memory(256 * kib), remote.memory)));
    std::this_thread::sleep_for(dice.pause(10));
    remote.order("exit");
    remote.local.await_end();
    ASSERT_EQ(remote.process.wait(), 0);
  }
}

// These are destroyed by exit(), after whatever the library made later.
VERBENA_PEER(keep_connections_in_statics) {
  static Pair pair;
  pair = connect_pair(Target::parse(arguments.at(0)));
  pair.server.post(receive(pair.server.memory(mib)));
  pair.client.post(send(pair.client.memory(mib)));
}

TEST_P(Leaks, ConnectionsMayOutliveMain) {
  EXPECT_EQ(ChildProcess::peer("keep_connections_in_statics", {target().to_string()}).wait(), 0);
}

}  // namespace
}  // namespace verbena::test
