#include <unistd.h>

#include <csignal>

#include "fixture.hpp"

namespace verbena::test {
namespace {

class Closing : public TargetTest {};
VERBENA_ON_EVERY_TARGET(Closing);

TEST_P(Closing, HalfCloseEndsOneWayAndLeavesTheOther) {
  Sockets ends = connect_sockets(target());
  write_pattern(ends.client, 300'000, 1);
  ends.client.shutdown(Shutdown::write);
  ends.client.shutdown(Shutdown::write);
  EXPECT_EQ(ends.client.write_all("late").code(), Errc::closed);
  expect_pattern(ends.server, 300'000, 1);
  EXPECT_EQ(next_read(ends.server), Errc::disconnected);

  auto answer = in_background([&] {
    write_pattern(ends.server, 1'000'000, 2);
    ends.server.shutdown(Shutdown::write);
  });
  expect_pattern(ends.client, 1'000'000, 2);
  EXPECT_EQ(next_read(ends.client), Errc::disconnected);
  answer.get();
  EXPECT_OK(ends.client.close());
  EXPECT_OK(ends.server.close());
}

TEST_P(Closing, ShuttingDownReadsDropsInputAndNeverHoldsThePeerUp) {
  auto [client, server] = connect_sockets(target());
  server.shutdown(Shutdown::read);
  write_pattern(client, 1'500'000, 1);
  EXPECT_EQ(next_read(server), Errc::disconnected);
  EXPECT_EQ(server.available(), 0U);
  EXPECT_OK(server.write_all("still"));
  EXPECT_EQ(read_text(client, 5), "still");
}

TEST_P(Closing, WritingToAClosedPeerIsAnErrorAndNoSignal) {
  auto [client, server] = connect_sockets(target());
  EXPECT_OK(server.close());
  EXPECT_EQ(next_read(client), Errc::disconnected);
  EXPECT_EQ(client.write_all("anyone?").code(), Errc::disconnected);
  EXPECT_FALSE(client.error().has_value());
}

TEST_P(Closing, CloseWakesAReaderAndAWriter) {
  Sockets ends = connect_sockets(target());
  ends.client.set_option(socket_option::linger, a_moment);
  auto reader = in_background([&] { return next_read(ends.client); });
  auto writer =
      in_background([&] { return ends.client.write_all(make_pattern(2 << 20, 1), patience).code(); });
  ASSERT_TRUE(eventually([&] { return ends.server.available() != 0; }));
  EXPECT_TRUE(is_blocked(writer));
  static_cast<void>(ends.client.close());
  EXPECT_EQ(reader.get(), Errc::closed);
  EXPECT_EQ(writer.get(), Errc::closed);
}

TEST_P(Closing, ShutdownWakesAReaderAndAWriter) {
  Sockets ends = connect_sockets(target());
  auto reader = in_background([&] { return next_read(ends.client); });
  auto writer =
      in_background([&] { return ends.client.write_all(make_pattern(2 << 20, 1), patience).code(); });
  EXPECT_TRUE(is_blocked(writer));
  ends.client.shutdown(Shutdown::both);
  EXPECT_EQ(reader.get(), Errc::disconnected);
  EXPECT_EQ(writer.get(), Errc::closed);
}

TEST_P(Closing, CloseWakesEveryThreadInAccept) {
  auto listener = listen_on(target());
  const auto accept = [&] { return thrown_by([&] { return listener.accept(patience); }); };
  std::array threads{in_background(accept), in_background(accept), in_background(accept)};
  EXPECT_TRUE(is_blocked(threads.back()));
  EXPECT_OK(listener.close());
  for (auto& thread : threads) {
    EXPECT_EQ(thread.get(), Errc::closed);
  }
}

TEST_P(Closing, CloseWaitsForASlowReader) {
  Sockets ends = connect_sockets(target());
  ends.client.set_option(socket_option::linger, patience);
  const std::size_t size = fill_window(ends.client, 3);
  auto closing = in_background([&] { return ends.client.close().code(); });
  expect_pattern(ends.server, size, 3);
  EXPECT_EQ(next_read(ends.server), Errc::disconnected);
  EXPECT_EQ(closing.get(), Errc::none);
}

TEST_P(Closing, WhenLingerRunsOutBothSidesAreTold) {
  auto [client, server] = connect_sockets(target(), use_smallest_sizes);
  client.set_option(socket_option::linger, a_moment);
  write_pattern(client, 2048, 4);
  EXPECT_EQ(client.close().code(), Errc::timed_out);
  expect_pattern(server, 1024, 4);
  EXPECT_EQ(next_read(server), Errc::connection_reset);
}

TEST_P(Closing, TwoPeersWithFullWindowsCloseAtOnce) {
  Sockets ends = connect_sockets(target());
  for (Socket* socket : {&ends.client, &ends.server}) {
    socket->set_option(socket_option::linger, patience);
    fill_window(*socket, 1);
  }
  auto other = in_background([&] { return ends.server.close().code(); });
  for (const Errc code : {ends.client.close().code(), other.get()}) {
    EXPECT_TRUE(code == Errc::none || code == Errc::disconnected) << make_error_code(code).message();
  }
}

TEST_P(Closing, ANonBlockingChannelFinishesInTheBackground) {
  auto [client, server] = connect_sockets(target());
  const std::size_t size = fill_window(client, 5);
  client.set_option(socket_option::linger, patience);
  client.set_blocking(false);
  client = {};
  expect_pattern(server, size, 5);
  EXPECT_EQ(next_read(server), Errc::disconnected);
}

TEST_P(Closing, ABackgroundCloseIsBoundedByLingerToo) {
  Sockets ends = connect_sockets(target(), use_smallest_sizes);
  write_pattern(ends.client, 2048, 4);
  ends.client.set_option(socket_option::linger, a_moment);
  ends.client.set_blocking(false);
  EXPECT_OK(ends.client.close());
  ASSERT_TRUE(eventually([&] { return ends.server.error().has_value(); }));
  EXPECT_EQ(ends.server.error()->code(), Errc::connection_reset);
}

VERBENA_PEER(writes_and_exits) {
  write_pattern(*std::make_unique<SocketChannel>(dial_parent(arguments)), 1'000'000, 6);
  ::_exit(0);
}

TEST_P(Closing, AProcessMayExitRightAfterTheDestructor) {
  auto listener = listen_on(target());
  auto child = start_client("writes_and_exits", target(), listener);
  auto server = listener.accept(patience).value();
  expect_pattern(server, 1'000'000, 6);
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(next_read(server), Errc::disconnected);
}

/// Says hello, and exits without closing when the parent speaks.
void greet_and_wait(Socket& socket) {
  EXPECT_OK(socket.write_all("hello"));
  hear_parent();
  ::_exit(0);
}

VERBENA_PEER(greeting_client) {
  auto socket = dial_parent(arguments);
  greet_and_wait(socket);
}

VERBENA_PEER(greeting_server) {
  auto listener = listen_on(Target::parse(arguments.at(0)));
  tell_parent(address_of(listener).to_string());
  auto socket = listener.accept(patience).value();
  greet_and_wait(socket);
}

TEST_P(Closing, AKilledClientIsAResetAfterItsData) {
  auto listener = listen_on(target());
  auto child = start_client("greeting_client", target(), listener);
  auto server = listener.accept(patience).value();
  ASSERT_TRUE(eventually([&] { return server.available() == 5; }));
  child.kill();
  ASSERT_TRUE(eventually([&] { return server.error().has_value(); }));
  EXPECT_EQ(read_text(server, 5), "hello");
  EXPECT_EQ(next_read(server), Errc::connection_reset);
  EXPECT_EQ(server.write_all("x").code(), Errc::connection_reset);
}

TEST_P(Closing, AServerThatExitsWithoutClosingResetsABlockedRead) {
  auto child = ChildProcess::peer("greeting_server", {target().to_string()});
  auto client = dial(target(), child.read_line());
  EXPECT_EQ(read_text(client, 5), "hello");
  auto reader = in_background([&] { return next_read(client); });
  EXPECT_TRUE(is_blocked(reader));
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(reader.get(), Errc::connection_reset);
}

TEST_P(Closing, AKilledServerWakesASelect) {
  auto child = ChildProcess::peer("greeting_server", {target().to_string()});
  auto client = new_client(target());
  client.set_blocking(false);
  client.connect(child.read_line(), patience);
  ASSERT_TRUE(eventually([&] { return client.available() == 5; }));
  EXPECT_EQ(read_text(client, 5), "hello");
  Selector selector = open_selector();
  selector.add(client, Interest::read);
  auto selecting = in_background([&] { return selector.select(patience).size(); });
  EXPECT_TRUE(is_blocked(selecting));
  child.kill();
  EXPECT_EQ(selecting.get(), 1U);
  EXPECT_EQ(next_read(client), Errc::connection_reset);
}

TEST_P(Closing, CloseIsBoundedWhenThePeerIsStoppedOrDead) {
  for (const bool killed : {false, true}) {
    auto listener = listen_on(target());
    auto child = start_client("greeting_client", target(), listener);
    auto server = listener.accept(patience).value();
    EXPECT_EQ(read_text(server, 5), "hello");
    child.stop();
    fill_window(server, 1);
    if (killed) {
      child.kill();
    }
    server.set_option(socket_option::linger, killed ? patience : a_moment);
    EXPECT_EQ(server.close().code(), killed ? Errc::connection_reset : Errc::timed_out);
  }
}

TEST_P(Closing, AForkedChildSeesItsInheritanceClosedAndHarmsNothing) {
  Sockets ends = connect_sockets(target());
  Selector selector = open_selector();
  auto child = ChildProcess::fork([&] {
    EXPECT_EQ(ends.client.write_all("child").code(), Errc::closed);
    EXPECT_ERROR(selector.select_now(), Errc::closed);
    ends = {};
    selector = {};
    if (!under_thread_sanitizer() && target().is_software()) {
      auto [client, server] = connect_sockets(target());
      EXPECT_OK(client.write_all("own"));
      EXPECT_EQ(read_text(server, 3), "own");
    }
  });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_OK(ends.client.write_all("parent"));
  EXPECT_EQ(read_text(ends.server, 6), "parent");
}

}  // namespace
}  // namespace verbena::test
