// A timer races an operation, and whichever handler runs first cancels the other, as `operation || timer`
// does. The loser's result is thrown away, so it must have had no effect.

#include <array>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include <asio/co_spawn.hpp>
#include <asio/experimental/awaitable_operators.hpp>
#include <asio/steady_timer.hpp>
#include <asio/use_awaitable.hpp>

#include "asio_test.hpp"

namespace verbena::test {
namespace {

template <typename E>
class AsioRace : public AsioTest<E> {
 protected:
  /// Runs `turns` handlers, and then cancels as a timer's would. Returns whether the operation had won.
  template <typename... Values>
  bool wins_within(std::size_t turns, Awaited<Values...>& awaited) {
    for (; turns > 0 && !awaited.is_done(); --turns) {
      this->context.restart();
      this->context.run_one_for(patience);
    }
    if (awaited.is_done()) {
      EXPECT_EQ(awaited.code(), success);
      return true;
    }
    awaited.cancel(asio::cancellation_type::all);
    this->finish(awaited);
    return false;
  }
};

class AsioMessageRaces : public AsioRace<AsioMessageChannel> {};
VERBENA_ON_EVERY_TARGET(AsioMessageRaces);

TEST_P(AsioMessageRaces, AReceiveThatLosesAtAnyMomentHasTakenNothing) {
  connect_pair();
  for (const char* text : {"first", "second", "third"}) {
    client->async_send(text, Awaited<>().handler());
    for (std::size_t turns = 0;; ++turns) {
      Awaited<Message> received;
      server->async_receive(received.handler());
      if (wins_within(turns, received)) {
        EXPECT_EQ(received.value().text(), text);
        break;
      }
      ASSERT_EQ(received.code(), aborted) << "after " << turns << " turns";
    }
  }
}

asio::awaitable<void> receive_against_a_timer(AsioMessageChannel& channel, std::size_t count) {
  using asio::experimental::awaitable_operators::operator||;
  asio::steady_timer timer(channel.get_executor());
  for (std::size_t number = 0; number < count;) {
    timer.expires_after(100us);
    const auto winner =
        co_await (channel.async_receive(asio::use_awaitable) || timer.async_wait(asio::use_awaitable));
    if (const Message* message = std::get_if<Message>(&winner)) {
      const std::size_t got = std::stoul(std::string(message->text()));
      EXPECT_EQ(got, number);
      number = got + 1;
    }
  }
}

TEST_P(AsioMessageRaces, ALoopOfReceiveOrTimerLosesNothing) {
  auto acceptor = listen();
  const std::size_t count = scaled(1000);
  const std::jthread sender([&, address = acceptor.local_address()] {
    EndpointGroup<MessageChannel> senders;
    const auto channel = senders.create_endpoint();
    channel->connect(address, patience, connect_options());
    for (std::size_t number = 0; number < count && channel->send(std::to_string(number), patience);
         ++number) {
      std::this_thread::sleep_for(100us);  // So that messages and the timer coincide.
    }
  });
  Awaited<std::shared_ptr<AsioMessageChannel>> accepted;
  acceptor.async_accept(accepted.handler());
  ASSERT_EQ(finish(accepted), success);
  Awaited<> done;
  asio::co_spawn(
      context, receive_against_a_timer(*accepted.value(), count),
      [handler = done.handler()](const std::exception_ptr& thrown) { handler(thrown ? aborted : success); });
  EXPECT_EQ(finish(done), success);
}

TEST_P(AsioMessageRaces, AWaitingSendThatLosesAtAnyMomentHasSentNothing) {
  connect_pair();
  std::vector<Message> held;
  const auto receive = [&] {
    Awaited<Message> received;
    server->async_receive(received.handler());
    EXPECT_EQ(finish(received), success);
    return std::move(received.value());
  };
  while (held.size() < MessageOptions().window) {
    client->async_send({}, Awaited<>().handler());
    held.push_back(receive());
  }
  for (std::size_t turns = 0; turns < 20; ++turns) {
    Awaited<> sent;
    client->async_send("raced", sent.handler());
    held.back().release();
    if (!wins_within(turns, sent)) {
      ASSERT_EQ(sent.code(), aborted) << "after " << turns << " turns";
      client->async_send("instead", Awaited<>().handler());
    }
    held.back() = receive();
    ASSERT_EQ(held.back().text(), sent.code() == success ? "raced" : "instead");
  }
}

TEST_P(AsioMessageRaces, AnAcceptThatLosesAtAnyMomentHasTakenNothing) {
  auto acceptor = listen();
  client = group.create_endpoint();
  Awaited<> connected;
  client->async_connect(acceptor.local_address(), patience, connect_options(), connected.handler());
  ASSERT_EQ(finish(connected), success);
  for (std::size_t turns = 0;; ++turns) {
    Awaited<std::shared_ptr<AsioMessageChannel>> accepted;
    acceptor.async_accept(accepted.handler());
    if (wins_within(turns, accepted)) {
      EXPECT_TRUE(accepted.value()->is_connected());
      break;
    }
    ASSERT_EQ(accepted.code(), aborted) << "after " << turns << " turns";
  }
}

class AsioRequestRaces : public AsioRace<AsioEndpoint> {};
VERBENA_ON_EVERY_TARGET(AsioRequestRaces);

TEST_P(AsioRequestRaces, AReceiveThatLosesAtAnyMomentHasTakenNothingAndLetsItsMemoryGo) {
  connect_pair();
  const Buffer source = group.allocate(100);
  for (std::uint64_t number = 1; number <= 3; ++number) {
    fill_pattern(source.bytes(), number);
    for (std::size_t turns = 0;; ++turns) {
      const Buffer inbox = group.allocate(128);
      Awaited<std::size_t> received;
      server->async_receive({inbox.slice(0, 10), inbox.slice(10, 118)}, received.handler());
      if (turns == 1) {
        client->async_send(source, Awaited<>().handler());
      }
      if (wins_within(turns, received)) {
        EXPECT_TRUE(has_pattern(inbox.bytes().first(received.value()), number));
        EXPECT_EQ(received.value(), 100U);
        break;
      }
      ASSERT_EQ(received.code(), aborted) << "after " << turns << " turns";
      ASSERT_TRUE(is_zero(inbox.bytes()));
    }
  }
}

TEST_P(AsioRequestRaces, AMessageForACancelledReceiveGoesToTheNextOfAnyKindEvenAfterTheEnd) {
  connect_pair();
  const Buffer source = group.allocate(8);
  const Buffer inbox = group.allocate(8);
  fill_pattern(source.bytes(), 1);
  std::array<Awaited<std::size_t>, 2> cancelled;
  for (auto& receive : cancelled) {
    server->async_receive(inbox, receive.handler());
  }
  for (auto& receive : cancelled) {
    receive.cancel(asio::cancellation_type::total);
    EXPECT_EQ(finish(receive), aborted);
  }
  Awaited<> sent;
  client->async_send(source, Awaited<>().handler());
  client->async_send(source.slice(0, 3), sent.handler());
  ASSERT_EQ(finish(sent), success);

  const auto receive_into = [&](const Slice& target) {
    Awaited<WorkCompletion> received;
    server->async_post(receive(target), received.handler());
    const std::error_code code = finish(received);
    return std::pair(code, received.value().length());
  };
  EXPECT_EQ(receive_into(inbox.slice(0, 7)).first, Errc::message_too_large);
  const Slice gone = group.allocate(8).slice();
  EXPECT_EQ(receive_into(gone).first, CompletionStatus::local_protection_error);
  EXPECT_EQ(receive_into(inbox.slice()).second, 8U);
  EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
  Awaited<> after_close;
  server->close();
  server->async_send({}, after_close.handler());
  EXPECT_EQ(finish(after_close), Errc::closed);
  EXPECT_EQ(receive_into(inbox.slice()).second, 3U);
  EXPECT_EQ(receive_into(inbox.slice()).first, Errc::closed);
}

TEST_P(AsioRequestRaces, APostedReceiveThatLosesAtAnyMomentEndsTheConnection) {
  for (std::size_t turns = 0;; ++turns) {
    connect_pair();
    Awaited<WorkCompletion> received;
    server->async_post(receive(), received.handler());
    client->async_send({}, Awaited<>().handler());
    if (wins_within(turns, received)) {
      break;
    }
    ASSERT_TRUE(server->is_closed()) << "after " << turns << " turns";
  }
}

}  // namespace
}  // namespace verbena::test
