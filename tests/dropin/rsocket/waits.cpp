// What ends a wait: a signal, a cancellation, or a close by another thread.

#include <pthread.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "fixture.hpp"

namespace verbena::test::rs {

constinit thread_local bool signals_before_sleep =
    false;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// Stands in front of ppoll(), so that a signal can come at the last moment before a call sleeps.
int signal_and_poll(pollfd* entries, nfds_t count, const timespec* time,
                    const sigset_t* mask) __asm__("ppoll");
[[gnu::visibility("default")]] int signal_and_poll(pollfd* entries, nfds_t count, const timespec* time,
                                                   const sigset_t* mask) {
  if (std::exchange(signals_before_sleep, false)) {
    ::pthread_kill(::pthread_self(), SIGUSR1);
  }
  return reinterpret_cast<decltype(&signal_and_poll)>(::dlsym(RTLD_NEXT, "ppoll"))(entries, count, time,
                                                                                   mask);
}

namespace {

struct Waiting {
  std::string name;
  /// It waits until a client comes, or the pair's server sends a byte.
  std::function<ssize_t(const Pair&)> call;
  bool restarts;
  bool is_in_release_44 = true;
};

std::ostream& operator<<(std::ostream& out, const Waiting& waiting) { return out << waiting.name; }

std::vector<Waiting> waiting_calls() {
  const auto receive = [](const Pair& pair) {
    static constinit char byte = 0;
    return rrecv(pair.client, &byte, 1, 0);
  };
  const auto accept = [](const Pair& pair) {
    const int accepted = raccept(pair.listener, nullptr, nullptr);
    return accepted < 0 ? accepted : rclose(accepted);
  };
  const auto poll = [](const Pair& pair) {
    pollfd entry{.fd = pair.client, .events = POLLIN, .revents = 0};
    return rpoll(&entry, 1, -1);
  };
  const auto select = [](const Pair& pair) {
    fd_set readable{};
    FD_SET(pair.client, &readable);
    return rselect(FD_SETSIZE, &readable, nullptr, nullptr, nullptr);
  };
  const auto epoll = [](const Pair& pair) {
    const EpollSet set;
    set.add(pair.client, EPOLLIN);
    epoll_event event{};
    return set.wait(&event, 1, -1);
  };
  return {{"rrecv", receive, true},
          {"raccept", accept, true},
          {"rpoll", poll, false},
          {"rselect", select, false},
          {"repoll_wait", epoll, false, false}};
}

constinit std::atomic<int> signals_handled = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// Handles a signal until the end of the scope.
class Handler {
 public:
  explicit Handler(int flags, int number = SIGUSR1) : number_(number) {
    struct sigaction action{};
    action.sa_handler = [](int /*signal*/) { ++signals_handled; };
    action.sa_flags = flags;
    signals_handled = 0;
    checked(::sigaction(number, &action, &before_));
  }
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  ~Handler() { ::sigaction(number_, &before_, nullptr); }

 private:
  int number_;
  struct sigaction before_{};
};

class Waits : public ::testing::TestWithParam<Waiting> {
 protected:
  void SetUp() override {
    if (!GetParam().is_in_release_44) {
      REQUIRE_DROP_IN("release 44 lacks this call");
    }
  }

  /// Signals a thread in the call until that returns, or has lasted through some signals. Returns its
  /// `errno`.
  static int failure_under_signals(int flags, int most_signals) {
    const Handler handler(flags);
    const Pair pair;
    std::atomic<int> failure = -1;
    std::thread waiter([&] { failure = failure_of(GetParam().call(pair)); });
    EXPECT_TRUE(eventually([&] {
      ::pthread_kill(waiter.native_handle(), SIGUSR1);
      return failure != -1 || signals_handled > most_signals;
    }));
    send_text(pair.server, "x");
    const Number client = connected_to(pair.listener);
    waiter.join();
    return failure;
  }
};

INSTANTIATE_TEST_SUITE_P(, Waits, ::testing::ValuesIn(waiting_calls()),
                         [](const auto& instance) { return instance.param.name; });

TEST_P(Waits, ASignalEndsIt) { EXPECT_EQ(failure_under_signals(0, INT_MAX), EINTR); }

TEST_P(Waits, ASignalThatComesBeforeItSleepsEndsItToo) {
  REQUIRE_DROP_IN("rdma-core misses a signal while it spins");
  const Handler handler(0);
  const Pair pair;
  auto failure = std::async(std::launch::async, [&] {
    signals_before_sleep = true;
    const int number = failure_of(GetParam().call(pair));
    sigset_t mask{};
    ::pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    EXPECT_EQ(::sigismember(&mask, SIGUSR1), 0);
    return number;
  });
  EXPECT_EQ(failure.wait_for(patience), std::future_status::ready);
  send_text(pair.server, "x");
  const Number client = connected_to(pair.listener);
  EXPECT_EQ(failure.get(), EINTR);
  EXPECT_EQ(signals_handled, 1);
}

TEST_P(Waits, AHandlerRestartsItAsItWouldTheKernels) {
  const bool restarts = GetParam().restarts;
  EXPECT_EQ(failure_under_signals(SA_RESTART, restarts ? 20 : INT_MAX), restarts ? 0 : EINTR);
}

TEST_P(Waits, AHandlerThatRestartsItRunsMeanwhileThoughAnotherWouldNot) {
  const Handler other(0, SIGUSR2);
  const bool restarts = GetParam().restarts;
  EXPECT_EQ(failure_under_signals(SA_RESTART, restarts ? 20 : INT_MAX), restarts ? 0 : EINTR);
}

TEST_P(Waits, IsACancellationPoint) {
  REQUIRE_DROP_IN("rdma-core keeps its locks");
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "ThreadSanitizer no longer sees the locks of a thread that was cancelled in its ppoll()";
  }
  const Pair pair;
  pthread_t waiter{};
  const auto wait = [](void* waited_on) -> void* {
    return GetParam().call(*static_cast<const Pair*>(waited_on)), nullptr;
  };
  ASSERT_EQ(::pthread_create(&waiter, nullptr, wait, const_cast<Pair*>(&pair)), 0);
  EXPECT_EQ(events_of(pair.server, POLLIN, a_moment_ms), 0);  // Most likely it is asleep by now.
  ::pthread_cancel(waiter);
  void* result = nullptr;
  ::pthread_join(waiter, &result);
  EXPECT_EQ(result, PTHREAD_CANCELED);
  send_text(pair.server, "x");
  EXPECT_EQ(receive_text(pair.client, 1), "x");
}

TEST(Blocking, AnInterruptedSendTellsHowFarItGot) {
  const Handler handler(0);
  const Pair pair;
  const std::vector<std::byte> bytes(8 << 20);
  std::atomic<ssize_t> sent = 0;
  std::thread sender([&] { sent = rsend(pair.client, bytes.data(), bytes.size(), 0); });
  EXPECT_EQ(events_of(pair.server, POLLIN), POLLIN);
  EXPECT_TRUE(eventually([&] { return ::pthread_kill(sender.native_handle(), SIGUSR1), sent != 0; }));
  sender.join();
  EXPECT_LT(checked(sent.load()), std::ssize(bytes));
  EXPECT_EQ(std::ssize(receive_text(pair.server, static_cast<std::size_t>(sent))), sent);
}

TEST(Blocking, ACloseByAnotherThreadEndsIt) {
  REQUIRE_DROP_IN("rdma-core frees the socket under the call");
  Pair pair;
  char byte = 0;
  auto read = std::async(std::launch::async,
                         [&byte, socket = int{pair.client}] { return failure_of(rread(socket, &byte, 1)); });
  EXPECT_EQ(read.wait_for(a_moment), std::future_status::timeout);
  pair.client.close();
  EXPECT_EQ(read.get(), EBADF);
}

TEST(Blocking, OneThreadReadsWhileAnotherWrites) {
  REQUIRE_DROP_IN("release 44 loses wake-ups between threads");
  const Pair pair;
  const std::vector<std::byte> bytes = make_pattern(scaled(20 << 20), 9);
  const auto send = [&](int socket) { return rsend(socket, bytes.data(), bytes.size(), 0); };
  auto out = std::async(std::launch::async, send, int{pair.client});
  auto back = std::async(std::launch::async, send, int{pair.server});
  auto there = std::async(std::launch::async, [&] { return receive_text(pair.server, bytes.size()); });
  for (const std::string& text : {receive_text(pair.client, bytes.size()), there.get()}) {
    EXPECT_TRUE(same_bytes(std::as_bytes(std::span(text)), bytes));
  }
  EXPECT_EQ(out.get() + back.get(), 2 * std::ssize(bytes));
}

}  // namespace
}  // namespace verbena::test::rs
