// Each option works or is refused.

#include <thread>
#include <vector>

#include "fixture.hpp"

namespace verbena::test::rs {
namespace {

TEST(Options, ReadBackAndPassToAcceptedSockets) {
  Number socket;
  checked(set_option(socket, SOL_SOCKET, SO_RCVBUF, 100'000));
  checked(set_option(socket, SOL_RDMA, RDMA_SQSIZE, 64));
  checked(set_option(socket, SOL_RDMA, RDMA_IOMAPSIZE, 1000));
  checked(set_option(socket, IPPROTO_TCP, TCP_NODELAY, 5));
  EXPECT_EQ(option(socket, IPPROTO_TCP, TCP_NODELAY), 1);
  const Number listener = listening(std::move(socket));
  const Number client = connected_to(listener);
  const Number server(raccept(listener, nullptr, nullptr));
  EXPECT_EQ(option(server, SOL_SOCKET, SO_RCVBUF), 200'000);
  EXPECT_EQ(option(server, SOL_RDMA, RDMA_SQSIZE), 64);
  EXPECT_EQ(option(server, SOL_RDMA, RDMA_IOMAPSIZE), 768);
  EXPECT_GT(option(server, IPPROTO_TCP, TCP_MAXSEG), 0);
  EXPECT_EQ(failure_of(set_option(server, SOL_RDMA, RDMA_SQSIZE, 32)), EINVAL);
}

TEST(Options, AnUnknownOneIsRefused) {
  const Number socket;
  int value = 1;
  socklen_t size = sizeof value;
  for (const auto& [level, name] :
       {std::pair{SOL_SOCKET, SO_RCVLOWAT}, {IPPROTO_TCP, TCP_CORK}, {IPPROTO_IP, IP_TTL}}) {
    EXPECT_EQ(failure_of(set_option(socket, level, name, value)), EOPNOTSUPP);
    EXPECT_EQ(failure_of(rgetsockopt(socket, level, name, &value, &size)), EOPNOTSUPP);
  }
}

TEST(Options, ABadValueIsRefused) {
  REQUIRE_DROP_IN("rdma-core does not look at the size");
  const Number socket;
  EXPECT_EQ(failure_of(set_option(socket, SOL_SOCKET, SO_LINGER, 1)), EINVAL);
  EXPECT_EQ(failure_of(set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 0)), EINVAL);
  EXPECT_EQ(failure_of(set_option(socket, SOL_RDMA, RDMA_RQSIZE, -1)), EINVAL);
  EXPECT_EQ(failure_of(set_option(socket, SOL_SOCKET, SO_RCVTIMEO, timeval{0, -1})), EDOM);
}

TEST(Options, TimeoutsEndBlockingCalls) {
  REQUIRE_DROP_IN("rdma-core refuses them");
  const Pair pair;
  const timeval limit{.tv_sec = 0, .tv_usec = 20'000};
  checked(set_option(pair.listener, SOL_SOCKET, SO_RCVTIMEO, limit));
  checked(set_option(pair.client, SOL_SOCKET, SO_RCVTIMEO, limit));
  checked(set_option(pair.client, SOL_SOCKET, SO_SNDTIMEO, limit));
  EXPECT_EQ(option<timeval>(pair.client, SOL_SOCKET, SO_SNDTIMEO).tv_usec, limit.tv_usec);

  std::vector<char> bytes(8 << 20);
  const Deadline start = Clock::now();
  EXPECT_EQ(failure_of(rrecv(pair.client, bytes.data(), 1, 0)), EAGAIN);
  EXPECT_GE(Clock::now() - start, 20ms);
  EXPECT_EQ(failure_of(raccept(pair.listener, nullptr, nullptr)), EAGAIN);
  const ssize_t sent = checked(rsend(pair.client, bytes.data(), bytes.size(), 0));
  EXPECT_LT(sent, std::ssize(bytes));
  EXPECT_EQ(std::ssize(receive_text(pair.server, static_cast<std::size_t>(sent))), sent);
}

TEST(Options, ALingerOfZeroResets) {
  REQUIRE_DROP_IN("rdma-core only remembers it");
  Pair pair;
  checked(set_option(pair.client, SOL_SOCKET, SO_LINGER, linger{1, 0}));
  EXPECT_EQ(option<linger>(pair.client, SOL_SOCKET, SO_LINGER).l_onoff, 1);
  pair.client.close();
  EXPECT_EQ(events_of(pair.server, 0), POLLHUP | POLLERR);
  char byte = 0;
  EXPECT_EQ(failure_of(rread(pair.server, &byte, 1)), ECONNRESET);
}

TEST(Options, V6onlyLeavesThePortToIpv4) {
  if (::access("/proc/net/if_inet6", F_OK) != 0) {
    GTEST_SKIP() << "the kernel has no IPv6";
  }
  for (const int is_only : {1, 0}) {
    const Number six(rsocket(AF_INET6, SOCK_STREAM, 0));
    checked(set_option(six, IPPROTO_IPV6, IPV6_V6ONLY, is_only));
    sockaddr_in6 any{};
    any.sin6_family = AF_INET6;
    checked(bind_to(six, any));
    checked(rlisten(six, 1));
    sockaddr_in address = any_port();
    address.sin_port = address_of<sockaddr_in6>(six).sin6_port;
    EXPECT_EQ(bind_to(Number(), address), is_only != 0 ? 0 : -1);
  }
}

TEST(Options, MayBeSetWhileAnotherThreadListens) {
  REQUIRE_DROP_IN("rdma-core leaves it to the caller to keep these calls apart");
  const Number socket;
  checked(bind_to(socket, any_port()));
  std::thread setter([&] {
    for (int seconds = 1; seconds <= 1000; ++seconds) {
      EXPECT_EQ(set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds), 0);
    }
  });
  EXPECT_EQ(rlisten(socket, 1), 0);
  setter.join();
  EXPECT_EQ(option(socket, IPPROTO_TCP, TCP_KEEPIDLE), 1000);
}

}  // namespace
}  // namespace verbena::test::rs
