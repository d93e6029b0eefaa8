// The repoll calls.

#include <future>
#include <map>
#include <vector>

#include "fixture.hpp"

namespace verbena::test::rs {
namespace {

class Repoll : public ::testing::Test {
 protected:
  /// The events of each member that has some.
  using Found = std::map<int, std::uint32_t>;

  void SetUp() override { REQUIRE_DROP_IN("release 44 lacks these calls"); }

  static Found wait(const EpollSet& set, int milliseconds = patience_ms, int room = 16) {
    std::vector<epoll_event> events(static_cast<std::size_t>(room));
    events.resize(static_cast<std::size_t>(checked(set.wait(events.data(), room, milliseconds))));
    Found found;
    for (const epoll_event& event : events) {
      EXPECT_TRUE(found.emplace(int{event.data.fd}, std::uint32_t{event.events}).second);
    }
    return found;
  }

  static Found only(int member, std::uint32_t events) { return {{member, events}}; }
};

TEST_F(Repoll, TellsOfALevelForAsLongAsItLasts) {
  Pair pair;
  const EpollSet set;
  set.add(pair.server, EPOLLIN);
  EXPECT_EQ(wait(set, a_moment_ms), Found());
  send_text(pair.client, "x");
  EXPECT_EQ(wait(set), only(pair.server, EPOLLIN));
  EXPECT_EQ(wait(set, 0), only(pair.server, EPOLLIN));
  EXPECT_EQ(receive_text(pair.server, 1), "x");
  EXPECT_EQ(wait(set, 0), Found());

  checked(set.control(EPOLL_CTL_MOD, pair.server, EPOLLOUT));
  EXPECT_EQ(wait(set), only(pair.server, EPOLLOUT));
  checked(set.control(EPOLL_CTL_MOD, pair.server, 0));
  pair.client.close();
  EXPECT_EQ(wait(set), only(pair.server, EPOLLHUP));
  checked(set.control(EPOLL_CTL_DEL, pair.server));
  EXPECT_EQ(wait(set, 0), Found());
}

TEST_F(Repoll, TellsOfAnEdgeOnce) {
  const Pair pair;
  const EpollSet set;
  set.add(pair.server, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET);
  EXPECT_EQ(wait(set), only(pair.server, EPOLLOUT));
  for (int round = 0; round < 2; ++round) {
    send_text(pair.client, "x");
    EXPECT_EQ(wait(set), only(pair.server, EPOLLIN));
    EXPECT_EQ(wait(set, 0), Found());
    EXPECT_EQ(receive_text(pair.server, 1), "x");
  }
  EXPECT_FALSE(receive_text(pair.client, fill(pair.server)).empty());
  EXPECT_EQ(wait(set), only(pair.server, EPOLLOUT));

  checked(rshutdown(pair.client, SHUT_WR));
  EXPECT_EQ(wait(set), only(pair.server, EPOLLIN | EPOLLRDHUP));
  EXPECT_EQ(receive_text(pair.server, 1), "");
  EXPECT_EQ(wait(set, 0), Found());
}

TEST_F(Repoll, WhatArrivesIsAnEdgeThoughEarlierInputIsStillThere) {
  const Pair pair;
  const std::array<EpollSet, 2> sets;
  const auto expect_edge = [&](int member) {
    for (const EpollSet& set : sets) {
      EXPECT_EQ(wait(set), only(member, EPOLLIN));
      EXPECT_EQ(wait(set, 0), Found());
    }
  };
  for (const EpollSet& set : sets) {
    set.add(pair.server, EPOLLIN | EPOLLET);
    set.add(pair.listener, EPOLLIN | EPOLLET);
  }
  std::vector<Number> clients;
  for (int round = 0; round < 2; ++round) {
    send_text(pair.client, "x");
    expect_edge(pair.server);
    clients.push_back(connected_to(pair.listener));
    expect_edge(pair.listener);
  }
  checked(rshutdown(pair.client, SHUT_WR));
  expect_edge(pair.server);
  EXPECT_EQ(receive_text(pair.server, 3), "xx");
}

using RepollSlow = Repoll;

// The protocol counts messages in 16 bits.
TEST_F(RepollSlow, AnEdgeIsNotMissedWhenTheCountOfMessagesWraps) {
  const Pair pair;
  const EpollSet set;
  set.add(pair.server, EPOLLIN | EPOLLET);
  send_text(pair.client, "x");
  EXPECT_EQ(wait(set), only(pair.server, EPOLLIN));
  for (int message = 0; message < 1 << 16; ++message) {
    send_text(pair.client, "x");
    std::array<char, 2> bytes{};
    ASSERT_TRUE(eventually([&] { return rrecv(pair.server, bytes.data(), 2, MSG_PEEK) == 2; }));
    ASSERT_EQ(rrecv(pair.server, bytes.data(), 1, 0), 1);
  }
  EXPECT_EQ(wait(set, 0), only(pair.server, EPOLLIN));
}

TEST_F(Repoll, WhatACallLeavesBehindIsNoEdge) {
  const Pair pair;
  const EpollSet set;
  set.add(pair.server, EPOLLIN | EPOLLET);
  send_text(pair.client, "xyz");
  EXPECT_EQ(wait(set), only(pair.server, EPOLLIN));
  EXPECT_EQ(receive_text(pair.server, 1), "x");
  EXPECT_EQ(wait(set, 0), Found());

  set.add(pair.listener, EPOLLIN | EPOLLET);
  std::vector<Number> clients;
  for (int round = 0; round < 2; ++round) {
    clients.push_back(connected_to(pair.listener));
    EXPECT_EQ(wait(set), only(pair.listener, EPOLLIN));
  }
  const Number accepted(checked(raccept(pair.listener, nullptr, nullptr)));
  EXPECT_EQ(wait(set, 0), Found());
}

TEST_F(Repoll, AOneShotRestsUntilItIsChanged) {
  const Pair pair;
  const EpollSet set;
  set.add(pair.server, EPOLLOUT | EPOLLONESHOT);
  EXPECT_EQ(wait(set), only(pair.server, EPOLLOUT));
  EXPECT_EQ(wait(set, 0), Found());
  checked(set.control(EPOLL_CTL_MOD, pair.server, EPOLLOUT | EPOLLONESHOT));
  EXPECT_EQ(wait(set), only(pair.server, EPOLLOUT));
}

TEST_F(Repoll, TakesOtherFilesAndOtherSets) {
  const Pair pair;
  const Pipe pipe;
  const EpollSet inner;
  const EpollSet outer;
  outer.add(inner.number, EPOLLIN);
  inner.add(pair.server, EPOLLIN);
  inner.add(pipe.ends[0], EPOLLIN | EPOLLET);
  pipe.fill();
  EXPECT_EQ(wait(inner), only(pipe.ends[0], EPOLLIN));
  EXPECT_EQ(wait(inner, 0), Found());
  send_text(pair.client, "x");
  EXPECT_EQ(wait(outer), only(inner.number, EPOLLIN));
  EXPECT_EQ(events_of(inner.number, POLLIN), POLLIN);
}

TEST_F(Repoll, FollowsASocketThatListensOrConnectsLater) {
  const EpollSet set;
  Number socket;
  const Number client;
  set.add(socket, EPOLLIN);
  set.add(client, EPOLLOUT | EPOLLONESHOT);
  const Number listener = listening(std::move(socket));
  checked(connect_to(client, address_of(listener)));
  Found found;
  EXPECT_TRUE(eventually([&] { return found.merge(wait(set)), found.size() == 2; }));
  EXPECT_EQ(found, (Found{{listener, EPOLLIN}, {client, EPOLLOUT}}));
}

TEST_F(Repoll, AClosedSocketLeavesTheSet) {
  const EpollSet set;
  for (int round = 0; round < 3; ++round) {
    Pair pair;
    set.add(pair.client, EPOLLOUT);
    EXPECT_EQ(wait(set), only(pair.client, EPOLLOUT));
    pair.client.close();
    EXPECT_EQ(wait(set, 0), Found());
  }
}

TEST_F(Repoll, ASocketMayMoveBetweenSets) {
  const Pair pair;
  const std::array<EpollSet, 2> sets;
  for (std::size_t round = 0; round < 4; ++round) {
    const EpollSet& set = sets.at(round % 2);
    set.add(pair.server, EPOLLIN);
    EXPECT_EQ(wait(set, 0), Found());
    send_text(pair.client, "x");
    EXPECT_EQ(wait(set), only(pair.server, EPOLLIN));
    EXPECT_EQ(wait(sets.at(1 - (round % 2)), 0), Found());
    EXPECT_EQ(receive_text(pair.server, 1), "x");
    EXPECT_EQ(wait(set, 0), Found());
    checked(set.control(EPOLL_CTL_DEL, pair.server));
    EXPECT_EQ(failure_of(set.control(EPOLL_CTL_MOD, pair.server)), ENOENT);
  }
}

TEST_F(Repoll, AWaitSeesWhatAnotherThreadAdds) {
  const Pair pair;
  const EpollSet set;
  auto first = std::async(std::launch::async, [&] { return wait(set); });
  auto second = std::async(std::launch::async, [&] { return wait(set); });
  EXPECT_EQ(first.wait_for(a_moment), std::future_status::timeout);
  set.add(pair.client, EPOLLOUT);
  EXPECT_EQ(first.get(), only(pair.client, EPOLLOUT));
  EXPECT_EQ(second.get(), only(pair.client, EPOLLOUT));
}

TEST_F(Repoll, ReadySocketsTakeTurns) {
  const Number listener = listening();
  const EpollSet set;
  std::vector<Number> clients;
  while (clients.size() < 12) {
    set.add(clients.emplace_back(connected_to(listener)), EPOLLOUT);
  }
  Found found;
  for (int round = 0; round < 4; ++round) {
    found.merge(wait(set, patience_ms, 3));
  }
  EXPECT_EQ(found.size(), clients.size());
}

TEST_F(Repoll, RefusesWhatEpollRefuses) {
  const Number socket;
  const Pipe pipe;
  const EpollSet set;
  for (const int member : {int{socket}, pipe.ends[0]}) {
    EXPECT_EQ(failure_of(set.control(EPOLL_CTL_MOD, member)), ENOENT);
    EXPECT_EQ(failure_of(set.control(EPOLL_CTL_DEL, member)), ENOENT);
    set.add(member, EPOLLIN);
    EXPECT_EQ(failure_of(set.control(EPOLL_CTL_ADD, member)), EEXIST);
  }
  epoll_event event{};
  EXPECT_EQ(failure_of(set.control(EPOLL_CTL_ADD, -1)), EBADF);
  EXPECT_EQ(failure_of(set.control(EPOLL_CTL_ADD, set.number)), EINVAL);
  EXPECT_EQ(failure_of(set.control(99, socket)), EINVAL);
  EXPECT_EQ(failure_of(set.wait(&event, 0, 0)), EINVAL);
  EXPECT_EQ(rfcntl(set.number, F_GETFD), FD_CLOEXEC);
}

TEST_F(Repoll, AClosedSetGivesItsDescriptorsBack) {
  const Pair pair;
  const auto use_a_set = [&] {
    const EpollSet set;
    set.add(pair.client, EPOLLOUT);
    EXPECT_EQ(wait(set), only(pair.client, EPOLLOUT));
  };
  use_a_set();
  const std::size_t before = descriptor_count();
  for (int round = 0; round < 20; ++round) {
    use_a_set();
  }
  EXPECT_TRUE(eventually([&] { return descriptor_count() <= before; }));
}

}  // namespace
}  // namespace verbena::test::rs
