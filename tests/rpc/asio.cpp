#include <asio/bind_cancellation_slot.hpp>
#include <asio/bind_executor.hpp>
#include <asio/cancellation_signal.hpp>
#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>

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

}  // namespace
}  // namespace verbena::test
