#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include "fixture.hpp"

namespace verbena::test {
namespace {

constexpr std::size_t idle_socket_budget = 64 << 10;
/// More than the small rings hold, so a connection at a limit asks for large ones.
constexpr std::size_t survivor_bytes = 100'000;

void set_soft_limit(decltype(RLIMIT_NOFILE) resource, rlim_t value) {
  rlimit limit{};
  ASSERT_EQ(::getrlimit(resource, &limit), 0);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  ASSERT_EQ(::setrlimit(resource, &limit), 0);
}

void expect_echo(Sockets& ends, const std::string& token) {
  EXPECT_OK(ends.client.write_all(token, patience));
  EXPECT_OK(ends.server.write_all(read_text(ends.server, token.size()), patience));
  EXPECT_EQ(read_text(ends.client, token.size()), token);
}

class Scale : public TargetTest {
 protected:
  Sockets connect() { return {dial(target(), address_of(listener)), listener.accept(patience).value()}; }

  /// Makes 100 connections side by side, sends `token` each way on each, and adds both ends to `all`.
  void add_batch(std::vector<SocketChannel>& all, const std::string& token) {
    constexpr std::size_t pairs = 100;
    for (std::size_t index = 0; index < pairs; ++index) {
      all.push_back(new_client(target()));
      all.back().set_blocking(false);
      all.back().connect(address_of(listener), patience);
    }
    std::generate_n(std::back_inserter(all), pairs, [&] { return listener.accept(patience).value(); });
    for (SocketChannel& socket : std::span(all).last(2 * pairs)) {
      socket.set_blocking(true);
      EXPECT_TRUE(socket.finish_connect());
      EXPECT_OK(socket.write_all(token, patience));
    }
    for (SocketChannel& socket : std::span(all).last(2 * pairs)) {
      EXPECT_TRUE(read_text(socket, token.size()) == token);
      socket.set_blocking(false);  // So that they also close side by side.
    }
  }

  /// Holds `pairs` connections that have each carried `size` bytes, and expects them to come within the
  /// budget.
  void expect_small_when_idle(std::size_t pairs, std::size_t size) {
    if (!target().is_software() || under_sanitizer()) {
      GTEST_SKIP() << "the budget is for the software device, without a sanitizer's own memory";
    }
    set_soft_limit(RLIMIT_NOFILE, RLIM_INFINITY);
    const std::string token(size, 't');
    Sockets first = connect();
    expect_echo(first, token);
    const std::size_t before = held_bytes();
    std::vector<SocketChannel> all;
    while (all.size() < 2 * pairs) {
      add_batch(all, token);
    }
    const auto each = [&] { return (std::max(held_bytes(), before) - before) / (2 * pairs); };
    EXPECT_TRUE(eventually([&] { return each() <= idle_socket_budget; }))
        << each() << " bytes for each socket";
    RecordProperty("held_bytes_each", std::to_string(each()));
  }

  ServerSocketChannel listener = listen_on(target());
};
VERBENA_ON_EVERY_TARGET(Scale);

TEST_P(Scale, FiveThousandIdleSocketsFitTheirBudget) { expect_small_when_idle(2500, 100); }

TEST_P(Scale, SocketsThatCarriedBulkDataShrinkBackToIt) { expect_small_when_idle(100, 250'000); }

TEST_P(Scale, IdleSocketsWakeNoThread) {
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "ThreadSanitizer has a thread of its own that wakes ten times a second";
  }
  Sockets ends = connect();
  expect_echo(ends, std::string(100'000, 'x'));
  auto reader = in_background([&] { return next_read(ends.server); });
  EXPECT_TRUE(eventually([] {
    const std::size_t before = sleep_count();
    std::this_thread::sleep_for(4 * a_moment);
    return sleep_count() - before <= 1;  // This thread's own.
  }));
  ends.client.shutdown(Shutdown::write);
  EXPECT_EQ(reader.get(), Errc::disconnected);
}

TEST_P(Scale, SurvivorsWorkWhileOthersCloseInRandomOrder) {
  listener = new_server(target());
  listener.set_option(socket_option::keepalive, 1s);
  listener.bind(target().address());
  std::vector<Sockets> all(in_guest() ? 20 : 200);
  std::ranges::generate(all, [&] { return connect(); });
  std::ranges::shuffle(all, std::mt19937_64(random_seed()));
  while (all.size() > 1) {
    all.pop_back();
    expect_echo(all[all.size() / 2], std::to_string(all.size()));
  }
}

TEST_P(Scale, ThreadsOpenAndCloseAtOnceAndNothingLeaks) {
  constexpr std::size_t thread_pairs = 4;
  const auto churn = [&](std::size_t rounds) {
    std::vector<std::future<void>> threads;
    for (std::size_t thread = 0; thread < thread_pairs; ++thread) {
      threads.push_back(in_background([&] {
        for (std::size_t round = 0; round < rounds && !HasFailure(); ++round) {
          auto server = listener.accept(patience).value();
          EXPECT_OK(server.write_all(read_text(server, 8), patience));
          EXPECT_OK(server.close());
        }
      }));
      threads.push_back(in_background([&, thread] {
        for (std::size_t round = 0; round < rounds && !HasFailure(); ++round) {
          auto client = dial(target(), address_of(listener));
          const std::string token = std::to_string(10'000'000 + (round * thread_pairs) + thread);
          EXPECT_OK(client.write_all(token, patience));
          EXPECT_EQ(read_text(client, 8), token);
          EXPECT_OK(client.close());
        }
      }));
    }
    std::ranges::for_each(threads, [](auto& thread) { thread.get(); });
  };
  churn(scaled(100));
  const std::size_t descriptors = descriptor_count();
  const std::size_t threads = thread_count();
  const std::size_t held = held_bytes();
  churn(scaled(10'000) / thread_pairs / (in_guest() ? 5 : 1));
  EXPECT_TRUE(eventually([&] { return descriptor_count() <= descriptors && thread_count() <= threads; }));
  if (!under_sanitizer()) {
    EXPECT_LT(held_bytes(), held + (8 << 20));
  }
}

/// Connects until that fails with an error that contains `limit`, and then expects all else to go on working.
void run_into_limit(const std::vector<std::string>& arguments, SocketChannel first, const char* limit) {
  std::vector<SocketChannel> held;
  EXPECT_ERROR(
      [&] {
        while (held.size() < 100) {
          held.push_back(dial_parent(arguments));
        }
      }(),
      Errc::limit_reached, limit);
  ASSERT_FALSE(held.empty());
  held.pop_back();
  EXPECT_TRUE(eventually([&] { return !thrown_by([&] { held.push_back(dial_parent(arguments)); }); }));
  write_pattern(first, survivor_bytes, 7);
}

void expect_survivor(const std::string& peer, const Target& target, ServerSocketChannel& listener) {
  auto child = start_client(peer, target, listener);
  auto first = listener.accept(patience).value();
  expect_pattern(first, survivor_bytes, 7);
  EXPECT_EQ(child.wait(), 0);
}

VERBENA_PEER(client_at_descriptor_limit) {
  SocketChannel first = dial_parent(arguments);
  set_soft_limit(RLIMIT_NOFILE, descriptor_count() + 12);
  run_into_limit(arguments, std::move(first), "ulimit -n");
}

TEST_P(Scale, AtTheDescriptorLimitTheErrorNamesItAndConnectionsSurvive) {
  if (!target().is_software()) {
    GTEST_SKIP() << "a connection on an adapter costs no descriptor";
  }
  if (under_sanitizer() && !under_thread_sanitizer()) {
    GTEST_SKIP() << "UndefinedBehaviorSanitizer needs a pipe to check a virtual call";
  }
  expect_survivor("client_at_descriptor_limit", target(), listener);
}

/// Root may lock any amount. Capabilities belong to a thread, so this comes before any is started.
void drop_right_to_lock_memory() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  ASSERT_EQ(::syscall(SYS_capget, &header, sets.data()), 0);
  sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
  ASSERT_EQ(::syscall(SYS_capset, &header, sets.data()), 0);
}

VERBENA_PEER(client_at_memlock_limit) {
  drop_right_to_lock_memory();
  set_soft_limit(RLIMIT_MEMLOCK, 128 << 10);
  run_into_limit(arguments, dial_parent(arguments), "the memlock limit is 131072 bytes");
}

TEST_P(Scale, AtTheMemlockLimitTheErrorNamesItAndConnectionsSurvive) {
  if (target().client != Transport::hardware) {
    GTEST_SKIP() << "the software device locks no memory";
  }
  expect_survivor("client_at_memlock_limit", target(), listener);
}

}  // namespace
}  // namespace verbena::test
