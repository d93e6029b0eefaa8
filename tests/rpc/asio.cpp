#include <asio/bind_cancellation_slot.hpp>
#include <asio/bind_executor.hpp>
#include <asio/cancellation_signal.hpp>
#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>
#include <memory>

#include "rpc_test.hpp"
#include "verbena/asio/rpc.hpp"

namespace verbena::test {
namespace {

class RpcInAsio : public RpcTest {};
VERBENA_ON_EVERY_TARGET(RpcInAsio);

asio::awaitable<void> ask(RpcClient& client, RpcResult& result) {
  result = co_await async_call(client, echo, std::string_view("awaited"), client.allocate(100, open_to_peer),
                               patience, asio::use_awaitable);
}

TEST_P(RpcInAsio, ACallIsAwaitedOrCancelled) {
  asio::io_context context;
  RpcClient client = connect(serve(server));
  RpcResult awaited;
  asio::co_spawn(context, ask(client, awaited), asio::detached);

  asio::cancellation_signal signal;
  const auto keep =
      asio::bind_executor(context, [this](RpcResult result) { results.put(std::move(result)); });
  async_call(client, hold, {}, patience, asio::bind_cancellation_slot(signal.slot(), keep));
  const RpcCall call = held.take();
  signal.emit(asio::cancellation_type::terminal);

  context.run_for(patience);
  EXPECT_TRUE(context.stopped());
  EXPECT_EQ(awaited.text(), "awaited");
  EXPECT_EQ(awaited.buffer().size(), 100U);
  expect_end(results.take(), RpcStatus::cancelled, true);
}

TEST_P(RpcInAsio, ACallThatCannotStartLeavesTheContextNoWork) {
  asio::io_context context;
  RpcClient client = connect(serve(server));
  const auto keep = [this](RpcResult result) { results.put(std::move(result)); };
  EXPECT_ERROR(async_call(client, echo, {}, Buffer(), patience, asio::bind_executor(context, keep)),
               Errc::invalid_argument);
  EXPECT_TRUE(context.stopped());

  context.restart();
  client.close();
  async_call(client, echo, {}, patience, asio::bind_executor(context, keep));
  context.run_for(patience);
  EXPECT_TRUE(context.stopped());
  expect_end(results.take(), RpcStatus::disconnected, false, "the client was closed");
  EXPECT_TRUE(results.is_empty());
}

TEST_P(RpcInAsio, AHandlerGoesWithItsContextThoughItsCallEndsLater) {
  RpcClient client = connect(serve(server));
  const auto token = std::make_shared<int>();
  {
    asio::io_context context;
    async_call(client, hold, {}, patience,
               asio::bind_executor(context, [token](const RpcResult& /*result*/) { ADD_FAILURE(); }));
    EXPECT_EQ(token.use_count(), 2);
  }
  ASSERT_EQ(token.use_count(), 1);
  held.take().reply();
  ASSERT_OK(start(client, echo));
  EXPECT_TRUE(results.take());
}

asio::awaitable<void> ask_and_own(std::unique_ptr<RpcClient> client) {
  static_cast<void>(co_await async_call(*client, hold, {}, patience, asio::use_awaitable));
  ADD_FAILURE();
}

TEST_P(RpcInAsio, AContextTakesAWaitingCoroutineAndItsClientWithIt) {
  std::shared_ptr<const Endpoint> connection;
  RpcCall call;
  {
    asio::io_context context;
    auto client = std::unique_ptr<RpcClient>(new RpcClient(connect(serve(server))));
    connection = client->endpoint();
    asio::co_spawn(context, ask_and_own(std::move(client)), asio::detached);
    context.poll();
    call = held.take();
  }
  EXPECT_TRUE(connection->is_closed());
}

}  // namespace
}  // namespace verbena::test
