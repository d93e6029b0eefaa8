// No wake-up is lost as a connection passes between polling, waiting and the background thread. Two processes
// take turns, and each picks its way of waiting and its pauses at random. A miss is a wait that runs out.

#include <csignal>
#include <thread>

#include "faults/dice.hpp"
#include "faults/restrictions.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class Player {
 public:
  Player(Side side, std::uint64_t seed, bool lease_lapses)
      : side_(std::move(side)), memory_(side_.memory(3 * size)), dice_(seed), lease_lapses_(lease_lapses) {
    side_.post(receive(memory_.slice(0, size)));
    tell_parent(to_line(memory_.remote()));
    peer_ = remote_from_line(hear_parent());
  }

  // The read needs the peer's help, since its memory is ordinary, whichever way the peer is waiting.
  void serve(std::uint64_t turn) {
    pause();
    if (dice_.one_in(3)) {
      side_.post(read(memory_.slice(size, dice_.magnitude(17)), peer_.slice(2 * size, size)).signaled());
      ASSERT_EQ(await(side_.sends), succeeded(0));
    }
    side_.post(send(memory_.slice(2 * size, dice_.magnitude(17))).with_id(turn).signaled());
    pause();
    ASSERT_EQ(await(side_.sends), succeeded(turn));
  }

  // Half the time the peer's next send has to wait for its receive.
  void take() {
    if (!has_receive_) {
      side_.post(receive(memory_.slice(0, size)));
    }
    pause();
    ASSERT_EQ(await(side_.receives), succeeded(0));
    has_receive_ = dice_.one_in(2) || !side_.queue.capabilities().receiver_not_ready_retry;
    if (has_receive_) {
      side_.post(receive(memory_.slice(0, size)));
    }
  }

  // Answers the peer until the test says that both are done.
  void stay() {
    ASSERT_OK(side_.receives.request_notify());
    tell_parent("done");
    hear_parent();
  }

 private:
  static constexpr std::size_t size = 128 * kib;

  // Mostly as short as the races are, and now and then long enough for a lease to lapse.
  void pause() {
    if (lease_lapses_ && dice_.one_in(40)) {
      std::this_thread::sleep_for(std::chrono::microseconds(dice_.below(3000)));
      return;
    }
    for (const Deadline end = Clock::now() + std::chrono::nanoseconds(dice_.magnitude(17));
         Clock::now() < end;) {
    }
  }

  WorkCompletion await(const CompletionQueue& queue) {
    WorkCompletion completion;
    for (std::size_t polls = dice_.magnitude(6); polls > 0; --polls) {
      if (queue.poll({&completion, 1}).throw_if_failed() == 1) {
        return completion;
      }
    }
    // wait() is not for a queue that may still be armed.
    bool& armed = queue == side_.sends ? sends_armed_ : receives_armed_;
    if (!armed && dice_.one_in(2)) {
      return next_completion(queue, dice_.one_in(2) ? WaitMode::sleep : WaitMode::spin_then_sleep);
    }
    while (true) {
      queue.request_notify().throw_if_failed();
      armed = true;
      if (queue.poll({&completion, 1}).throw_if_failed() == 1) {
        return completion;
      }
      await_notification();
      if (queue.poll({&completion, 1}).throw_if_failed() == 1) {
        return completion;
      }
    }
  }

  void await_notification() {
    const Deadline deadline = Clock::now() + patience;
    if (dice_.one_in(2)) {
      is_readable(side_.channel.descriptor(), patience);
    }
    std::optional<CompletionQueue> queue = side_.channel.get_event(deadline);
    if (!queue || Clock::now() >= deadline) {
      throw std::runtime_error("a notification was lost");
    }
    for (; queue; queue = side_.channel.get_event(0s)) {
      (queue == side_.sends ? sends_armed_ : receives_armed_) = false;
    }
  }

  Side side_;
  MemoryRegion memory_;
  RemoteBuffer peer_;
  Dice dice_;
  bool lease_lapses_;
  bool has_receive_ = true;
  bool sends_armed_ = false;
  bool receives_armed_ = false;
};

Side meet(const Target& target, bool as_server) {
  const SideOptions options{.placement = Placement::ordinary};
  if (!as_server) {
    return Side::dial(target, port_from_line(hear_parent()), options);
  }
  const Listener listener(target);
  tell_parent(std::to_string(listener.port()));
  return listener.accept(options);
}

VERBENA_PEER(player) {
  const bool is_server = arguments.at(1) == "server";
  if (arguments.at(1) == arguments.at(2)) {
    refuse_system_call("membarrier");
  }
  Player player(meet(Target::parse(arguments.at(0)), is_server), std::stoull(arguments.at(3)),
                !environment_variable("VERBENA_POLLING_LEASE"));
  for (std::uint64_t turn = 0; turn < scaled(4000) && !::testing::Test::HasFailure(); ++turn) {
    if (turn % 2 == (is_server ? 1 : 0)) {
      player.serve(turn);
    } else {
      player.take();
    }
  }
  player.stay();
}

VERBENA_PEER(awaits_solicited) {
  const Side side = meet(Target::parse(arguments.at(0)), true);
  side.post(receive({}));
  side.post(receive({}));
  EXPECT_TRUE(side.next_receive().is_success());
  ASSERT_OK(side.receives.request_notify(Notify::solicited));
  EXPECT_TRUE(drain(side.receives).empty());
  tell_parent("armed");
  EXPECT_EQ(side.channel.get_event(patience), side.receives);
}

// It stops, so that it cannot report that its message is kept waiting.
VERBENA_PEER(solicits_and_stops) {
  const Side side = meet(Target::parse(arguments.at(0)), false);
  side.run(send({}));
  tell_parent("sent");
  hear_parent();
  side.post(send({}).with_flags(SendFlags::solicited));
  ::raise(SIGSTOP);
}

class WakeUps : public TargetTest {
 protected:
  // `without_membarrier` is "client", "server" or "neither".
  static void play(const std::string& lease, const std::string& without_membarrier) {
    Dice dice(random_seed());
    const auto start = [&](const char* role) {
      return ChildProcess::peer("player",
                                {target().to_string(), role, without_membarrier, std::to_string(dice.any())},
                                {.environment = {"VERBENA_POLLING_LEASE=" + lease}});
    };
    ChildProcess server = start("server");
    ChildProcess client = start("client");
    client.write_line(server.read_line());
    client.write_line(server.read_line());
    server.write_line(client.read_line());
    EXPECT_EQ(server.read_line(4 * patience), "done");
    EXPECT_EQ(client.read_line(), "done");
    EXPECT_EQ(server.wait(), 0);
    EXPECT_EQ(client.wait(), 0);
  }
};
VERBENA_ON_EVERY_TARGET(WakeUps);

TEST_P(WakeUps, NoneIsLostAsTheBackgroundThreadComesAndGoes) { play("", "neither"); }

// With an endless lease, no timer comes to the rescue.
TEST_P(WakeUps, NoneIsLostWithAnEndlessLease) { play("forever", "neither"); }

TEST_P(WakeUps, ASolicitedMessageNeedsNoTimerAfterThePollThatFollowsArming) {
  if (!target().uses(Transport::shm)) {
    GTEST_SKIP() << "only over shm has a message left as soon as it is posted, and can the timer be held off";
  }
  ChildProcess server = ChildProcess::peer("awaits_solicited", {target().to_string()},
                                           {.environment = {"VERBENA_POLLING_LEASE=forever"}});
  ChildProcess client = ChildProcess::peer("solicits_and_stops", {target().to_string()});
  client.write_line(server.read_line());
  EXPECT_EQ(client.read_line(), "sent");
  EXPECT_EQ(server.read_line(), "armed");
  client.write_line("go");
  EXPECT_EQ(server.wait(2 * patience), 0);
}

TEST_P(WakeUps, NoneIsLostWhenOnlyTheClientLacksMembarrier) { play("forever", "client"); }

TEST_P(WakeUps, NoneIsLostWhenOnlyTheServerLacksMembarrier) { play("forever", "server"); }

}  // namespace
}  // namespace verbena::test
