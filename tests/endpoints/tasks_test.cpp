#include <poll.h>

#include <atomic>
#include <thread>

#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

using namespace std::chrono_literals;

class Tasked final : public Noting<ActiveEndpoint> {
 public:
  auto note(std::string line) {
    return [this, line = std::move(line)] { journal.add(line); };
  }

  std::atomic<std::thread::id> thread;
  int sum = 0;  // Only tasks touch it.

 private:
  void on_connected() override {
    thread = std::this_thread::get_id();
    Noting::on_connected();
  }
  void on_completion(const WorkCompletion& /*completion*/) override {}
};

class Tasks : public EndpointTest {};
VERBENA_ON_EVERY_TARGET(Tasks);

TEST_P(Tasks, RunOnTheEndpointsThreadInTheOrderInWhichTheyFallDue) {
  // With the smaller capacity each end has a queue of its own, and the thread sleeps in another way.
  for (const std::uint32_t capacity : {16384U, 1U}) {
    ActiveEndpointGroup<Tasked> group({.queue_capacity = capacity});
    const auto ends = connect_ends(group);
    Tasked& client = *ends.client;
    client.run_after(1h, client.note("never"));
    client.run_soon(client.note("first"));
    client.run_soon([&client, line = std::make_unique<std::string>("second")] { client.journal.add(*line); });
    const Deadline due = Clock::now() + 20ms;
    client.run_after(due, [&] {
      EXPECT_GE(Clock::now(), due);
      EXPECT_EQ(std::this_thread::get_id(), client.thread.load());
      client.run_soon(client.note("nested"));
      client.journal.add("timed");
    });
    EXPECT_EQ(client.journal.await(6), (Lines{"set_up", "connected", "first", "second", "timed", "nested"}));
  }
}

TEST_P(Tasks, WaitForTheConnectionToComeUp) {
  ActiveEndpointGroup<Tasked> group;
  const auto ends = connect_ends(group, {.set_up = [](Endpoint& endpoint) {
                                   auto& tasked = static_cast<Tasked&>(endpoint);
                                   tasked.run_soon(tasked.note("task"));
                                 }});
  EXPECT_EQ(ends.server->journal.await(3), (Lines{"set_up", "connected", "task"}));
}

TEST_P(Tasks, ThatAreDueRunBeforeTheLastHookAndTheOthersAreDestroyed) {
  ActiveEndpointGroup<Tasked> group;
  const auto ends = connect_ends(group);
  Tasked& client = *ends.client;
  client.run_after(1h, [keeps = ends.client] { keeps->journal.add("never"); });
  client.run_soon([&] {
    client.close();
    EXPECT_TRUE(client.run_soon(client.note("due")));
  });
  EXPECT_EQ(client.journal.await(4), (Lines{"set_up", "connected", "due", "disconnected"}));
  EXPECT_FALSE(client.run_soon(client.note("too late")));
  EXPECT_TRUE(eventually([&] { return ends.client.use_count() == 1; }));
}

TEST_P(Tasks, OfAnEndpointThatNeverComesUpRunOnceOrAreRefused) {
  ActiveEndpointGroup<Tasked> group;
  const auto client = group.create_endpoint();
  EXPECT_ERROR(client->run_soon([] {}), Errc::not_connected, "start_connect");
  client->start_connect(vacated_address(), patience, on_target());
  std::atomic<int> runs = 0;
  const TaskId task = client->run_soon([&] { ++runs; });
  EXPECT_ERROR(client->finish_connect(patience), Errc::refused);
  const auto unused = group.create_endpoint();
  group.close();
  EXPECT_EQ(runs, task ? 1 : 0);
  EXPECT_EQ(client->journal.lines().back(), "connect_failed");
  EXPECT_FALSE(unused->run_soon([] {}));
}

TEST_P(Tasks, CanBeCancelledUntilTheyBegin) {
  ActiveEndpointGroup<Tasked> group;
  const auto ends = connect_ends(group);
  Tasked& client = *ends.client;
  const TaskId outer = client.run_soon([&] {
    const TaskId inner = client.run_soon(client.note("cancelled"));
    EXPECT_TRUE(client.cancel_task(inner));
    EXPECT_FALSE(client.cancel_task(inner));
    client.run_after(1ms, client.note("kept"));
  });
  EXPECT_EQ(client.journal.await(3).back(), "kept");
  EXPECT_FALSE(client.cancel_task(outer));
  EXPECT_FALSE(client.cancel_task({}));
}

TEST_P(Tasks, ThatThrowAreReportedAndCostNoOther) {
  Journal errors;
  ActiveEndpointGroup<Tasked> group({.group = {.on_error = errors.error_handler()}});
  const auto ends = connect_ends(group);
  EXPECT_ERROR(ends.client->run_soon(std::function<void()>()), Errc::invalid_argument, "empty");
  ends.client->run_soon([] { throw std::runtime_error("on purpose"); });
  ends.client->run_soon(ends.client->note("next"));
  EXPECT_EQ(ends.client->journal.await(3).back(), "next");
  EXPECT_NE(errors.await(1).front().find("on purpose"), std::string::npos);
}

TEST_P(Tasks, FromManyThreadsRunOnceIfAcceptedWhileTheConnectionEnds) {
  ActiveEndpointGroup<Tasked> group({.threads = 2});
  const auto ends = connect_ends(group);
  std::atomic<int> accepted = 0;
  const auto add = [&] {
    for (int count = 0; count < 2000 && ends.client->run_soon([&] { ++ends.client->sum; }); ++count) {
      if (++accepted == 1000) {
        ends.server->close();
      }
    }
  };
  std::thread other(add);
  add();
  other.join();
  group.close();
  EXPECT_EQ(ends.client->sum, accepted);
}

TEST_P(Tasks, WakeAThreadlessGroupAndLetItsLoopGoOn) {
  ActiveEndpointGroup<Tasked> group({.group = {.threadless = true}});
  const auto ends = connect_ends(group);
  const std::function<void()> again = [&] {
    if (++ends.client->sum < 100) {
      ends.client->run_after(ends.client->sum < 99 ? 0ms : 20ms, again);
    }
  };
  ends.client->run_soon(again);
  group.progress();
  EXPECT_LT(ends.client->sum, 99);
  for (; ends.client->sum < 100; group.progress()) {
    pollfd watched{.fd = group.descriptor(), .events = POLLIN, .revents = 0};
    ASSERT_TRUE(!group.arm() || ::poll(&watched, 1, std::chrono::milliseconds(patience).count()) == 1);
  }
}

}  // namespace
}  // namespace verbena::test
