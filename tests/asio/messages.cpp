#include <asio/bind_executor.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/strand.hpp>
#include <asio/use_future.hpp>
#include <cstdlib>
#include <future>
#include <thread>
#include <vector>

#include "asio_test.hpp"

namespace verbena::test {
namespace {

class AsioMessages : public AsioTest<AsioMessageChannel> {};
VERBENA_ON_EVERY_TARGET(AsioMessages);

template <typename Value>
Value get_in_time(std::future<Value> future) {
  if (future.wait_for(patience) != std::future_status::ready) {
    throw std::runtime_error("a future never became ready");
  }
  return future.get();
}

TEST_P(AsioMessages, PiecesNeedNotOutliveTheCallThatSendsThem) {
  connect_pair();
  client->async_send({"one ", "message"}, Awaited<>().handler());
  client->async_send(std::vector<MessagePiece>{"and ", "another"}, Awaited<>().handler());
  for (const char* text : {"one message", "and another"}) {
    Awaited<Message> received;
    server->async_receive(received.handler());
    ASSERT_EQ(finish(received), success);
    EXPECT_EQ(received.value().text(), text);
  }
}

TEST_P(AsioMessages, FuturesWorkFromOtherThreadsWhileTwoRunTheContext) {
  connect_pair();
  context.restart();
  const auto work = asio::make_work_guard(context);
  const auto run = [this](const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { context.stop(); });
    context.run();
  };
  const std::jthread first(run);
  const std::jthread second(run);

  const std::size_t count = scaled(500);
  const auto size_of = [](std::size_t number) { return number % 5 == 0 ? 10'000 + number : number % 100; };
  auto sending = std::async(std::launch::async, [&] {
    for (std::size_t number = 0; number < count; ++number) {
      get_in_time(client->async_send(make_pattern(size_of(number), number), asio::use_future));
    }
    get_in_time(client->async_flush(asio::use_future));
    client->close();
  });
  for (std::size_t number = 0; number < count; ++number) {
    const Message message = get_in_time(server->async_receive(asio::use_future));
    ASSERT_TRUE(same_bytes(message.bytes(), make_pattern(size_of(number), number)));
  }
  EXPECT_THROW(get_in_time(server->async_receive(asio::use_future)), std::system_error);
  sending.get();
}

TEST(AsioErrors, OursEqualAsiosWhereTheyMeanTheSame) {
  EXPECT_EQ(std::error_code(Errc::disconnected), asio::error::eof);
  EXPECT_EQ(asio::error::connection_reset, std::error_code(Errc::connection_reset));
  EXPECT_EQ(std::error_code(Errc::closed), asio::error::operation_aborted);
  EXPECT_NE(std::error_code(Errc::connection_reset), asio::error::eof);
  EXPECT_EQ(aborted, asio::error::operation_aborted);
}

TEST_P(AsioMessages, RequestsTakeTheirTurnsAmongTheSends) {
  connect_pair();
  const Buffer source = group.allocate(100'000);
  const Buffer target = group.allocate(100'000, {.access = Access::local_write | Access::remote_write});
  std::ranges::copy(make_pattern(source.size(), 3), source.data());
  std::vector<Awaited<>> sends(MessageOptions().window + 2);
  Awaited<> cancelled;
  Awaited<> written;
  for (Awaited<>& sent : std::span(sends).subspan(1)) {
    client->async_send({}, sent.handler());
  }
  client->async_read(source, RemoteBuffer{.length = source.size()}, cancelled.handler());
  client->async_write(source, server->remote(target), written.handler());
  client->async_send("written", sends.front().handler());
  EXPECT_TRUE(stays_pending(written));
  cancelled.cancel(asio::cancellation_type::total);
  EXPECT_EQ(finish(cancelled), aborted);

  for (bool is_written = false; !is_written;) {
    Awaited<Message> received;
    server->async_receive(received.handler());
    ASSERT_EQ(finish(received), success);
    is_written = std::exchange(received.value(), {}).text() == "written";
  }
  EXPECT_TRUE(has_pattern(target.bytes(), 3));
  EXPECT_EQ(finish(written), success);
}

TEST_P(AsioMessages, AnAtomicGivesTheOldValueAndARefusedRequestItsCause) {
  connect_pair();
  if (!client->capabilities().atomics) {
    GTEST_SKIP() << "the device has no atomics";
  }
  const Buffer word = group.allocate(8, {.access = Access::local_write | Access::remote_atomic});
  word.as<std::uint64_t>()[0] = 40;
  Awaited<std::uint64_t> added;
  Awaited<> refused;
  client->async_fetch_add(server->remote(word), 2, added.handler());
  ASSERT_EQ(finish(added), success);
  EXPECT_EQ(added.value(), 40U);
  client->async_read(word, server->remote(word), refused.handler());
  EXPECT_EQ(finish(refused), CompletionStatus::remote_access_error);
}

TEST_P(AsioMessages, CancellingAPostedRequestEndsTheChannelWithNoLingering) {
  EndpointGroup<MessageChannel> passive;
  const auto listener = passive.create_server_endpoint();
  listener->bind(target().address(), {.connection = {.transports = target().server}});
  client = group.create_endpoint();
  Awaited<> connected;
  client->async_connect(listener->local_address(), patience, connect_options(), connected.handler());
  ASSERT_EQ(finish(connected), success);
  const auto peer = listener->accept(patience);

  // The peer makes no call, so only a goodbye would have it fetch the message.
  const Buffer source = group.allocate(100'000, {.access = Access::remote_read});
  Awaited<> posted;
  client->async_post(send(source), posted.handler());
  ASSERT_TRUE(stays_pending(posted));
  posted.cancel(asio::cancellation_type::terminal);
  EXPECT_EQ(finish(posted), aborted);
  EXPECT_FALSE(peer->receive(patience));
}

TEST_P(AsioMessages, SendsWaitForTheWindowAndACancelledOneIsNeverSent) {
  connect_pair();
  const std::size_t window = MessageOptions().window;
  const auto bytes = make_pattern(window + 2, 0);
  std::vector<Awaited<>> sends(window + 2);
  for (std::size_t size = 0; size < sends.size(); ++size) {
    client->async_send(std::span(bytes).first(size), sends[size].handler());
  }
  EXPECT_EQ(finish(sends[window - 1]), success);
  EXPECT_TRUE(stays_pending(sends[window]));
  sends[window].cancel(asio::cancellation_type::total);
  EXPECT_EQ(finish(sends[window]), aborted);

  for (std::size_t index = 0; index <= window; ++index) {
    Awaited<Message> received;
    server->async_receive(received.handler());
    ASSERT_EQ(finish(received), success);
    EXPECT_EQ(received.value().size(), index < window ? index : window + 1);
  }
}

TEST_P(AsioMessages, ACancelledReceiveTakesNothing) {
  connect_pair();
  Awaited<Message> cancelled;
  Awaited<Message> next;
  server->async_receive(cancelled.handler());
  server->async_receive(next.handler());
  cancelled.cancel(asio::cancellation_type::terminal);
  EXPECT_EQ(finish(cancelled), aborted);
  client->async_send("text", Awaited<>().handler());
  EXPECT_EQ(finish(next), success);
  EXPECT_EQ(next.value().text(), "text");
}

TEST_P(AsioMessages, WhatArrivedComesOutBeforeTheDisconnect) {
  connect_pair();
  const auto bytes = make_pattern(50'000, 1);
  Awaited<> flushed;
  client->async_send(bytes, Awaited<>().handler());
  client->async_flush(flushed.handler());
  ASSERT_EQ(finish(flushed), success);
  client.reset();

  Awaited<Message> last;
  Awaited<Message> end;
  server->async_receive(last.handler());
  server->async_receive(end.handler());
  EXPECT_EQ(finish(end), Errc::disconnected);
  EXPECT_TRUE(same_bytes(last.value().bytes(), bytes));
}

TEST_P(AsioMessages, DroppingAChannelDeliversWhatItAccepted) {
  connect_pair();
  const auto bytes = make_pattern(50'000, 1);
  Awaited<> sent;
  Awaited<Message> never;
  client->async_receive(never.handler());
  client->async_send(bytes, sent.handler());
  client.reset();
  EXPECT_EQ(finish(sent), success);
  EXPECT_EQ(finish(never), Errc::closed);

  Awaited<Message> last;
  Awaited<Message> end;
  server->async_receive(last.handler());
  server->async_receive(end.handler());
  EXPECT_EQ(finish(end), Errc::disconnected);
  EXPECT_TRUE(same_bytes(last.value().bytes(), bytes));
}

VERBENA_PEER(send_with_asio_and_exit) {
  asio::io_context context;
  AsioGroup<AsioMessageChannel> group(context.get_executor(),
                                      {.transports = Target::parse(arguments.at(0)).client});
  const auto bytes = make_pattern(50'000, 1);
  const auto channel = group.create_endpoint();
  channel->async_connect(arguments.at(1), patience, Awaited<>().handler());
  channel->async_send(
      bytes, [](std::error_code code) { std::exit(code ? 1 : 0); });  // NOLINT(concurrency-mt-unsafe)
  context.run();
}

TEST_P(AsioMessages, AnExitFromAHandlerDeliversWhatWasAccepted) {
  auto acceptor = listen();
  auto peer = ChildProcess::peer("send_with_asio_and_exit",
                                 {target().to_string(), acceptor.local_address().to_string()});
  Awaited<std::shared_ptr<AsioMessageChannel>> accepted;
  acceptor.async_accept(accepted.handler());
  ASSERT_EQ(finish(accepted), success);
  Awaited<Message> received;
  accepted.value()->async_receive(received.handler());
  ASSERT_EQ(finish(received), success);
  EXPECT_TRUE(has_pattern(received.value().bytes(), 1));
  EXPECT_EQ(peer.wait(), 0);
}

TEST_P(AsioMessages, AHandlerRunsOnItsOwnExecutor) {
  connect_pair();
  const auto strand = asio::make_strand(context);
  bool ran_in_strand = false;
  client->async_send({}, asio::bind_executor(strand, [&](std::error_code) {
                       ran_in_strand = strand.running_in_this_thread();
                     }));
  context.restart();
  context.run_for(patience);
  EXPECT_TRUE(ran_in_strand);
}

TEST_P(AsioMessages, AReceiveFromAServerThatIsNoChannelFails) {
  EndpointGroup strangers;
  const auto listener = strangers.create_server_endpoint();
  listener->bind(target().address(), {.connection = {.transports = target().server}});
  client = group.create_endpoint();
  Awaited<Message> received;
  client->async_connect(listener->local_address(), patience, connect_options(), Awaited<>().handler());
  client->async_receive(received.handler());
  EXPECT_EQ(finish(received), Errc::protocol_error);
}

}  // namespace
}  // namespace verbena::test
