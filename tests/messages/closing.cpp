// What send() has accepted arrives, however the sender ends. No test here flushes unless it says so.

#include <csignal>
#include <cstdlib>
#include <future>
#include <tuple>
#include <vector>

#include "channel_test.hpp"
#include "support/slow_relay.hpp"

namespace verbena::test {
namespace {

constexpr std::size_t batch_count = 60;

std::size_t batch_size(std::size_t number) { return number % 20 == 10 ? 9000 : 4000; }

void send_batch(MessageChannel& channel) {
  for (std::size_t number = 0; number < batch_count; ++number) {
    send_numbered(channel, batch_size(number), number);
  }
}

void expect_batch(MessageChannel& channel) {
  for (std::size_t number = 0; number < batch_count; ++number) {
    MessageResult received = channel.receive(patience);
    ASSERT_OK(received) << "message " << number;
    ASSERT_TRUE(is_numbered(received.message(), batch_size(number), number));
  }
}

/// Sends the batch from on_connected(), and then runs `then` there.
class BatchSender : public ActiveMessageChannel {
 public:
  std::function<void()> then = [] {};

 private:
  void on_connected() override {
    for (std::size_t number = 0; number < batch_count; ++number) {
      try_send(make_pattern(batch_size(number), number)).throw_if_failed();
    }
    then();
  }
  void on_message(Message /*message*/) override {}
};

[[noreturn]] void exit_normally() { std::exit(0); }  // NOLINT(concurrency-mt-unsafe): it is what is tested.

void end_passive(const std::string& way, const Address& address, const ConnectOptions& options) {
  EndpointGroup<MessageChannel> group;
  auto channel = group.create_endpoint();
  channel->connect(address, patience, options);
  send_batch(*channel);
  if (way == "exit") {
    exit_normally();
  } else if (way == "drop") {
    channel.reset();
    exit_normally();
  } else if (way == "flush") {
    channel->flush(patience).throw_if_failed();
  } else if (way == "close") {
    channel->close().throw_if_failed();
  } else if (way == "disconnect") {
    channel->disconnect();
    static_cast<void>(channel->wait_for_disconnect(patience));
  } else {
    group.close();
  }
  std::_Exit(0);  // Nothing waits here, so the call has to have done it all.
}

void end_active(const std::string& way, const Address& address, const ConnectOptions& options) {
  ActiveEndpointGroup<BatchSender> group({.group = {.threadless = way == "threadless_exit"}});
  const auto channel = group.create_endpoint();
  std::atomic<bool> has_sent = false;
  channel->then = [&] {
    if (way == "callback_close") {
      channel->close();
    } else if (way == "callback_group_close") {
      group.close();
    } else if (way == "callback_exit") {
      exit_normally();
    }
    has_sent = true;
  };
  channel->start_connect(address, patience, options);
  ASSERT_TRUE(
      eventually([&] { return has_sent || (group.is_threadless() && group.progress() != 0 && has_sent); }));
  if (way == "threadless_exit") {
    exit_normally();
  } else if (way == "active_close") {
    channel->close().throw_if_failed();
  }
  static_cast<void>(channel->wait_for_disconnect(patience));
  std::_Exit(0);
}

VERBENA_PEER(send_batch_and_end) {
  const std::string& way = arguments.at(2);
  const ConnectOptions options{.connection = {.transports = Target::parse(arguments.at(0)).client,
                                              .iwarp_extension = arguments.at(3) == "extension"}};
  (way.find('_') == std::string::npos ? end_passive : end_active)(way, arguments.at(1), options);
}

class MessageClosing : public ChannelTest {
 protected:
  /// With a `rate`, through a relay, and to a peer whose completions confirm nothing as well.
  void expect_every_way_to_deliver(std::size_t rate = 0) {
    std::vector<std::future<void>> runs;
    for (const char* way : {"flush", "close", "disconnect", "drop", "group", "exit", "active_close",
                            "callback_close", "callback_group_close", "callback_exit", "threadless_exit"}) {
      runs.push_back(std::async(rate != 0 ? std::launch::async : std::launch::deferred,
                                [=, this] { expect_delivery(way, rate, "extension"); }));
      if (rate != 0) {
        runs.push_back(std::async(std::launch::async, [=, this] { expect_delivery(way, rate, "plain"); }));
      }
    }
    for (auto& run : runs) {
      run.get();
    }
  }

  void expect_delivery(const std::string& way, std::size_t rate, const std::string& dialect) {
    SCOPED_TRACE(way + ", " + dialect);
    const auto listener = listen(servers);
    std::optional<SlowRelay> relay;
    const std::uint16_t port = listener->local_address().port();
    const Address address = target().address(rate != 0 ? relay.emplace(port, rate).port() : port);
    auto peer =
        ChildProcess::peer("send_batch_and_end", {target().to_string(), address.to_string(), way, dialect});
    const auto server = listener->accept(patience);
    expect_batch(*server);
    // _Exit() with no close is a crash.
    EXPECT_EQ(server->receive(patience).code(), way == "flush" ? Errc::connection_reset : Errc::disconnected);
    EXPECT_EQ(server->error().has_value(), way == "flush");
    EXPECT_EQ(peer.wait(), 0);
  }

  static bool can_use_relay() { return target().client == Transport::tcp && target().host == "127.0.0.1"; }
};
VERBENA_ON_EVERY_TARGET(MessageClosing);

TEST_P(MessageClosing, EveryWayOfEndingDelivers) {
  if (in_guest()) {
    GTEST_SKIP() << "eleven processes are too slow under emulation";
  }
  expect_every_way_to_deliver();
}

TEST_P(MessageClosing, EveryWayOfEndingDeliversOverASlowLink) {
  if (!can_use_relay()) {
    GTEST_SKIP() << "the relay carries TCP on loopback";
  }
  expect_every_way_to_deliver(SlowRelay::one_megabit);
}

TEST_P(MessageClosing, OneThreadCanCloseAndThenReceive) {
  const auto [client, server] = connect_pair();
  send_batch(*client);
  EXPECT_OK(client->close());
  expect_batch(*server);
  EXPECT_EQ(server->receive(patience).code(), Errc::disconnected);
  EXPECT_OK(server->close());
}

TEST_P(MessageClosing, AReplyThatThePeerTookBeforeItClosedCountsAsDelivered) {
  const auto [client, server] = connect_pair();
  send_numbered(*server, 8, 0);
  EXPECT_TRUE(is_numbered(next_message(*client), 8, 0));
  EXPECT_OK(client->close());
  ASSERT_TRUE(server->wait_for_disconnect(patience));
  EXPECT_OK(server->close());
}

TEST_P(MessageClosing, AMessageThatThePeerNeverFetchedIsUnconfirmed) {
  const auto [client, server] = connect_pair();
  send_numbered(*client, 100'000, 0);
  EXPECT_OK(server->close());
  EXPECT_EQ(client->close().code(), Errc::unconfirmed);
  EXPECT_EQ(client->close().code(), Errc::unconfirmed);

  const Pair pair = connect_pair();
  send_numbered(*pair.client, 100'000, 0);
  EXPECT_OK(servers.close());
  EXPECT_EQ(clients.close().code(), Errc::unconfirmed);
}

TEST_P(MessageClosing, APeerThatHasStoppedCallingStillFetchesBeyondItsReadAhead) {
  if (in_guest()) {
    GTEST_SKIP() << "megabytes are too slow under emulation";
  }
  constexpr std::size_t size = 3U << 20U;
  const Pair pair = connect_pair({.window = 1});
  const auto& client = pair.client;
  const auto& server = pair.server;
  send_numbered(*client, size, 0);
  // A send that waits for the window fetches what has been offered, and takes no message.
  ASSERT_OK(server->send({}, patience));
  ASSERT_TRUE(eventually([&] { return server->send({}, 0s) == Errc::timed_out && client->flush(0s); }));
  send_numbered(*client, size, 1);
  EXPECT_OK(client->close());
  EXPECT_TRUE(is_numbered(next_message(*server), size, 0));
  EXPECT_TRUE(is_numbered(next_message(*server), size, 1));
  EXPECT_EQ(server->receive(patience).code(), Errc::disconnected);
}

// What an adapter's kernel does for a process that has died.
TEST_P(MessageClosing, ADisconnectWithNoGoodbyeIsAReset) {
  const auto [client, server] = connect_pair();
  send_numbered(*client, 8, 0);
  ASSERT_OK(client->flush(patience));
  client->connection_id().disconnect();
  ASSERT_TRUE(server->wait_for_disconnect(patience));
  EXPECT_ERROR(throw server->error().value(), Errc::connection_reset, "without closing");
  EXPECT_EQ(server->send({}, patience).code(), Errc::connection_reset);
  EXPECT_TRUE(is_numbered(next_message(*server), 8, 0));
  EXPECT_EQ(server->receive(patience).code(), Errc::connection_reset);
}

class EndReporter : public ActiveMessageChannel {
 public:
  std::promise<std::error_code> end;

 private:
  void on_message(Message /*message*/) override {}
  void on_disconnected() override { end.set_value(error() ? error()->code() : std::error_code()); }
};

TEST_P(MessageClosing, AnActiveChannelTellsAGoodbyeFromABareDisconnect) {
  ActiveEndpointGroup<EndReporter> group;
  const auto listener = listen(group);
  for (const bool says_goodbye : {true, false}) {
    const auto client = connect(listener->local_address());
    const auto server = listener->accept(patience);
    says_goodbye ? client->disconnect() : client->connection_id().disconnect();
    auto end = server->end.get_future();
    ASSERT_EQ(end.wait_for(patience), std::future_status::ready);
    EXPECT_EQ(end.get(), says_goodbye ? std::error_code() : Errc::connection_reset);
  }
}

TEST_P(MessageClosing, AForkedChildsExitLeavesInheritedChannelsAlone) {
  if (under_sanitizer() || in_guest()) {
    GTEST_SKIP() << "a sanitizer's own exit handler misses the parent's threads, and the guest is slow";
  }
  const auto [client, server] = connect_pair();
  send_batch(*client);
  EXPECT_EQ(ChildProcess::fork(exit_normally).wait(), 0);
  expect_batch(*server);
}

}  // namespace
}  // namespace verbena::test
