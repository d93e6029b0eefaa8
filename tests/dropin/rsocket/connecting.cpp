// Making, connecting and closing rsockets.

#include <csignal>
#include <vector>

#include "fixture.hpp"

namespace verbena::test::rs {
namespace {

TEST(Connecting, BothEndsKnowBothAddresses) {
  const Pair pair;
  EXPECT_EQ(address_of(pair.client, rgetpeername).sin_port, address_of(pair.listener).sin_port);
  EXPECT_EQ(address_of(pair.server, rgetpeername).sin_port, address_of(pair.client).sin_port);
  EXPECT_EQ(address_of(pair.server).sin_addr.s_addr, any_port().sin_addr.s_addr);
}

// librspreload asks so, before it falls back to TCP.
TEST(Connecting, AnAddressOfNoBytesTellsItsSize) {
  const Number socket = listening();
  socklen_t size = 0;
  EXPECT_EQ(rgetsockname(socket, nullptr, &size), 0);
  EXPECT_EQ(size, sizeof(sockaddr_in));
}

TEST(Connecting, ABoundPortIsTaken) {
  const Number first;
  const Number second;
  checked(bind_to(first, any_port()));
  EXPECT_EQ(failure_of(bind_to(second, address_of(first))), EADDRINUSE);
}

TEST(Connecting, TakesTheFlagsOfATypeAndOfADescriptor) {
  REQUIRE_DROP_IN("release 44 refuses them");
  const Number socket(rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  EXPECT_EQ(rfcntl(socket, F_GETFL) & O_NONBLOCK, O_NONBLOCK);
  EXPECT_EQ(rfcntl(socket, F_GETFD), FD_CLOEXEC);
  EXPECT_EQ(rfcntl(socket, F_SETFD, 0), 0);
  EXPECT_EQ(rfcntl(socket, F_GETFD), 0);
  EXPECT_EQ(failure_of(rfcntl(socket, F_GETOWN)), EOPNOTSUPP);
}

TEST(Connecting, ANonBlockingConnectEndsInAPoll) {
  const Number listener = listening();
  const Number client;
  checked(rfcntl(client, F_SETFL, O_NONBLOCK));
  for (int call = 0; call < 2; ++call) {
    const int failure = failure_of(connect_to(client, address_of(listener)));
    EXPECT_TRUE(failure == 0 || failure == EINPROGRESS) << failure;
  }
  EXPECT_EQ(events_of(client, POLLOUT), POLLOUT);
  EXPECT_EQ(option(client, SOL_SOCKET, SO_ERROR), 0);
  const Number server(raccept(listener, nullptr, nullptr));
}

TEST(Connecting, ANonBlockingConnectEndsInASend) {
  const Number listener = listening();
  const Number client;
  checked(rfcntl(client, F_SETFL, O_NONBLOCK));
  connect_to(client, address_of(listener));
  int failure = 0;
  EXPECT_TRUE(eventually([&] { return (failure = failure_of(rsend(client, "x", 1, 0))) != EAGAIN; }));
  EXPECT_EQ(failure, 0);
  EXPECT_EQ(receive_text(Number(raccept(listener, nullptr, nullptr)), 1), "x");
}

TEST(Connecting, ARefusalIsToldOnce) {
  const Number deaf;
  checked(bind_to(deaf, any_port()));
  EXPECT_EQ(failure_of(connect_to(Number(), address_of(deaf))), ECONNREFUSED);

  const Number client;
  checked(rfcntl(client, F_SETFL, O_NONBLOCK));
  EXPECT_EQ(connect_to(client, address_of(deaf)), -1);
  EXPECT_EQ(events_of(client, POLLOUT) & (POLLOUT | POLLERR), POLLOUT | POLLERR);
  EXPECT_EQ(option(client, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
  EXPECT_EQ(option(client, SOL_SOCKET, SO_ERROR), 0);
}

TEST(Connecting, AnAcceptedSocketBlocksThoughItsListenerDoesNot) {
  const Number listener = listening();
  checked(rfcntl(listener, F_SETFL, O_NONBLOCK));
  EXPECT_EQ(failure_of(raccept(listener, nullptr, nullptr)), EAGAIN);
  const Number client = connected_to(listener);
  EXPECT_EQ(events_of(listener, POLLIN), POLLIN);
  EXPECT_EQ(rfcntl(Number(raccept(listener, nullptr, nullptr)), F_GETFL) & O_NONBLOCK, 0);
}

TEST(Connecting, ACallOutOfOrderSaysWhy) {
  REQUIRE_DROP_IN("rdma-core checks few of these");
  const Pair pair;
  const Number fresh;
  char byte = 0;
  sockaddr address{};
  socklen_t size = sizeof address;
  EXPECT_EQ(failure_of(rrecv(fresh, &byte, 1, 0)), ENOTCONN);
  EXPECT_EQ(failure_of(rsend(pair.listener, &byte, 1, 0)), ENOTCONN);
  EXPECT_EQ(failure_of(rgetpeername(fresh, &address, &size)), ENOTCONN);
  EXPECT_EQ(failure_of(raccept(fresh, nullptr, nullptr)), EINVAL);
  EXPECT_EQ(failure_of(rlisten(pair.client, 1)), EINVAL);
  EXPECT_EQ(failure_of(rbind(fresh, &address, 2)), EINVAL);
  EXPECT_EQ(failure_of(rshutdown(pair.client, 17)), EINVAL);
  EXPECT_EQ(failure_of(rsocket(AF_UNIX, SOCK_STREAM, 0)), EOPNOTSUPP);
  EXPECT_EQ(failure_of(rclose(-1)), EBADF);
  EXPECT_EQ(failure_of(rread(STDIN_FILENO, &byte, 1)), EBADF);
}

TEST(Connecting, AClientOutlastsAShortageOfDescriptors) {
  REQUIRE_DROP_IN("rdma-core has its descriptors before raccept()");
  if (under_sanitizer()) {
    GTEST_SKIP() << "the sanitizers need descriptors of their own";
  }
  const Number listener = listening();
  const Number client = connected_to(listener);
  EXPECT_EQ(events_of(listener, POLLIN), POLLIN);
  {
    const SoftLimit limit(RLIMIT_NOFILE, 3);
    EXPECT_EQ(failure_of(raccept(listener, nullptr, nullptr)), EMFILE);
  }
  send_text(client, "x");
  EXPECT_EQ(receive_text(Number(raccept(listener, nullptr, nullptr)), 1), "x");
}

constexpr std::size_t farewell_size = 2 << 20;

VERBENA_PEER(sends_closes_and_vanishes) {
  sockaddr_in address = any_port();
  address.sin_port = static_cast<in_port_t>(std::stoi(arguments.at(0)));
  Number client;
  checked(connect_to(client, address));
  const std::vector<std::byte> bytes = make_pattern(farewell_size, 1);
  checked(rsend(client, bytes.data(), bytes.size(), 0));
  client.close();
  ::_exit(0);
}

TEST(Closing, ABlockingCloseHasDeliveredWhenItReturns) {
  const Number listener = listening();
  ChildProcess peer =
      ChildProcess::peer("sends_closes_and_vanishes", {std::to_string(address_of(listener).sin_port)});
  ASSERT_EQ(events_of(listener, POLLIN), POLLIN);
  const Number server(raccept(listener, nullptr, nullptr));
  const std::string text = receive_text(server, farewell_size);
  EXPECT_TRUE(same_bytes(std::as_bytes(std::span(text)), make_pattern(farewell_size, 1)));
  EXPECT_EQ(receive_text(server, 1), "");
  EXPECT_EQ(peer.wait(), 0);
}

TEST(Closing, ANonBlockingCloseDeliversInTheBackground) {
  REQUIRE_DROP_IN("rdma-core has no bytes left to deliver");
  Pair pair;
  checked(rfcntl(pair.client, F_SETFL, O_NONBLOCK));
  const std::size_t sent = fill(pair.client);
  pair.client.close();
  EXPECT_EQ(receive_text(pair.server, sent + 1).size(), sent);
}

/// Fills the connection, so that some of the data is still in this process, and leaves from a signal handler.
VERBENA_PEER(fills_and_leaves_at_once) {
  sockaddr_in address = any_port();
  address.sin_port = static_cast<in_port_t>(std::stoi(arguments.at(0)));
  Number client;
  if (arguments.at(1) == "more than the peer takes") {
    checked(set_option(client, SOL_SOCKET, SO_SNDBUF, 8 << 20));
  }
  checked(connect_to(client, address));
  checked(rfcntl(client, F_SETFL, O_NONBLOCK));
  const std::size_t sent = fill(client);
  if (arguments.at(1) == "closed") {
    client.close();
  }
  tell_parent(std::to_string(sent));
  static_cast<void>(std::signal(SIGUSR1, [](int /*signal*/) { ::_exit(7); }));
  static_cast<void>(std::raise(SIGUSR1));
}

class ImmediateExit : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_DROP_IN("rdma-core has no bytes left to deliver");
    if (under_sanitizer()) {
      GTEST_SKIP() << "a sanitizer's library has to come before any that is preloaded";
    }
  }

  /// With the library preloaded, as `verbena run` has it.
  static ChildProcess start_writer(int listener, const std::string& way) {
    return ChildProcess::peer("fills_and_leaves_at_once",
                              {std::to_string(address_of(listener).sin_port), way},
                              {.environment = {"LD_PRELOAD=libibverbs.so.1"}, .captures_errors = true});
  }
};
using ImmediateExitSlow = ImmediateExit;

TEST_F(ImmediateExit, DeliversWhatWasWritten) {
  const Number listener = listening();
  for (const char* way : {"closed", "open"}) {
    ChildProcess peer = start_writer(listener, way);
    const std::size_t sent = std::stoul(peer.read_line());
    const Number server(raccept(listener, nullptr, nullptr));
    EXPECT_EQ(peer.wait(), 7) << way;
    EXPECT_EQ(receive_text(server, sent).size(), sent) << way;
  }
}

TEST_F(ImmediateExitSlow, GivesUpOnAPeerThatTakesNoMoreAndSaysSo) {
  const Number listener = listening();
  ChildProcess peer = start_writer(listener, "more than the peer takes");
  const Outcome outcome = peer.finish(std::chrono::seconds(10) + patience);
  EXPECT_EQ(outcome.status, 7);
  EXPECT_NE(outcome.errors.find("_exit() has waited 10 s"), std::string::npos) << outcome.errors;
}

TEST(Closing, AForkedChildHasNoneOfTheSockets) {
  REQUIRE_DROP_IN("in rdma-core the child's close ends the parent's connection");
  const Pair pair;
  EXPECT_EQ(ChildProcess::fork([&] { EXPECT_EQ(failure_of(rclose(pair.client)), EBADF); }).wait(), 0);
  send_text(pair.client, "x");
  EXPECT_EQ(receive_text(pair.server, 1), "x");
}

}  // namespace
}  // namespace verbena::test::rs
