// What a write accepted arrives, however the writer leaves and whatever the reader's application does.

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "fixture.hpp"
#include "support/slow_relay.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): exit() is what these tests are about.

namespace verbena::test {
namespace {

/// More than the receive buffer holds, and less than both buffers do.
constexpr std::size_t beyond_the_window = 400'000;

/// Writes, and leaves in the way that its third argument names.
VERBENA_PEER(leaving_writer) {
  SocketChannel socket = dial_parent(arguments);
  socket.set_option(socket_option::linger, 2 * patience);
  write_pattern(socket, beyond_the_window, 1);
  const std::string& way = arguments.at(2);
  if (way == "background") {
    socket.set_blocking(false);
    EXPECT_OK(socket.close());
  } else if (way == "shutdown") {
    socket.shutdown(Shutdown::write);
  } else if (way == "close") {
    ::_exit(socket.close() ? 0 : 1);
  } else if (way == "quick") {
    socket.shutdown(Shutdown::write);
    std::quick_exit(0);
  } else if (way == "reading") {
    std::thread([&socket] { ::_exit(next_read(socket) == Errc::none ? 2 : 3); }).detach();
  }
  std::exit(::testing::Test::HasFailure() ? 1 : 0);
}

class Delivery : public TargetTest {
 protected:
  /// Reads nothing until the writer's process is gone.
  void expect_all(const std::string& way, const Address& address) {
    SCOPED_TRACE(way);
    auto child = ChildProcess::peer("leaving_writer", {target().to_string(), address.to_string(), way});
    auto server = listener.accept(patience).value();
    EXPECT_EQ(child.wait(), 0);
    expect_pattern(server, beyond_the_window, 1);
    EXPECT_EQ(next_read(server),
              way == "open" || way == "reading" ? Errc::connection_reset : Errc::disconnected);
  }

  ServerSocketChannel listener = listen_on(target());
};
VERBENA_ON_EVERY_TARGET(Delivery);

TEST_P(Delivery, AnExitFinishesABackgroundClose) { expect_all("background", address_of(listener)); }
TEST_P(Delivery, AnExitFlushesAnOpenSocket) { expect_all("open", address_of(listener)); }
TEST_P(Delivery, AnExitFlushesAShutdown) { expect_all("shutdown", address_of(listener)); }
TEST_P(Delivery, AQuickExitDeliversToo) { expect_all("quick", address_of(listener)); }
TEST_P(Delivery, AnExitWakesNoOtherThread) { expect_all("reading", address_of(listener)); }

TEST_P(Delivery, ASlowLinkLosesNothing) {
  if (target().client != Transport::tcp || !target().is_software()) {
    GTEST_SKIP() << "the relay carries TCP on loopback";
  }
  for (const char* way : {"background", "open", "close"}) {
    const SlowRelay relay(address_of(listener).port(), 6 * SlowRelay::one_megabit);
    expect_all(way, target().address(relay.port()));
  }
}

TEST_P(Delivery, CloseNeedsNoReader) {
  auto [client, server] = connect_sockets(target());
  const std::size_t size = fill_window(client, 2);
  EXPECT_OK(client.close());
  EXPECT_EQ(server.available(), size);
  expect_pattern(server, size, 2);
  EXPECT_EQ(next_read(server), Errc::disconnected);
}

TEST_P(Delivery, BytesThatCrossThePeersCloseFailTheClose) {
  std::size_t crossings = 0;
  for (std::size_t round = 0; round < 10; ++round) {
    auto [client, server] = connect_sockets(target(), use_smallest_sizes);
    write_pattern(server, 2048, 3);  // More than the client takes, so this close lingers.
    server.set_blocking(false);
    EXPECT_OK(server.close());
    const bool accepted = client.write_all("late", patience).code() == Errc::none;
    crossings += accepted ? 1 : 0;
    expect_pattern(client, 2048, 3);
    EXPECT_EQ(next_read(client), Errc::disconnected);
    EXPECT_EQ(client.close().code(), accepted ? Errc::disconnected : Errc::none);
  }
  RecordProperty("crossings", std::to_string(crossings));
}

TEST_P(Delivery, BytesThatCameBeforeThePeersCloseDoNot) {
  auto [client, server] = connect_sockets(target());
  EXPECT_OK(client.write_all("early"));
  EXPECT_EQ(read_text(server, 5), "early");
  EXPECT_OK(server.close());
  EXPECT_OK(client.close());
}

VERBENA_PEER(stuck_writer) {
  SocketChannel socket = dial_parent(arguments);
  socket.set_option(socket_option::linger, arguments.at(2) == "fork" ? 2 * patience : a_moment);
  fill_window(socket, 4);
  if (arguments.at(2) == "fork") {
    EXPECT_EQ(ChildProcess::fork([] { std::exit(0); }).wait(), 0);
    ::_exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  std::exit(0);
}

TEST_P(Delivery, AnExitWaitsForTheLingerTimeAtMostAndInAForkedChildNotAtAll) {
  listener = new_server(target());
  use_smallest_sizes(listener);
  listener.bind(target().address());
  EXPECT_EQ(start_client("stuck_writer", target(), listener, "exit").wait(), 0);
  if (!under_sanitizer()) {  // Their checks at exit need the threads that a fork leaves behind.
    EXPECT_EQ(start_client("stuck_writer", target(), listener, "fork").wait(), 0);
  }
}

constexpr std::size_t late_bytes = 100'000;

/// Once the parent speaks, it expects `late_bytes`.
VERBENA_PEER(late_reader) {
  auto listener = listen_on(Target::parse(arguments.at(0)));
  tell_parent(address_of(listener).to_string());
  auto socket = listener.accept(patience).value();
  tell_parent("accepted");
  hear_parent();
  expect_pattern(socket, late_bytes, 5);
}

TEST_P(Delivery, ADroppedSocketGoesOnInTheBackground) {
  auto reader = ChildProcess::peer("late_reader", {target().to_string()});
  {
    SocketChannel socket = dial(target(), reader.read_line());
    reader.read_line();
    reader.stop();
    write_pattern(socket, late_bytes, 5);
  }
  reader.signal(SIGCONT);
  EXPECT_EQ(reader.wait(), 0);
}

VERBENA_PEER(both_ends_in_one_exit) {
  Sockets ends = connect_sockets(Target::parse(arguments.at(0)), use_smallest_sizes);
  fill_window(ends.client, 1);
  std::exit(0);
}

TEST_P(Delivery, AnExitDoesNotWaitForAReaderThatIsExitingToo) {
  EXPECT_EQ(ChildProcess::peer("both_ends_in_one_exit", {target().to_string()}).wait(), 0);
}

VERBENA_PEER(vanishing_reader) {
  SocketChannel socket = dial_parent(arguments);
  tell_parent(read_text(socket, 4));
  hear_parent();
  ::_exit(0);
}

TEST_P(Delivery, WhatThePeerReadBeforeItDiedCountsAsDelivered) {
  if (!target().is_software()) {
    GTEST_SKIP() << "an adapter does not tell which unsignaled requests had succeeded";
  }
  for (int round = 0; round < 4; ++round) {
    SCOPED_TRACE(round);
    const bool knows_of_the_end = (round & 1) != 0;
    const bool writes_more = (round & 2) != 0;
    auto reader = start_client("vanishing_reader", target(), listener);
    auto socket = listener.accept(patience).value();
    EXPECT_OK(socket.write_all("last"));
    EXPECT_EQ(reader.read_line(), "last");
    reader.stop();
    EXPECT_TRUE(!writes_more || socket.write_all("more"));
    reader.kill();
    ASSERT_TRUE(!knows_of_the_end || eventually([&] { return socket.error().has_value(); }));
    EXPECT_EQ(socket.close().code(), writes_more ? Errc::connection_reset : Errc::none);
  }
}

/// Writes once the parent speaks, and leaves in the way that its third argument names.
VERBENA_PEER(late_writer) {
  SocketChannel socket = dial_parent(arguments);
  hear_parent();
  write_pattern(socket, late_bytes, 5);
  socket.set_blocking(arguments.at(2) != "background");
  if (arguments.at(2) != "open") {
    socket = {};
  }
  std::exit(::testing::Test::HasFailure() ? 1 : 0);
}

class DeliverySlow : public TargetTest {};
VERBENA_ON_EVERY_TARGET(DeliverySlow);

TEST_P(DeliverySlow, WithNoLingerSetAnExitWaitsForAStoppedPeerAndSaysSo) {
  if (in_guest()) {
    GTEST_SKIP() << "the guest has no ten seconds to spare";
  }
  std::vector<std::pair<ChildProcess, ChildProcess>> pairs;
  for (const char* way : {"open", "drop", "background"}) {
    auto reader = ChildProcess::peer("late_reader", {target().to_string()});
    auto writer = ChildProcess::peer("late_writer", {target().to_string(), reader.read_line(), way},
                                     {.captures_errors = true});
    reader.read_line();
    reader.stop();
    writer.write_line("write");
    pairs.emplace_back(std::move(reader), std::move(writer));
  }
  for (auto& [reader, writer] : pairs) {
    const std::string notice = writer.read_error_line();
    EXPECT_NE(notice.find("a socket's data to "), std::string::npos) << notice;
  }
  for (auto& [reader, writer] : pairs) {
    reader.signal(SIGCONT);
    EXPECT_EQ(reader.wait(), 0);
    EXPECT_EQ(writer.wait(), 0);
  }
}

VERBENA_PEER(exits_in_a_signal_handler) {
  SocketChannel socket = dial_parent(arguments);
  socket.set_option(socket_option::linger, 2 * patience);
  std::signal(SIGALRM, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler): programs do.
  EXPECT_OK(socket.write_all("hello"));
  ::ualarm(200'000, 0);
  next_read(socket, 2 * patience);
  ::_exit(1);
}

TEST_P(Delivery, AnExitDoesNotWaitForTheCallThatItInterrupted) {
  if (under_sanitizer() || in_guest()) {
    GTEST_SKIP() << "exit() is not async-signal-safe, so the signal has to find the read asleep";
  }
  EXPECT_EQ(start_client("exits_in_a_signal_handler", target(), listener).wait(), 0);
}

}  // namespace
}  // namespace verbena::test

// NOLINTEND(concurrency-mt-unsafe)
