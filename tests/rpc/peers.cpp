#include <array>
#include <csignal>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rpc_test.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena::test {
namespace {

// It tells its parent of each call that it holds.
VERBENA_PEER(rpc_server) {
  const Target target = Target::parse(arguments.at(0));
  Inbox<RpcCall> held;
  RpcServer server;
  server.handle(echo, [](RpcCall& call) { call.reply(call.bytes()); });
  server.handle(hold, [&](RpcCall& call) {
    tell_parent(std::string(call.text()));
    held.put(std::move(call));
  });
  std::vector<std::byte> memory(4096);
  const Buffer shown = Buffer::wrap(memory, {.access = Access::remote_read});
  server.handle(custom, [&](RpcCall& call) { call.reply(call.endpoint().remote(shown).encode()); });
  const auto port = static_cast<std::uint16_t>(std::stoi(arguments.at(1)));
  tell_parent(std::to_string(
      server.listen(target.address(port), {.connection = {.transports = target.server}}).port()));
  hear_parent();
}

// It makes two calls that each lend a buffer, and waits.
VERBENA_PEER(rpc_client) {
  const Target target = Target::parse(arguments.at(0));
  RpcClient client(target.address(static_cast<std::uint16_t>(std::stoi(arguments.at(1)))), patience,
                   {.connect = {.connection = {.transports = target.client}}});
  for (int call = 0; call < 2; ++call) {
    client
        .start_call(hold, {}, client.allocate(4096, open_to_peer), forever,
                    [](const RpcResult& /*result*/) {})
        .throw_if_failed();
  }
  hear_parent();
}

// A channel by itself waits 10 s or more for a peer that is stopped.
constexpr std::chrono::seconds longest_close{8};

class RpcPeers : public RpcTest {
 protected:
  ChildProcess start_server() {
    ChildProcess child = ChildProcess::peer("rpc_server", {target().to_string(), std::to_string(port)});
    port = static_cast<std::uint16_t>(std::stoi(child.read_line()));
    return child;
  }

  static ChildProcess start_client(const SocketAddress& address) {
    return ChildProcess::peer("rpc_client", {target().to_string(), std::to_string(address.port())});
  }

  std::uint16_t port = 0;
};
VERBENA_ON_EVERY_TARGET(RpcPeers);

TEST_P(RpcPeers, AKilledServerEndsTheCalls) {
  ChildProcess child = start_server();
  RpcClient client = connect(target().address(port));
  ASSERT_OK(start(client, hold, "first", forever));
  EXPECT_EQ(child.read_line(), "first");
  child.kill();
  expect_end(results.take(), RpcStatus::disconnected, true);
  expect_end(client.call(echo, {}, patience), RpcStatus::disconnected, false);
}

TEST_P(RpcPeers, AKilledServerWakesEveryThreadThatWaits) {
  ChildProcess child = start_server();
  RpcClient client = connect(target().address(port));
  const auto wait = [&] { return client.call(hold, "held", client.allocate(4096, open_to_peer), patience); };
  std::array threads{std::async(std::launch::async, wait), std::async(std::launch::async, wait)};
  EXPECT_EQ(child.read_line(), "held");
  EXPECT_EQ(child.read_line(), "held");
  child.kill();
  for (auto& thread : threads) {
    const RpcResult result = thread.get();
    expect_end(result, RpcStatus::disconnected, true, "after the call was sent");
    EXPECT_TRUE(result.buffer());
  }
}

TEST_P(RpcPeers, AStoppedServerCostsOnlyTheCallsWhoseTimeRunsOut) {
  ChildProcess child = start_server();
  RpcClient client = connect(target().address(port));
  EXPECT_TRUE(client.call(echo, {}, patience));
  child.stop();
  expect_end(client.call(echo, "late", a_moment), RpcStatus::timed_out, true, "has not answered");
  ASSERT_OK(start(client, echo, "patient"));
  child.signal(SIGCONT);
  EXPECT_EQ(results.take().text(), "patient");
}

TEST_P(RpcPeers, AStoppedServerDoesNotHoldUpClosing) {
  ChildProcess child = start_server();
  RpcClient client = connect(target().address(port));
  EXPECT_TRUE(client.call(echo, {}, patience));
  child.stop();
  ASSERT_OK(start(client, echo, make_pattern(2'000'000, 0)));
  const Deadline limit = Clock::now() + longest_close;
  client.close();
  EXPECT_LT(Clock::now(), limit);
  expect_end(results.take(), RpcStatus::disconnected, true, "the client was closed");
  EXPECT_ERROR(throw client.endpoint()->error().value(), Errc::unconfirmed, "stopped waiting");
}

TEST_P(RpcPeers, AReadThatTimesOutEndsTheConnectionAndSaysSo) {
  if (target().server != Transport::tcp) {
    GTEST_SKIP() << "only over tcp does a read always need the server to run";
  }
  ChildProcess child = start_server();
  RpcClient client = connect(target().address(port));
  const RemoteBuffer theirs = RemoteBuffer::decode(client.call(custom, {}, patience).bytes());
  child.stop();
  ASSERT_OK(start(client, echo));
  EXPECT_ERROR(client.read(client.allocate(4096, open_to_peer), theirs, a_moment).throw_if_failed(),
               Errc::timed_out, "the connection was ended");
  expect_end(results.take(), RpcStatus::disconnected, true, "a read or write timed out");
}

TEST_P(RpcPeers, AKilledClientCostsOnlyItsOwnCalls) {
  const SocketAddress address = serve(server);
  RpcClient other = connect(address);
  ChildProcess child = start_client(address);
  RpcCall first = held.take();
  RpcCall second = held.take();
  const std::weak_ptr<const Endpoint> session = first.endpoint().weak_from_this();
  child.kill();
  EXPECT_TRUE(eventually([&] { return !first.endpoint().is_connected(); }));

  EXPECT_NE(first.reply(), Errc::none);
  Inbox<RpcTransferResult> outcomes;
  const Buffer target = server.allocate(4096, open_to_peer);
  second.read(target, second.buffer(),
              [&](RpcCall& /*call*/, const RpcTransferResult& outcome) { outcomes.put(outcome); });
  EXPECT_TRUE(outcomes.take().text().starts_with("read 4096 bytes from "));
  EXPECT_TRUE(eventually([&] { return session.expired(); }));
  EXPECT_TRUE(other.call(echo, {}, patience));
}

TEST_P(RpcPeers, AStoppedClientHoldsUpNeitherOthersNorClosing) {
  const SocketAddress address = serve(server);
  ChildProcess child = start_client(address);
  RpcCall call = held.take();
  const std::shared_ptr<const Endpoint> session = call.endpoint().shared_from_this();
  child.stop();
  EXPECT_EQ(call.reply(make_pattern(2'000'000, 0)), Errc::none);
  EXPECT_TRUE(connect(address).call(echo, {}, patience));
  const Deadline limit = Clock::now() + longest_close;
  server.close(a_moment);
  EXPECT_LT(Clock::now(), limit);
  EXPECT_ERROR(throw session->error().value(), Errc::unconfirmed, "stopped waiting");
}

TEST_P(RpcPeers, AWriteToAStoppedClientEndsWhenThatContinuesOrDies) {
  const SocketAddress address = serve(server);
  const Buffer source = server.allocate(4096, open_to_peer);
  for (const int signal : {SIGCONT, SIGKILL}) {
    ChildProcess child = start_client(address);
    std::array calls{held.take(), held.take()};
    child.stop();
    const auto outcomes = std::make_shared<Inbox<RpcTransferResult>>();
    calls[0].write(source, calls[0].buffer(),
                   [outcomes](RpcCall& /*call*/, const RpcTransferResult& end) { outcomes->put(end); });
    EXPECT_TRUE(connect(address).call(echo, {}, patience));
    child.signal(signal);
    const RpcTransferResult outcome = outcomes->take();
    // Except over tcp, the write needs nothing of the client, and may be over before that dies.
    if (signal == SIGCONT || target().server == Transport::tcp) {
      EXPECT_EQ(static_cast<bool>(outcome), signal == SIGCONT) << outcome.text();
    }
  }
}

TEST_P(RpcPeers, AnIdleClientNoticesThatItsServerHasGoneAndReconnects) {
  ChildProcess first = start_server();
  RpcClient client = connect(target().address(port), {.reconnect = RpcBackoff{.longest = 50ms}});
  EXPECT_TRUE(client.call(echo, {}, patience));
  const std::shared_ptr<const Endpoint> old = client.endpoint();
  first.kill();
  const ChildProcess second = start_server();
  EXPECT_TRUE(eventually([&] { return client.endpoint() != old; }));
  EXPECT_TRUE(client.call(echo, {}, patience));
}

TEST_P(RpcPeers, AServerThatTalksNonsenseEndsTheCalls) {
  EndpointGroup<MessageChannel> group;
  const auto listener = group.create_server_endpoint();
  listener->bind(target().address(), {.connection = {.transports = target().server}});
  RpcClient client = connect(listener->local_address());
  const auto impostor = listener->accept(patience);
  ASSERT_OK(start(client, echo));
  ASSERT_OK(impostor->send("long enough to be a header", patience));
  expect_end(results.take(), RpcStatus::disconnected, true, "no RPC answer");
}

TEST_P(RpcPeers, AClientReconnectsAndRepeatsNothing) {
  ChildProcess first = start_server();
  RpcClient client = connect(target().address(port), {.reconnect = RpcBackoff{.longest = 50ms}});
  ASSERT_OK(start(client, hold, "old"));
  EXPECT_EQ(first.read_line(), "old");
  first.kill();
  expect_end(results.take(), RpcStatus::disconnected, true);
  expect_end(client.call(hold, "never", a_moment), RpcStatus::timed_out, false, "there is no connection");

  ASSERT_OK(start(client, hold, "new"));
  ChildProcess second = ChildProcess::peer("rpc_server", {target().to_string(), std::to_string(port)});
  // The call may overtake the line with the port.
  const std::string line = second.read_line();
  EXPECT_EQ(line == std::to_string(port) ? second.read_line() : line, "new");
  EXPECT_TRUE(client.call(echo, {}, patience));
}

TEST_P(RpcPeers, AClientReconnectsWhenItIsToldToWithOrWithoutBackoff) {
  for (const std::optional<RpcBackoff>& backoff :
       {std::optional<RpcBackoff>(), std::optional(RpcBackoff{.first = 1h, .longest = 1h})}) {
    ChildProcess first = start_server();
    RpcClient client = connect(target().address(port), {.reconnect = backoff});
    const std::shared_ptr<const Endpoint> old = client.endpoint();
    client.reconnect(0s);
    EXPECT_EQ(client.endpoint(), old);

    first.kill();
    ASSERT_TRUE(eventually([&] { return !old->is_connected(); }));
    if (!backoff) {
      EXPECT_THROW(client.reconnect(patience), Error);
      expect_end(client.call(echo, {}, patience), RpcStatus::disconnected, false);
    }
    const ChildProcess second = start_server();
    auto other = std::async(std::launch::async, [&] { client.reconnect(patience); });
    client.reconnect(patience);
    other.get();
    const RemoteBuffer theirs = RemoteBuffer::decode(client.call(custom, {}, patience).bytes());
    EXPECT_TRUE(client.read(client.allocate(4096, open_to_peer), theirs, patience));

    client.close();
    EXPECT_ERROR(client.reconnect(patience), Errc::closed);
    port = 0;
  }
}

TEST_P(RpcPeers, AServerHearsOnceOfEachClientThatHasGone) {
  Inbox<const Endpoint*> gone;
  RpcServer watchful({.on_disconnected = [&](const Endpoint& client) { gone.put(&client); }});
  const SocketAddress address = serve(watchful);
  RpcClient leaving = connect(address);
  RpcClient staying = connect(address);
  const auto hold_call_of = [this](RpcClient& client) {
    EXPECT_OK(start(client, hold));
    return held.take();
  };
  const RpcCall of_leaving = hold_call_of(leaving);
  const RpcCall of_staying = hold_call_of(staying);
  ChildProcess child = start_client(address);
  const std::array of_killed{held.take(), held.take()};
  EXPECT_TRUE(gone.is_empty());

  child.kill();
  EXPECT_EQ(gone.take(), &of_killed[0].endpoint());
  leaving.close();
  EXPECT_EQ(gone.take(), &of_leaving.endpoint());
  watchful.close();
  EXPECT_EQ(gone.take(), &of_staying.endpoint());
  EXPECT_TRUE(gone.is_empty());
}

TEST_P(RpcPeers, AStrangerLosesOnlyItsOwnConnection) {
  const SocketAddress address = serve(server);
  RpcClient client = connect(address);
  EndpointGroup<MessageChannel> group;
  for (const char* nonsense : {"short", "long enough to be a header"}) {
    const auto stranger = group.create_endpoint();
    stranger->connect(address, patience, {.connection = {.transports = target().client}});
    ASSERT_OK(stranger->send(nonsense, patience));
    const Errc end = stranger->receive(patience).code();
    EXPECT_TRUE(end == Errc::disconnected || end == Errc::connection_reset) << end;
  }
  EXPECT_TRUE(client.call(echo, {}, patience));
}

}  // namespace
}  // namespace verbena::test
