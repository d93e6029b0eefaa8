// rpoll() and rselect().

#include <future>

#include "fixture.hpp"

namespace verbena::test::rs {
namespace {

TEST(Polling, TellsOfRsocketsAndOtherFilesTogether) {
  const Pair pair;
  const Pipe pipe;
  std::array<pollfd, 5> entries{{{pair.server, POLLIN, 0},
                                 {pipe.ends[0], POLLIN, 0},
                                 {-1, POLLIN, 0},
                                 {pipe.ends[0], POLLIN, 0},
                                 {pair.server, POLLIN, 0}}};
  EXPECT_EQ(rpoll(entries.data(), entries.size(), a_moment_ms), 0);

  auto ready =
      std::async(std::launch::async, [&] { return rpoll(entries.data(), entries.size(), patience_ms); });
  pipe.fill();
  EXPECT_GT(ready.get(), 0);
  send_text(pair.client, "x");
  EXPECT_TRUE(eventually([&] { return rpoll(entries.data(), entries.size(), 0) == 4; }));
  for (const pollfd& entry : entries) {
    EXPECT_EQ(entry.revents, entry.fd < 0 ? 0 : POLLIN);
  }
}

TEST(Polling, EachEntryOfASocketGetsItsOwnEvents) {
  const Pair pair;
  std::array<pollfd, 2> entries{{{pair.client, POLLOUT, 0}, {pair.client, POLLIN, 0}}};
  EXPECT_EQ(rpoll(entries.data(), entries.size(), patience_ms), 1);
  EXPECT_EQ(entries[0].revents, POLLOUT);
  EXPECT_EQ(entries[1].revents, 0);
}

TEST(Polling, AHangUpNeedsNoAsking) {
  Pair pair;
  EXPECT_EQ(events_of(pair.client, 0, 0), 0);
  pair.server.close();
  EXPECT_EQ(events_of(pair.client, 0), POLLHUP);
  EXPECT_EQ(events_of(pair.client, POLLIN), POLLIN | POLLHUP);
}

TEST(Polling, AShutdownOfBothWaysIsAHangUp) {
  const Pair pair;
  checked(rshutdown(pair.server, SHUT_RDWR));
  EXPECT_EQ(events_of(pair.client, 0), POLLHUP);
}

TEST(Polling, AShutdownOfOneWayIsNone) {
  const Pair pair;
  checked(rshutdown(pair.server, SHUT_WR));
  EXPECT_EQ(events_of(pair.client, POLLIN), POLLIN);
  REQUIRE_DROP_IN("rdma-core has no POLLRDHUP");
  EXPECT_EQ(events_of(pair.client, POLLRDHUP), POLLRDHUP);
}

TEST(Polling, AReaderHearsOfAHangUpAfterTheLastByte) {
  REQUIRE_DROP_IN("rdma-core tells at once");
  Pair pair;
  send_text(pair.server, "x");
  pair.server.close();
  EXPECT_EQ(events_of(pair.client, 0), POLLHUP);
  EXPECT_EQ(events_of(pair.client, POLLIN), POLLIN);
  EXPECT_EQ(receive_text(pair.client, 1), "x");
  EXPECT_EQ(events_of(pair.client, POLLIN), POLLIN | POLLHUP);
}

TEST(Polling, ANumberMayComeBackForAnotherSocket) {
  for (int round = 0; round < 3; ++round) {
    const Pair pair;
    EXPECT_EQ(events_of(pair.server, POLLIN, 0), 0);
    send_text(pair.client, "x");
    EXPECT_EQ(events_of(pair.server, POLLIN), POLLIN);
  }
}

TEST(Polling, SelectKeepsWhatIsReady) {
  const Pair pair;
  send_text(pair.client, "x");
  EXPECT_EQ(events_of(pair.server, POLLIN), POLLIN);
  fd_set readable{};
  fd_set writable{};
  FD_SET(pair.client, &readable);
  FD_SET(pair.server, &readable);
  FD_SET(pair.client, &writable);
  timeval limit{.tv_sec = patience.count(), .tv_usec = 0};
  EXPECT_EQ(rselect(FD_SETSIZE, &readable, &writable, nullptr, &limit), 2);
  EXPECT_FALSE(FD_ISSET(pair.client, &readable));
  EXPECT_TRUE(FD_ISSET(pair.server, &readable));
  EXPECT_TRUE(FD_ISSET(pair.client, &writable));

  REQUIRE_DROP_IN("rdma-core ignores a number that is not open");
  FD_SET(FD_SETSIZE - 1, &readable);
  EXPECT_EQ(failure_of(rselect(FD_SETSIZE, &readable, nullptr, nullptr, &limit)), EBADF);
}

}  // namespace
}  // namespace verbena::test::rs
