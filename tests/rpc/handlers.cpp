#include <stdexcept>
#include <string>
#include <vector>

#include "rpc_test.hpp"

namespace verbena::test {
namespace {

class RpcHandlers : public RpcTest {};
VERBENA_ON_EVERY_TARGET(RpcHandlers);

TEST_P(RpcHandlers, AFailureCostsOnlyItsCall) {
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
  EXPECT_ERROR(client.call(custom, "fail", patience).throw_if_failed(), Errc::rejected,
               "call method 2: the server failed the call: no such key");
  expect_end(client.call(custom, "drop", patience), RpcStatus::failed, true, "dropped");
  expect_end(client.call(99, {}, patience), RpcStatus::unknown_method, false, "no handler for method 99");
  EXPECT_EQ(client.call(echo, "still here", patience).text(), "still here");
}

TEST_P(RpcHandlers, TheTextOfAnExceptionFollowsACallThatWasMoved) {
  server.handle(custom, [this](RpcCall& call) {
    const RpcCall moved = std::move(call);
    const RpcCall of_another = held.take();
    throw std::runtime_error("out of cheese");
  });
  RpcClient client = connect(serve(server));
  ASSERT_OK(start(client, hold));
  expect_end(client.call(custom, {}, patience), RpcStatus::failed, true, "out of cheese");
  expect_end(results.take(), RpcStatus::failed, true, "an exception destroyed the call");

  ASSERT_OK(start(client, hold));
  held.take().run([](RpcCall& call) {
    const RpcCall moved = std::move(call);
    throw std::runtime_error("on another thread");
  });
  expect_end(results.take(), RpcStatus::failed, true, "on another thread");
}

TEST_P(RpcHandlers, ASecondAnswerIsAnError) {
  Inbox<std::string> reports;
  RpcServer watched(
      {.group = {.group = {.on_error = [&](const Error& error) { reports.put(error.what()); }}}});
  watched.handle(custom, [](RpcCall& call) {
    call.reply("first");
    call.reply("second");
  });
  RpcClient client = connect(serve(watched));
  EXPECT_EQ(client.call(custom, {}, patience).text(), "first");
  EXPECT_NE(reports.take().find("answered already"), std::string::npos);

  ASSERT_OK(start(client, hold));
  RpcCall call = held.take();
  call.reply();
  EXPECT_ERROR(call.fail("too late"), Errc::invalid_state, "answered already");
  EXPECT_ERROR(RpcCall().reply(), Errc::invalid_state, "moved away");
}

TEST_P(RpcHandlers, AnswersThatWereGivenOutliveTheServer) {
  constexpr std::size_t count = 20;  // More than the channel takes at once.
  RpcClient client = connect(serve(server), {.messages = {.window = 2}});
  std::vector<RpcCall> calls;
  for (std::size_t number = 0; number < count; ++number) {
    ASSERT_OK(start(client, hold));
    calls.push_back(held.take());
  }
  for (std::size_t number = 0; number < count; ++number) {
    EXPECT_EQ(calls[number].reply(make_pattern(20'000, number)), Errc::none);
  }
  server.close(patience);
  for (std::size_t number = 0; number < count; ++number) {
    ASSERT_TRUE(same_bytes(results.take().bytes(), make_pattern(20'000, number)));
  }
}

TEST_P(RpcHandlers, AHandlerMayReplyAndCloseItsServer) {
  server.handle(custom, [this](RpcCall& call) {
    call.reply(make_pattern(100'000, 0));
    server.close(patience);
  });
  RpcClient client = connect(serve(server));
  EXPECT_TRUE(same_bytes(client.call(custom, {}, patience).bytes(), make_pattern(100'000, 0)));
  EXPECT_EQ(client.call(echo, {}, patience).status(), RpcStatus::disconnected);
}

TEST_P(RpcHandlers, AHandlerMayCallAnotherServer) {
  RpcClient backend = connect(serve(server));
  RpcServer front;
  front.handle(custom,
               [&](RpcCall& call) { call.reply(backend.call(echo, call.bytes(), patience).bytes()); });
  EXPECT_EQ(connect(serve(front)).call(custom, "passed on", patience).text(), "passed on");
}

}  // namespace
}  // namespace verbena::test
