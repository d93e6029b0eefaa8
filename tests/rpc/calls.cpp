#include <array>
#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "rpc_test.hpp"

namespace verbena::test {
namespace {

class RpcCalls : public RpcTest {};
VERBENA_ON_EVERY_TARGET(RpcCalls);

TEST_P(RpcCalls, EachThreadGetsItsOwnRepliesOfEverySize) {
  RpcClient client = connect(serve(server));
  std::vector<std::future<void>> threads;
  threads.reserve(4);
  for (std::size_t seed = 0; seed < 4; ++seed) {
    threads.push_back(std::async(std::launch::async, [&client, seed] {
      for (const std::size_t size : {0U, 1U, 256U, 257U, 4080U, 4081U, 300'000U}) {
        const auto request = make_pattern(size, seed);
        const RpcResult result = client.call(echo, request, patience);
        expect_end(result, RpcStatus::replied, true);
        EXPECT_TRUE(same_bytes(result.bytes(), request));
      }
    }));
  }
  for (auto& thread : threads) {
    thread.get();
  }
}

// The threads take turns at the connection, with each other and with the client's own.
TEST_P(RpcCalls, WaitersAndCallbacksShareTheConnection) {
  RpcServer narrow({.messages = {.window = 3}});
  RpcClient client = connect(serve(narrow));
  const auto work = [&client](std::size_t seed) {
    Inbox<RpcResult> own;
    const std::thread::id caller = std::this_thread::get_id();
    for (std::size_t round = 0; round < scaled(300); ++round) {
      const std::string request = std::to_string(seed) + ":" + std::to_string(round);
      if ((round + seed) % 7 != 0) {
        ASSERT_EQ(client.call(echo, request, patience).text(), request);
        continue;
      }
      ASSERT_OK(client.start_call(echo, request, patience, [&](RpcResult result) {
        EXPECT_NE(std::this_thread::get_id(), caller);
        own.put(std::move(result));
      }));
      ASSERT_EQ(own.take().text(), request);
    }
  };
  std::vector<std::future<void>> threads(4);
  for (std::size_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::async(std::launch::async, work, seed);
  }
  for (auto& thread : threads) {
    thread.get();
  }
}

TEST_P(RpcCalls, AThreadThatWaitsLongHoldsUpNoOther) {
  RpcClient client = connect(serve(server));
  auto patient = std::async(std::launch::async, [&] { return client.call(hold, {}, patience); });
  RpcCall first = held.take();
  EXPECT_TRUE(client.call(echo, {}, patience));
  expect_end(client.call(hold, {}, a_moment), RpcStatus::timed_out, true, "has not answered");
  held.take().reply("late");

  // It hands the connection on as it leaves.
  ASSERT_OK(start(client, hold));
  RpcCall second = held.take();
  first.reply("first");
  EXPECT_EQ(patient.get().text(), "first");
  second.reply("second");
  EXPECT_EQ(results.take().text(), "second");
}

TEST_P(RpcCalls, AThreadThatWaitsNeedsNoHelpFromTheClientsOwn) {
  Inbox<bool> entered;
  Inbox<bool> let_go;
  RpcClient client = connect(serve(server));
  ASSERT_OK(client.start_call(echo, {}, patience, [&](const RpcResult& /*result*/) {
    entered.put(true);
    let_go.take();
  }));
  entered.take();
  EXPECT_EQ(client.call(echo, "by itself", patience / 2).text(), "by itself");
  let_go.put(true);
}

TEST_P(RpcCalls, ClosingWakesEveryThreadThatWaits) {
  RpcClient client = connect(serve(server));
  const auto wait = [&] { return client.call(hold, {}, patience); };
  std::array threads{std::async(std::launch::async, wait), std::async(std::launch::async, wait)};
  const std::array calls{held.take(), held.take()};
  client.close();
  for (auto& thread : threads) {
    expect_end(thread.get(), RpcStatus::disconnected, true, "the client was closed");
  }
}

TEST_P(RpcCalls, LargeRepliesThatAreKeptStayIntact) {
  std::vector<RpcResult> kept;
  {
    RpcClient client = connect(serve(server));
    for (std::size_t number = 0; number < 150; ++number) {
      kept.push_back(client.call(echo, make_pattern(300 + number, number), patience));
      EXPECT_TRUE(client.call(echo, make_pattern(1000, 0), patience));
    }
  }
  for (std::size_t number = 0; number < kept.size(); ++number) {
    EXPECT_TRUE(same_bytes(kept[number].bytes(), make_pattern(300 + number, number)));
  }
}

TEST_P(RpcCalls, MoreCallsThanEitherWindowAllEnd) {
  RpcClient client = connect(serve(server), {.messages = {.window = 2}});
  const auto size_of = [](std::size_t number) { return number % 5 == 0 ? 9000 : number; };
  for (std::size_t number = 0; number < 200; ++number) {
    ASSERT_OK(start(client, echo, make_pattern(size_of(number), number)));
  }
  for (std::size_t number = 0; number < 200; ++number) {
    ASSERT_TRUE(same_bytes(results.take().bytes(), make_pattern(size_of(number), number)));
  }
}

TEST_P(RpcCalls, RepliesComeLaterInAnyOrderAlsoToLargeRequests) {
  RpcClient client = connect(serve(server));
  std::vector<RpcCall> calls;
  for (std::size_t number = 0; number < 20; ++number) {
    ASSERT_OK(start(client, hold, make_pattern(20'000, number)));
    calls.push_back(held.take());
  }
  for (std::size_t number = calls.size(); number-- > 0;) {
    EXPECT_EQ(calls[number].reply(calls[number].bytes()), Errc::none);
    EXPECT_TRUE(same_bytes(results.take().bytes(), make_pattern(20'000, number)));
  }
}

TEST_P(RpcCalls, WhatIsTooLongIsRefusedInEitherDirection) {
  RpcServer strict({.messages = {.max_message_size = 1000}});
  RpcClient client = connect(serve(strict), {.messages = {.max_message_size = 500}});
  expect_end(client.call(echo, make_pattern(985, 0), patience), RpcStatus::too_large, false, "which is 1000");
  expect_end(client.call(echo, make_pattern(485, 0), patience), RpcStatus::failed, true);
  expect_end(client.call(echo, make_pattern(484, 0), patience), RpcStatus::replied, true);
}

TEST_P(RpcCalls, ALateReplyIsDroppedThoughItsPlaceIsInUseAgain) {
  RpcClient client = connect(serve(server), {.max_calls = 1});
  const RpcTicket ticket = start(client, hold);
  RpcCall late = held.take();
  EXPECT_EQ(start(client, echo).code(), Errc::queue_full);
  EXPECT_TRUE(ticket.cancel());
  expect_end(results.take(), RpcStatus::cancelled, true, "after it was sent");

  ASSERT_OK(start(client, hold));
  EXPECT_FALSE(ticket.cancel());
  late.reply("late");
  held.take().reply("timely");
  EXPECT_EQ(results.take().text(), "timely");
}

TEST_P(RpcCalls, RetriesThatKeepTimingOutStarveNoOtherCall) {
  std::function<void(RpcResult)> retry;
  std::atomic<bool> goes_on = true;
  RpcClient client = connect(serve(server));
  retry = [&](const RpcResult& /*result*/) {
    if (goes_on) {
      EXPECT_TRUE(client.start_call(echo, {}, 1ns, retry));
    } else {
      results.put({});
    }
  };
  ASSERT_OK(client.start_call(echo, {}, 1ns, retry));
  ASSERT_OK(start(client, echo, "through", patience / 2));
  expect_end(results.take(), RpcStatus::replied, true, "through");
  goes_on = false;
  static_cast<void>(results.take());  // The chain has ended.
}

TEST_P(RpcCalls, AnIdleClientTakesLateRepliesSoThatItsServerCanClose) {
  constexpr int calls = 3;
  RpcClient client = connect(serve(server));
  std::vector<RpcCall> late;
  for (int number = 0; number < calls; ++number) {
    expect_end(client.call(hold, {}, a_moment), RpcStatus::timed_out, true);
    late.push_back(held.take());
  }
  EXPECT_TRUE(client.call(echo, {}, patience));
  for (RpcCall& call : late) {
    ASSERT_EQ(call.reply(make_pattern(3'000'000, 0)), Errc::none);
  }
  const Deadline deadline = Clock::now() + patience;
  server.close(deadline);
  EXPECT_LT(Clock::now(), deadline);
}

TEST_P(RpcCalls, AReplyThatIsAcceptedWhileTheServerClosesArrives) {
  constexpr std::size_t calls = 12;
  const std::vector<std::byte> reply = make_pattern(3'000'000, 0);
  for (std::size_t round = 0; round < scaled(20); ++round) {
    RpcServer closing;
    RpcClient client = connect(serve(closing));
    std::vector<RpcCall> open;
    while (open.size() < calls) {
      ASSERT_OK(start(client, hold));
      open.push_back(held.take());
    }
    auto closed = std::async(std::launch::async, [&] { closing.close(patience); });
    std::size_t accepted = 0;
    for (RpcCall& call : open) {
      accepted += call.reply(reply) == Errc::none ? 1U : 0U;
    }
    closed.get();
    std::size_t replied = 0;
    for (std::size_t number = 0; number < calls; ++number) {
      replied += results.take() ? 1U : 0U;
    }
    ASSERT_EQ(replied, accepted);
  }
}

TEST_P(RpcCalls, ACallThatEndsUnsentNeverRuns) {
  RpcServer narrow({.messages = {.window = 1}});
  RpcClient client = connect(serve(narrow));
  ASSERT_OK(start(client, hold));
  RpcCall first = held.take();
  expect_end(client.call(hold, {}, a_moment), RpcStatus::timed_out, false, "no room");
  ASSERT_OK(start(client, hold, {}, a_moment));
  expect_end(results.take(), RpcStatus::timed_out, false, "no room");
  first.reply();
  EXPECT_TRUE(results.take());
  expect_end(client.call(hold, {}, 0s), RpcStatus::timed_out, false, "had passed already");
  expect_end(client.call(hold, {}, Clock::now()), RpcStatus::timed_out, false, "had passed already");
  EXPECT_TRUE(client.call(echo, {}, patience));
  EXPECT_TRUE(held.is_empty());
}

TEST_P(RpcCalls, ClosingEndsEachCallOnce) {
  RpcClient client = connect(serve(server));
  ASSERT_OK(start(client, hold));
  RpcCall call = held.take();
  client.close();
  expect_end(results.take(), RpcStatus::disconnected, true, "the client was closed");
  expect_end(client.call(echo, {}, patience), RpcStatus::disconnected, false, "the client was closed");
  EXPECT_EQ(start(client, echo).code(), Errc::closed);
  EXPECT_TRUE(results.is_empty());
  server.close();
  EXPECT_NE(call.reply(), Errc::none);
}

TEST_P(RpcCalls, ACallbackMayNotWaitButMayDestroyItsClient) {
  auto client = std::unique_ptr<RpcClient>(new RpcClient(connect(serve(server))));
  ASSERT_OK(start(*client, hold));
  const RpcCall first = held.take();
  ASSERT_OK(client->start_call(hold, {}, patience, [&](const RpcResult& /*result*/) {
    EXPECT_ERROR(client->call(echo, {}, patience), Errc::invalid_state);
    EXPECT_ERROR(client->reconnect(patience), Errc::invalid_state);
    client.reset();
  }));
  held.take().reply();
  expect_end(results.take(), RpcStatus::disconnected, true);
  EXPECT_TRUE(eventually([&] { return !first.endpoint().is_connected(); }));
}

TEST_P(RpcCalls, MistakesInSettingUpAreNamed) {
  const SocketAddress address = serve(server);
  EXPECT_ERROR(server.handle(custom, [](RpcCall& /*call*/) {}), Errc::invalid_state, "listens already");
  EXPECT_ERROR(connect(address, {.max_calls = 0}), Errc::invalid_argument, "max_calls");
  EXPECT_ERROR(connect(address, {.messages = {.window = 0}}), Errc::invalid_argument, "window");
  EXPECT_ERROR(RpcServer({.messages = {.window = 0}}), Errc::invalid_argument, "MessageOptions");
}

}  // namespace
}  // namespace verbena::test
