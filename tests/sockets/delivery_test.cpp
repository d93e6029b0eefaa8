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
