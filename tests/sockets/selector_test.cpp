#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

#include "fixture.hpp"

namespace verbena::test {
namespace {

/// Closes a descriptor at the end of the scope.
struct Owned {
  explicit Owned(int opened) : number(opened) { EXPECT_GE(number, 0); }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { ::close(number); }

  int number;
};

struct Pipe {
  static std::array<int, 2> open() {
    std::array<int, 2> numbers{-1, -1};
    EXPECT_EQ(::pipe2(numbers.data(), O_CLOEXEC), 0);
    return numbers;
  }
  explicit Pipe(std::array<int, 2> numbers = open()) : output(numbers[0]), input(numbers[1]) {}

  void put() const { EXPECT_EQ(::write(input.number, "x", 1), 1); }
  void take() const { EXPECT_EQ(::read(output.number, std::array<char, 1>().data(), 1), 1); }

  Owned output;
  Owned input;
};

class Selecting : public TargetTest {
 protected:
  /// The server's end is non-blocking.
  static Sockets selectable() {
    Sockets ends = connect_sockets(target());
    ends.server.set_blocking(false);
    return ends;
  }
  std::vector<SelectionKey> select(Timeout timeout = patience) {
    const auto keys = selector.select(timeout);
    return {keys.begin(), keys.end()};
  }

  Selector selector = open_selector();
};
VERBENA_ON_EVERY_TARGET(Selecting);

TEST_P(Selecting, ReportsAcceptConnectReadAndWrite) {
  auto listener = listen_on(target());
  listener.set_blocking(false);
  const SelectionKey accept_key = selector.add(listener, Interest::accept, std::string("listener"));
  EXPECT_TRUE(selector.select_now().empty());
  auto client = new_client(target());
  client.set_blocking(false);
  client.connect(address_of(listener), patience);
  ASSERT_EQ(select(), std::vector{accept_key});
  EXPECT_EQ(std::any_cast<std::string>(accept_key.attachment()), "listener");
  auto server = listener.accept().value();

  const SelectionKey key = selector.add(client, Interest::connect);
  ASSERT_EQ(select(), std::vector{key});
  EXPECT_TRUE(client.finish_connect());
  EXPECT_TRUE(select(a_moment).empty());
  key.set_interests(Interest::read | Interest::write);
  ASSERT_EQ(select(), std::vector{key});
  EXPECT_TRUE(key.is_ready(Interest::write));
  EXPECT_FALSE(key.is_ready(Interest::read));
  key.set_interests(Interest::read);
  EXPECT_OK(server.write_all("x"));
  ASSERT_EQ(select(), std::vector{key});
  EXPECT_TRUE(key.is_ready(Interest::read));
}

TEST_P(Selecting, IsLevelTriggered) {
  auto [client, server] = selectable();
  const SelectionKey key = selector.add(server, Interest::read);
  EXPECT_OK(client.write_all("ab"));
  EXPECT_EQ(select(), std::vector{key});
  EXPECT_EQ(select(), std::vector{key});
  EXPECT_EQ(read_text(server, 1), "a");
  EXPECT_EQ(select(0s), std::vector{key});
  EXPECT_EQ(read_text(server, 1), "b");
  EXPECT_TRUE(select(a_moment).empty());
  client.shutdown(Shutdown::write);
  EXPECT_EQ(select(), std::vector{key});
  EXPECT_EQ(next_read(server), Errc::disconnected);
}

TEST_P(Selecting, AFullChannelBecomesWritableWhenThePeerReads) {
  auto [client, server] = connect_sockets(target(), use_smallest_sizes);
  write_pattern(server, 2048, 1);
  server.set_blocking(false);
  const SelectionKey key = selector.add(server, Interest::write);
  EXPECT_TRUE(select(a_moment).empty());
  expect_pattern(client, 2048, 1);
  EXPECT_EQ(select(), std::vector{key});
}

TEST_P(Selecting, ReportsOnlyTheReadyOnesAmongMany) {
  std::vector<Sockets> all(scaled(25) + 5);
  for (std::size_t index = 0; index < all.size(); ++index) {
    all[index] = selectable();
    selector.add(all[index].server, Interest::read, index);
  }
  for (std::size_t round = 0; round < 300; ++round) {
    const std::size_t index = round % 100 == 99 ? round % all.size() : round % 2;  // Some go cold in between.
    EXPECT_OK(all[index].client.write_all("x"));
    const auto keys = select();
    ASSERT_EQ(keys.size(), 1U);
    EXPECT_EQ(std::any_cast<std::size_t>(keys.front().attachment()), index);
    EXPECT_EQ(read_text(all[index].server, 1), "x");
  }
}

TEST_P(Selecting, ChangesFromOtherThreadsReachASleepingSelect) {
  Sockets ends = selectable();
  const SelectionKey key = selector.add(ends.server, Interest::read);
  const auto expect_woken_by = [&](const std::function<void()>& change) {
    auto selecting = in_background([&] { return select(); });
    EXPECT_TRUE(is_blocked(selecting));
    change();
    EXPECT_EQ(selecting.get(), std::vector{key});
  };
  expect_woken_by([&] { key.set_interests(Interest::write); });
  key.set_interests(Interest::read);
  expect_woken_by([&] { ends.server.shutdown(Shutdown::read); });
}

TEST_P(Selecting, CancellingOrClosingTakesAKeyOutAndFreesItsAttachment) {
  auto [client, server] = selectable();
  auto attachment = std::make_shared<int>();
  selector.add(server, Interest::write, attachment).cancel();
  EXPECT_TRUE(selector.select_now().empty());
  EXPECT_EQ(attachment.use_count(), 1);

  const SelectionKey key = selector.add(server, Interest::write);
  EXPECT_EQ(select(), std::vector{key});
  EXPECT_OK(server.close());
  EXPECT_FALSE(key.is_valid() || key.is_ready(Interest::write));
  EXPECT_ERROR(key.set_interests(Interest::read), Errc::closed);
  EXPECT_TRUE(selector.select_now().empty());
}

TEST_P(Selecting, AnAttachmentMayOwnItsChannel) {
  Sockets ends = selectable();
  auto owned = std::make_shared<SocketChannel>(std::move(ends.server));
  selector.add(*owned, Interest::read, owned);
  owned.reset();
  selector = {};
  EXPECT_EQ(next_read(ends.client), Errc::disconnected);
}

TEST_P(Selecting, MisuseIsNamed) {
  Sockets ends = selectable();
  EXPECT_ERROR(selector.add(ends.client, Interest::read), Errc::invalid_state, "blocking");
  EXPECT_ERROR(selector.add(ends.server, Interest::accept), Errc::invalid_argument);
  const SelectionKey key = selector.add(ends.server, Interest::write);
  EXPECT_ERROR(selector.add(ends.server, Interest::read), Errc::invalid_state, "already");
  EXPECT_ERROR(ends.server.set_blocking(true), Errc::invalid_state, "selector");
  EXPECT_ERROR(selector.add(-1, Interest::read), Errc::invalid_argument, "not open");
  EXPECT_EQ(select(), std::vector{key});
  key.cancel();
  ends.server.set_blocking(true);
}

TEST_P(Selecting, NoWakeUpIsLostWhileKeysComeAndGo) {
  Sockets ends = selectable();
  selector.wake_up();
  EXPECT_TRUE(select(forever).empty());

  std::atomic<bool> finished = false;
  auto churn = in_background([&] {
    while (!finished) {
      selector.add(ends.server, Interest::read).cancel();
      std::this_thread::yield();
    }
  });
  for (std::size_t round = scaled(300); round > 0 && !HasFailure(); --round) {
    auto waker = in_background([&] { selector.wake_up(); });
    const Deadline deadline = Clock::now() + patience;
    EXPECT_TRUE(select(deadline).empty());
    EXPECT_LT(Clock::now(), deadline);
    waker.get();
  }
  finished = true;
  churn.get();
}

TEST_P(Selecting, CloseWakesASelect) {
  Sockets ends = selectable();
  const SelectionKey key = selector.add(ends.server, Interest::read);
  auto selecting = in_background([&] { return thrown_by([&] { select(); }); });
  EXPECT_TRUE(is_blocked(selecting));
  selector.close();
  EXPECT_EQ(selecting.get(), Errc::closed);
  EXPECT_FALSE(key.is_valid());
}

TEST_P(Selecting, TakesOrdinaryDescriptorsBesideChannels) {
  auto [client, server] = selectable();
  const Pipe pipe;
  const SelectionKey channel_key = selector.add(server, Interest::read);
  const SelectionKey pipe_key = selector.add(pipe.output.number, Interest::read);
  EXPECT_TRUE(select(a_moment).empty());
  pipe.put();
  EXPECT_EQ(select(), std::vector{pipe_key});
  pipe_key.set_interests(Interest::none);
  EXPECT_OK(client.write_all("x"));
  EXPECT_EQ(select(), std::vector{channel_key});
  pipe_key.set_interests(Interest::read);
  EXPECT_EQ(select().size(), 2U);
  pipe_key.cancel();
  EXPECT_EQ(select(), std::vector{channel_key});
}

TEST_P(Selecting, ItsDescriptorWorksInTheCallersEpoll) {
  Sockets ends = selectable();
  selector.add(ends.server, Interest::read);
  const Pipe pipe;
  const Owned timer(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
  const Owned epoll(::epoll_create1(EPOLL_CLOEXEC));
  for (const int descriptor : {selector.descriptor(), pipe.output.number, timer.number}) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = descriptor}};
    ASSERT_EQ(::epoll_ctl(epoll.number, EPOLL_CTL_ADD, descriptor, &event), 0);
  }
  const auto reported = [&](std::chrono::milliseconds timeout) {
    std::array<epoll_event, 4> events{};
    const int count =
        ::epoll_wait(epoll.number, events.data(), events.size(), static_cast<int>(timeout.count()));
    return count == 1 ? events[0].data.fd : -count;
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(selector.select_now().empty());
    EXPECT_EQ(reported(a_moment), 0);
    pipe.put();
    EXPECT_EQ(reported(patience), pipe.output.number);
    pipe.take();
    EXPECT_OK(ends.client.write_all("x"));
    EXPECT_EQ(reported(patience), selector.descriptor());
    EXPECT_EQ(selector.select_now().size(), 1U);
    EXPECT_EQ(reported(0ms), selector.descriptor());
    EXPECT_EQ(read_text(ends.server, 1), "x");
  }
  EXPECT_TRUE(selector.select_now().empty());
  const itimerspec soon{.it_interval = {}, .it_value = {.tv_sec = 0, .tv_nsec = 1}};
  ASSERT_EQ(::timerfd_settime(timer.number, 0, &soon, nullptr), 0);
  EXPECT_EQ(reported(patience), timer.number);
}

TEST_P(Selecting, ASecondSelectorThatComesAndGoesLeavesTheFirstItsWakeUp) {
  auto [client, server] = connect_sockets(target());
  server.set_blocking(false);
  Selector first = open_selector();
  static_cast<void>(first.descriptor());
  first.add(server, Interest::read);
  ASSERT_TRUE(eventually([&] { return first.select_now().empty() && !is_readable(first.descriptor()); }));
  {
    Selector second = open_selector();
    second.add(server, Interest::write);
    ASSERT_EQ(second.select(patience).size(), 1U);
  }
  EXPECT_OK(client.write_all("x"));
  EXPECT_TRUE(is_readable(first.descriptor(), patience));
  EXPECT_EQ(first.select(patience).size(), 1U);
}

// The peer wakes a selector in the library's place, so the library has to notice that nobody came.
TEST_P(Selecting, ALoopThatStaysAwayHoldsNoPeerUp) {
  for (const bool has_armed : {false, true}) {
    SCOPED_TRACE(has_armed);
    auto [client, server] = connect_sockets(target());
    Selector own = open_selector();
    static_cast<void>(own.descriptor());
    server.set_blocking(false);
    own.add(server, Interest::read);
    for (int round = 0; round < 3; ++round) {
      EXPECT_OK(client.write_all("x"));
      ASSERT_EQ(own.select(patience).size(), 1U);
      EXPECT_EQ(read_text(server, 1), "x");
    }
    EXPECT_TRUE(!has_armed || own.select_now().empty());
    write_pattern(client, 100'000, 1);
    EXPECT_OK(client.close());
    expect_pattern(server, 100'000, 1);
  }
}

TEST(Selectors, ADescriptorThatWasClosedUncancelledFreesItsNumber) {
  Selector selector = open_selector();
  const int number = ::eventfd(0, EFD_CLOEXEC);
  const SelectionKey stale = selector.add(number, Interest::read);
  const int other = ::eventfd(1, EFD_CLOEXEC);
  ASSERT_EQ(::dup2(other, number), number);
  const SelectionKey key = selector.add(number, Interest::read);
  EXPECT_FALSE(stale.is_valid());
  stale.cancel();
  EXPECT_EQ(selector.select(patience).size(), 1U);
  EXPECT_TRUE(key.is_ready(Interest::read));
  EXPECT_ERROR(selector.add(number, Interest::read), Errc::invalid_state);
  ::close(number);
  ::close(other);
}

}  // namespace
}  // namespace verbena::test
