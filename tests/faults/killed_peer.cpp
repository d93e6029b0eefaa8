// A peer's death is noticed in under a second, whenever it comes and whatever the survivor is doing.

#include <sys/wait.h>

#include <csignal>
#include <ctime>
#include <future>
#include <iostream>

#include "faults/dice.hpp"
#include "faults/holdings.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

constexpr std::size_t block = 96 * kib;
constexpr std::size_t messages = 8;
constexpr std::size_t handshake_steps = 4;

// Each end's memory: a block that holds pattern 1 for good, one for the peer's writes, one for its own reads,
// and one for each message.
struct Party {
  void take_memory() {
    memory = side.memory((3 + messages) * block);
    fill_pattern(memory.bytes().first(block), 1);
    for (std::size_t id = 0; id < messages; ++id) {
      side.post(receive(memory.slice((3 + id) * block, block)).with_id(id));
    }
  }

  [[nodiscard]] ConnectionParameters introduction() const {
    return {.private_data = memory.remote().encode()};
  }

  // Posts a write and perhaps a send, and then a signaled read, whose size it returns.
  std::size_t post_round(Dice& dice) {
    const Slice source = memory.slice(0, dice.magnitude(17) % block);
    side.post(write(source, peer.slice(block, block)));
    if (sent < messages) {
      side.post(send(source));
      ++sent;
    }
    side.post(read(memory.slice(2 * block, source.size()), peer).with_id(1).signaled());
    return source.size();
  }

  Side side;
  MemoryRegion memory;
  RemoteBuffer peer;
  std::size_t sent = 0;
};

// The kernel sends the signal, so it strikes at any instruction of any thread.
void die_after(std::chrono::nanoseconds delay) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec when{.it_interval = {}, .it_value = {.tv_sec = 0, .tv_nsec = delay.count() + 1}};
  ASSERT_EQ(::timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
  ASSERT_EQ(::timer_settime(timer, 0, &when, nullptr), 0);
}

// Sets its own death going before one step of the handshake, or before the traffic.
VERBENA_PEER(victim) {
  const Target target = Target::parse(arguments.at(0));
  const std::uint16_t port = port_from_line(arguments.at(2));
  Dice dice(std::stoull(arguments.at(3)));
  const SideOptions options{.placement = dice.pick(placements)};
  const std::size_t fatal_step = dice.below(2 * handshake_steps);
  std::size_t steps = 0;
  const auto step = [&] {
    if (steps++ == fatal_step) {
      die_after(dice.pause(9));
    }
  };

  Party self;
  if (arguments.at(1) == "server") {
    const Listener listener(target, {}, port);
    tell_parent("ready");
    step();
    const ConnectionEvent request = await_event(listener.events, EventType::connect_request);
    step();
    self.side = Side(listener.events, request.id, options);
    self.peer = RemoteBuffer::decode(request.private_data.bytes());
    self.take_memory();
    step();
    self.side.id.accept(self.introduction());
    step();
    self.side.await(EventType::established);
  } else {
    static_cast<void>(ProtectionDomain(Device::software()));  // Starting up is no part of the handshake.
    tell_parent("ready");
    step();
    self.side = Side::resolve(target, target.address(port), options);
    step();
    self.take_memory();
    step();
    self.side.id.connect(patience, self.introduction());
    step();
    self.peer = RemoteBuffer::decode(self.side.await(EventType::established).private_data.bytes());
  }
  if (fatal_step >= handshake_steps) {
    die_after(dice.pause(12));
  }
  while (true) {
    self.post_round(dice);
    self.side.next_send().throw_if_failed();
  }
}

class KilledPeer : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    REQUIRE_SOFTWARE_DEVICE();
    port = unused_port();
  }

  // Below the range that the kernel hands out, so that no other socket gets it between two rounds.
  static std::uint16_t unused_port() {
    for (auto candidate = static_cast<std::uint16_t>(20'000 + ::getpid() % 10'000);; ++candidate) {
      try {
        return Listener(target(), {}, candidate).port();
      } catch (const Error& error) {
        if (error.code() != Errc::address_in_use) {
          throw;
        }
      }
    }
  }

  void kill_many(const std::string& role) {
    const std::size_t rounds = 15 + scaled(485);
    std::optional<Holdings> baseline;
    for (std::size_t round = 0; round < rounds && !HasFailure(); ++round) {
      SCOPED_TRACE("round " + std::to_string(round));
      kill_one(role);
      if (!baseline && round >= rounds / 5 && connected > 0) {
        baseline.emplace();
      }
    }
    ASSERT_TRUE(baseline) << "no victim lived long enough to connect";
    EXPECT_TRUE(baseline->are_restored());
    std::cout << connected << " of " << rounds << " victims had connected; the slowest notice took "
              << slowest / 1us << " us\n";
  }

  // Every round listens on the port of the round before.
  void kill_one(const std::string& role) {
    std::optional<Listener> listener;
    if (role == "client") {
      listener.emplace(target(), ConnectionOptions(), port);
    }
    ChildProcess victim = ChildProcess::peer(
        "victim", {target().to_string(), role, std::to_string(port), std::to_string(dice.any())});
    victim.read_line();
    const std::shared_future death =
        std::async(std::launch::async, [&] {
          siginfo_t info{};
          ::waitid(P_PID, static_cast<id_t>(victim.pid()), &info, WEXITED | WNOWAIT);
          return Clock::now();
        }).share();

    Party self;
    if (listener ? serve(self, *listener, death) : call(self)) {
      ++connected;
      live_until_the_end(self);
    }
    const Deadline noticed = Clock::now();
    slowest = std::max(slowest, noticed - death.get());
    EXPECT_LT(slowest / 1ms, under_sanitizer() || in_guest() ? 5000 : 1000);
    EXPECT_EQ(victim.wait(), 128 + SIGKILL);
    if (self.side.id) {
      EXPECT_EQ(self.side.id.close(), Errc::none);
      check_receives(self);
    }
  }

  // Returns whether the connection came up. So does call().
  bool serve(Party& self, const Listener& listener, const std::shared_future<Deadline>& death) {
    std::optional<ConnectionEvent> request;
    for (bool dead = false; !request && !dead;) {
      dead = death.wait_for(0s) == std::future_status::ready;
      request = listener.events.get_event(1ms);
    }
    if (!request) {
      return false;
    }
    EXPECT_EQ(request->type, EventType::connect_request);
    self.side = Side(listener.events, request->id, {.placement = dice.pick(placements)});
    self.peer = RemoteBuffer::decode(request->private_data.bytes());
    self.take_memory();
    self.side.id.accept(self.introduction());
    return came_up(next_event(self.side.events));
  }

  bool call(Party& self) {
    const EventChannel events = EventChannel::create();
    const ConnectionId id(events, {.transports = target().client});
    id.resolve_address(target().address(port), patience);
    if (next_event(events).error) {
      return false;
    }
    id.resolve_route();
    self.side =
        Side(events, await_event(events, EventType::route_resolved).id, {.placement = dice.pick(placements)});
    self.take_memory();
    self.side.id.connect(patience, self.introduction());
    const ConnectionEvent answer = next_event(events);
    if (answer.type == EventType::established) {
      self.peer = RemoteBuffer::decode(answer.private_data.bytes());
    }
    return came_up(answer);
  }

  static bool came_up(const ConnectionEvent& event) {
    EXPECT_NE(event.type == EventType::established, event.error.has_value());
    return !event.error;
  }

  void live_until_the_end(Party& self) {
    self.side.post(receive().with_id(messages));
    const std::size_t activity = dice.below(4);
    if (activity <= 1) {
      transfer_until_failure(self, activity == 0 ? WaitMode::spin : WaitMode::sleep);
    } else if (activity == 2) {
      // No message is solicited, so only a flush raises the event. One more receive, in case it is over.
      ASSERT_OK(self.side.receives.request_notify(Notify::solicited));
      self.side.post(receive().with_id(messages + 1));
      EXPECT_EQ(self.side.channel.get_event(patience), self.side.receives);
    }
    EXPECT_EQ(self.side.await_end().error.value().code(), Errc::connection_reset);
  }

  void transfer_until_failure(Party& self, WaitMode mode) {
    for (const Deadline deadline = Clock::now() + patience; Clock::now() < deadline;) {
      const std::span<std::byte> fetched = self.memory.bytes().subspan(2 * block, block);
      fill_pattern(fetched, 2);
      const std::size_t size = self.post_round(dice);
      if (!next_completion(self.side.sends, mode).is_success()) {
        return;
      }
      ASSERT_TRUE(has_pattern(fetched.first(size), 1));
    }
    FAIL() << "requests to a dead peer go on succeeding";
  }

  // Every receive is reported once, and a message arrives whole or not at all.
  static void check_receives(const Party& self) {
    const std::vector<WorkCompletion> reported = drain(self.side.receives);
    ASSERT_EQ(reported.size(), self.side.queue.counters().receives_posted);
    for (std::size_t id = 0; id < reported.size(); ++id) {
      ASSERT_EQ(reported[id], reported[id].is_success() ? succeeded(id) : flushed(id));
      if (reported[id].is_success()) {
        EXPECT_TRUE(has_pattern(self.memory.bytes().subspan((3 + id) * block, reported[id].length()), 1));
      }
    }
  }

  Dice dice{random_seed()};
  std::uint16_t port = 0;
  std::size_t connected = 0;
  Clock::duration slowest{};
};
VERBENA_ON_EVERY_TARGET(KilledPeer);

TEST_P(KilledPeer, AClientNoticesItsServersDeath) { kill_many("server"); }

TEST_P(KilledPeer, AServerNoticesItsClientsDeath) { kill_many("client"); }

}  // namespace
}  // namespace verbena::test
