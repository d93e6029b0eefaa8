#include <future>
#include <memory>
#include <string>
#include <vector>

#include "rpc_test.hpp"

namespace verbena::test {
namespace {

class RpcCalls : public RpcTest {};
VERBENA_ON_EVERY_TARGET(RpcCalls);

TEST_P(RpcCalls, EachThreadGetsItsOwnRepliesOfEverySize) {
  RpcClient client = connect(serve(server), {.max_calls = 3});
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
    EXPECT_EQ(calls[number].reply(), Errc::invalid_state);
    EXPECT_TRUE(same_bytes(results.take().bytes(), make_pattern(20'000, number)));
  }
}

TEST_P(RpcCalls, AFailureCostsOnlyItsCall) {
  server.handle(custom, [](RpcCall& call) {
    if (call.text() == "throw") {
      throw std::runtime_error("out of cheese");
    }
    if (call.text() == "fail") {
      call.fail("no such key");
    }
  });
  RpcClient client = connect(serve(server));
  EXPECT_EQ(client.call(custom, "throw", patience).text(), "out of cheese");
  EXPECT_ERROR(client.call(custom, "fail", patience).throw_if_failed(), Errc::rejected, "no such key");
  expect_end(client.call(custom, "drop", patience), RpcStatus::failed, true);
  expect_end(client.call(99, {}, patience), RpcStatus::unknown_method, false);
  EXPECT_EQ(client.call(echo, "still here", patience).text(), "still here");
}

TEST_P(RpcCalls, WhatIsTooLongIsRefusedInEitherDirection) {
  RpcServer strict({.messages = {.max_message_size = 1000}});
  RpcClient client = connect(serve(strict), {.messages = {.max_message_size = 500}});
  expect_end(client.call(echo, make_pattern(985, 0), patience), RpcStatus::too_large, false);
  expect_end(client.call(echo, make_pattern(485, 0), patience), RpcStatus::failed, true);
  expect_end(client.call(echo, make_pattern(484, 0), patience), RpcStatus::replied, true);
}

TEST_P(RpcCalls, ALateReplyIsDroppedThoughItsPlaceIsInUseAgain) {
  RpcClient client = connect(serve(server), {.max_calls = 1});
  const RpcTicket ticket = start(client, hold);
  RpcCall late = held.take();
  EXPECT_EQ(start(client, echo).code(), Errc::queue_full);
  expect_end(client.call(echo, {}, a_moment), RpcStatus::timed_out, false);
  EXPECT_TRUE(ticket.cancel());
  expect_end(results.take(), RpcStatus::cancelled, true);

  ASSERT_OK(start(client, hold));
  EXPECT_FALSE(ticket.cancel());
  late.reply("late");
  held.take().reply("timely");
  EXPECT_EQ(results.take().text(), "timely");
}

TEST_P(RpcCalls, ACallThatEndsUnsentNeverRuns) {
  RpcServer narrow({.messages = {.window = 1}});
  RpcClient client = connect(serve(narrow));
  ASSERT_OK(start(client, hold));
  RpcCall first = held.take();
  expect_end(client.call(hold, {}, a_moment), RpcStatus::timed_out, false);
  first.reply();
  EXPECT_TRUE(client.call(echo, {}, patience));
  EXPECT_TRUE(held.is_empty());
}

TEST_P(RpcCalls, ClosingEndsEachCallOnce) {
  RpcClient client = connect(serve(server));
  ASSERT_OK(start(client, hold));
  RpcCall call = held.take();
  client.close();
  expect_end(results.take(), RpcStatus::disconnected, true);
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
    client.reset();
  }));
  held.take().reply();
  expect_end(results.take(), RpcStatus::disconnected, true);
  EXPECT_TRUE(eventually([&] { return !first.endpoint().is_connected(); }));
}

TEST_P(RpcCalls, BothSidesReadAndWriteBesideTheCalls) {
  constexpr std::size_t size = 100'000;
  const AllocateOptions open{.access = Access::local_write | Access::remote_read | Access::remote_write};
  const Buffer store = server.allocate(size, open);
  server.handle(custom, [store](RpcCall& call) {
    call.read(store.slice(), RemoteBuffer::decode(call.bytes()), [store](RpcCall& same, Result outcome) {
      outcome.throw_if_failed();
      same.reply(same.endpoint().remote(store).encode());
    });
  });
  RpcClient client = connect(serve(server));
  const Buffer mine = client.allocate(size, open);
  fill_pattern(mine.bytes(), 1);
  const RpcResult result = client.call(custom, client.endpoint()->remote(mine).encode(), patience);
  result.throw_if_failed();
  const RemoteBuffer theirs = RemoteBuffer::decode(result.bytes());
  const Buffer copy = client.allocate(size, open);
  ASSERT_OK(client.read(copy.slice(), theirs, patience));
  EXPECT_TRUE(has_pattern(copy.bytes(), 1));

  fill_pattern(mine.bytes(), 2);
  ASSERT_OK(client.write(mine.slice(), theirs, patience));
  ASSERT_OK(start(client, hold));
  held.take().write(store.slice(), client.endpoint()->remote(copy),
                    [](RpcCall& call, Result outcome) { call.reply(to_string(outcome.code())); });
  EXPECT_EQ(results.take().text(), "none");
  EXPECT_TRUE(has_pattern(copy.bytes(), 2));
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
