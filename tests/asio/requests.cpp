#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "asio_test.hpp"

// After the headers above, which bring the <utility> that these forget.
#include <asio/co_spawn.hpp>
#include <asio/strand.hpp>
#include <asio/use_awaitable.hpp>

namespace verbena::test {
namespace {

class AsioRequests : public AsioTest<AsioEndpoint> {
 protected:
  Buffer patterned(std::size_t size, std::uint64_t seed) {
    Buffer buffer = group.allocate(size);
    fill_pattern(buffer.bytes(), seed);
    return buffer;
  }
  Buffer open_memory(std::size_t size) {
    return group.allocate(size, {.access = Access::local_write | Access::remote_write | Access::remote_read});
  }
};
VERBENA_ON_EVERY_TARGET(AsioRequests);

asio::awaitable<void> write_then_read(AsioEndpoint& endpoint, Slice source, RemoteBuffer remote, Slice copy) {
  co_await endpoint.async_write(source, remote, asio::use_awaitable);
  co_await endpoint.async_read(copy, remote, asio::use_awaitable);
}

TEST_P(AsioRequests, ACoroutineWritesAndReads) {
  connect_pair();
  const Buffer source = patterned(100'000, 1);
  const Buffer remote = open_memory(100'000);
  const Buffer copy = open_memory(100'000);
  bool finished = false;
  asio::co_spawn(context, write_then_read(*client, source.slice(), server->remote(remote), copy.slice()),
                 [&](const std::exception_ptr& exception) { finished = !exception; });
  context.restart();
  context.run_for(patience);
  EXPECT_TRUE(context.stopped()) << "run() should return once no operation is left";
  EXPECT_TRUE(finished);
  EXPECT_TRUE(has_pattern(copy.bytes(), 1));
}

TEST_P(AsioRequests, AReadHasItsDataWhenItCompletesThoughAWriteFollowsIt) {
  constexpr std::size_t size = 256 * 1024;
  connect_pair();
  const Buffer source = open_memory(size);
  const Buffer copy = open_memory(size);
  const Buffer flag = open_memory(8);
  fill_pattern(source.bytes(), 1);
  bool was_whole = false;
  client->async_read(copy, server->remote(source), [&](std::error_code code) {
    was_whole = !code && copy.bytes().back() == source.bytes().back() && has_pattern(copy.bytes(), 1);
  });
  Awaited<> written;
  client->async_write(flag.slice(0, 4), server->remote(flag.slice(4, 4)), written.handler());
  EXPECT_EQ(finish(written), success);
  EXPECT_TRUE(was_whole);
}

TEST_P(AsioRequests, AReceiveGivesItsLengthAndNoHandlerRunsInsideItsCall) {
  connect_pair();
  const Buffer inbox = group.allocate(100);
  const Buffer source = patterned(42, 2);
  Awaited<std::size_t> received;
  Awaited<> sent;
  server->async_receive(inbox, received.handler());
  client->async_send(source, sent.handler());
  EXPECT_FALSE(sent.is_done());
  ASSERT_EQ(finish(received), success);
  EXPECT_EQ(finish(sent), success);
  EXPECT_EQ(received.value(), 42U);
  EXPECT_TRUE(has_pattern(inbox.bytes().first(42), 2));
}

TEST_P(AsioRequests, ImmediateDataShowsInAWholeCompletion) {
  connect_pair();
  if (!client->capabilities().immediate_data) {
    GTEST_SKIP() << "no immediate data";
  }
  Awaited<WorkCompletion> received;
  Awaited<> sent;
  server->async_post(receive(), received.handler());
  client->async_post(send({}).with_immediate(7), sent.handler());
  ASSERT_EQ(finish(received), success);
  EXPECT_EQ(received.value().immediate(), 7U);
}

TEST_P(AsioRequests, AtomicsWaitForRoomAndEachGetsItsOwnResult) {
  sizes.sends = 4;
  connect_pair();
  if (!client->capabilities().atomics) {
    GTEST_SKIP() << "no atomics";
  }
  const Buffer word = group.allocate(8, {.access = Access::all});
  std::vector<Awaited<std::uint64_t>> additions(100);
  for (auto& addition : additions) {
    client->async_fetch_add(server->remote(word), 3, addition.handler());
  }
  Awaited<std::uint64_t> swapped;
  Awaited<std::uint64_t> kept;
  client->async_compare_swap(server->remote(word), 300, 5, swapped.handler());
  client->async_compare_swap(server->remote(word), 300, 6, kept.handler());
  ASSERT_EQ(finish(kept), success);
  for (std::size_t index = 0; index < additions.size(); ++index) {
    EXPECT_EQ(additions[index].value(), 3 * index);
  }
  EXPECT_EQ(swapped.value(), 300U);
  EXPECT_EQ(kept.value(), 5U);
}

TEST_P(AsioRequests, ReceivesWaitForRoomAndKeepTheirOrder) {
  sizes.receives = 2;
  connect_pair();
  const Buffer inbox = group.allocate(20 * 32);
  const Buffer source = patterned(20, 3);
  std::vector<Awaited<std::size_t>> receives(20);
  for (std::size_t index = 0; index < receives.size(); ++index) {
    server->async_receive(inbox.slice(index * 32, 32), receives[index].handler());
  }
  for (std::size_t index = 0; index < receives.size(); ++index) {
    client->async_send(source.slice(0, index), Awaited<>().handler());
    ASSERT_EQ(finish(receives[index]), success);
    EXPECT_EQ(receives[index].value(), index);
  }
}

TEST_P(AsioRequests, OnesStartedWhileConnectingWaitForTheConnection) {
  const Buffer memory = patterned(16, 4);
  Awaited<std::size_t> request;
  const auto set_up = [&](Endpoint& endpoint) {
    static_cast<AsioEndpoint&>(endpoint).async_receive(memory.slice(8, 8), request.handler());
  };
  const auto acceptor = group.listen(target().address(), {.connection = {.transports = target().server},
                                                          .parameters = {.receiver_not_ready_retries = 0},
                                                          .set_up = set_up});
  client = group.create_endpoint();
  Awaited<> early;
  client->async_send({}, early.handler());
  EXPECT_EQ(finish(early), Errc::not_connected);

  client->async_connect(acceptor.local_address(), patience, connect_options(), Awaited<>().handler());
  client->async_send(memory.slice(0, 8), Awaited<>().handler());
  ASSERT_EQ(finish(request), success);
  EXPECT_TRUE(has_pattern(memory.bytes().subspan(8), 4));
}

TEST_P(AsioRequests, OneThatWaitsCancelsCleanly) {
  sizes.receives = 1;
  connect_pair();
  const Buffer inbox = group.allocate(3 * 8);
  const Buffer source = patterned(8, 5);
  std::vector<Awaited<WorkCompletion>> receives(3);
  for (std::size_t index = 0; index < 3; ++index) {
    server->async_post(receive(inbox.slice(index * 8, 8)), receives[index].handler());
  }
  receives[1].cancel(asio::cancellation_type::total);
  EXPECT_EQ(finish(receives[1]), aborted);
  for (const std::size_t index : {0U, 2U}) {
    client->async_send(source, Awaited<>().handler());
    EXPECT_EQ(finish(receives[index]), success);
  }
  EXPECT_TRUE(is_zero(inbox.bytes().subspan(8, 8)));
  EXPECT_TRUE(has_pattern(inbox.bytes().subspan(16), 5));
}

TEST_P(AsioRequests, APostedOneTakesOnlyTerminalCancellationWhichEndsTheConnection) {
  connect_pair();
  Awaited<WorkCompletion> posted;
  Awaited<std::size_t> at_peer;
  server->async_post(receive(), posted.handler());
  client->async_receive({}, at_peer.handler());
  posted.cancel(asio::cancellation_type::partial | asio::cancellation_type::total);
  EXPECT_TRUE(stays_pending(posted));
  EXPECT_TRUE(server->is_connected());

  posted.cancel(asio::cancellation_type::terminal);
  EXPECT_EQ(finish(posted), aborted);
  EXPECT_TRUE(server->is_closed());
  EXPECT_EQ(finish(at_peer), Errc::disconnected);
}

TEST_P(AsioRequests, AFailureReachesThoseBehindItOnlyOnceTheEndpointIsClosed) {
  connect_pair();
  const Buffer copy = open_memory(8);
  Awaited<> bad;
  Awaited<> behind;
  client->async_read(copy, {.address = 4096, .key = 12345, .length = 8}, bad.handler());
  client->async_read(copy, server->remote(copy), behind.handler());
  EXPECT_NE(finish(bad), success);
  EXPECT_TRUE(client->is_closed());
  EXPECT_EQ(finish(behind), bad.code());
}

TEST_P(AsioRequests, OneThatCanNeverBePostedFailsAlone) {
  connect_pair();
  const Buffer source = patterned(10'000, 6);
  const Buffer remote = open_memory(10'000);
  Awaited<> refused;
  Awaited<> next;
  client->async_post(write(source, server->remote(remote)).inlined(), refused.handler());
  client->async_write(source, server->remote(remote), next.handler());
  EXPECT_EQ(finish(refused), Errc::inline_too_large);
  EXPECT_EQ(finish(next), success);
}

TEST_P(AsioRequests, AFailedRequestKeepsItsOwnIdAndTheEndpointItsAddresses) {
  if (!target().is_software()) {
    GTEST_SKIP() << "drivers differ in the status that they give a refused read";
  }
  connect_pair();
  const SocketAddress peer = client->remote_address();
  const Buffer place = group.allocate(8, {.access = Access::local_write | Access::remote_write});
  Awaited<> refused;
  client->async_post(read(place, server->remote(place)).with_id(42), refused.handler());
  EXPECT_EQ(finish(refused), CompletionStatus::remote_access_error);
  client->close();
  EXPECT_EQ(client->remote_address(), peer);
  EXPECT_ERROR(throw client->error().value(), CompletionStatus::remote_access_error, "(request id 42)");
}

TEST_P(AsioRequests, ABusyStrandHoldsUpNoOtherGroup) {
  const AsioGroup<> busy(asio::make_strand(context));
  AsioGroup<> other(asio::make_strand(context));
  AsioAcceptor<> acceptor = other.listen(target().address(), {.connection = {.transports = target().server}});
  const auto endpoint = other.create_endpoint();
  std::promise<std::error_code> connected;
  asio::post(busy.get_executor(), [&] {
    endpoint->async_connect(acceptor.local_address(), patience, connect_options(),
                            [&](std::error_code code) { connected.set_value(code); });
    auto outcome = connected.get_future();
    ASSERT_EQ(outcome.wait_for(patience), std::future_status::ready);
    EXPECT_EQ(outcome.get(), success);
  });
  const std::jthread second([&] { context.run(); });
  context.run();
}

}  // namespace
}  // namespace verbena::test
