#include <sys/resource.h>

#include <thread>

#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class Scale : public EndpointTest {
 protected:
  static constexpr std::size_t batch_size = 100;

  /// Connects `count` more clients at once, and has each exchange a message with the echo server.
  static void add_clients(EndpointGroup<>& group, const Address& address, const Buffer& inbox,
                          std::size_t count, std::vector<std::shared_ptr<Endpoint>>& clients) {
    const std::size_t first = clients.size();
    for (std::size_t index = 0; index < count; ++index) {
      clients.emplace_back(group.create_endpoint())->start_connect(address, patience, on_target());
    }
    for (std::size_t index = 0; index < count; ++index) {
      Endpoint& client = *clients[first + index];
      ASSERT_TRUE(client.finish_connect(patience));
      ASSERT_OK(client.post_receive(receive_word(inbox, index)));
      send_word(client, first + index);
    }
    for (std::size_t index = 0; index < count; ++index) {
      next_receive(*clients[first + index]);
      ASSERT_EQ(word_at(inbox, index), first + index);
    }
  }
};
VERBENA_ON_EVERY_TARGET(Scale);

/// Returns the limit that it has raised this process's descriptors to.
rlim_t raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

VERBENA_PEER(echo_server) {
  raise_descriptor_limit();
  const Target target = Target::parse(arguments.at(0));
  ActiveEndpointGroup<EchoEndpoint> group({.group = {.transports = target.server}});
  const auto listener = group.create_server_endpoint();
  listener->accept_all();
  listener->bind(target.address());
  tell_parent(listener->local_address().to_string());
  while (!hear_parent().empty()) {
    tell_parent(std::to_string(held_bytes()));
  }
}

struct Footprint {
  static Footprint of_this_process() { return {descriptor_count(), thread_count(), held_bytes()}; }
  static Footprint of(ChildProcess& echo_server) {
    echo_server.write_line("held");
    const std::size_t held = std::stoul(echo_server.read_line());
    return {descriptor_count(echo_server.pid()), thread_count(echo_server.pid()), held};
  }

  std::size_t descriptors;
  std::size_t threads;
  std::size_t bytes;
};

void expect_cheap_connections(const char* who, const Footprint& before, const Footprint& after,
                              std::size_t added) {
  constexpr std::size_t for_arenas_and_waits = 16;
  const std::size_t bytes_each = (after.bytes - std::min(after.bytes, before.bytes)) / added;
  ::testing::Test::RecordProperty(std::string(who) + "_bytes_each", std::to_string(bytes_each));
  EXPECT_LE(after.descriptors, before.descriptors + added + for_arenas_and_waits) << who;
  EXPECT_EQ(after.threads, before.threads) << who;
  if (!under_sanitizer()) {
    EXPECT_LE(bytes_each, 64U * 1024) << who;
  }
}

bool falls_asleep(pid_t process, std::chrono::milliseconds for_at_least = 4 * a_moment) {
  return eventually([=] {
    const auto before = std::pair(sleep_count(process), cpu_time(process));
    std::this_thread::sleep_for(for_at_least);
    return before == std::pair(sleep_count(process), cpu_time(process));
  });
}

TEST_P(Scale, TenThousandIdleConnectionsCostADescriptorAndLittleMemoryEach) {
  const std::size_t total = scaled(10'000);
  if (!target().is_software()) {
    GTEST_SKIP() << "what a connection costs on an adapter is up to its driver";
  }
  if (raise_descriptor_limit() < total + 100) {
    GTEST_SKIP() << "the hard limit on descriptors is below " << total + 100;
  }
  auto server = ChildProcess::peer("echo_server", {target().to_string()});
  const Address address = server.read_line();
  EndpointGroup group;
  const Buffer inbox = group.allocate(8 * batch_size);
  std::vector<std::shared_ptr<Endpoint>> clients;
  const auto grow_to = [&](std::size_t count) {
    while (clients.size() < count) {
      add_clients(group, address, inbox, std::min(count - clients.size(), batch_size), clients);
    }
  };
  for (const std::size_t count : {total / 10, total}) {
    grow_to(1);
    const Footprint server_before = Footprint::of(server);
    const Footprint client_before = Footprint::of_this_process();
    const std::size_t added = count - clients.size();
    grow_to(count);
    expect_cheap_connections("server", server_before, Footprint::of(server), added);
    expect_cheap_connections("client", client_before, Footprint::of_this_process(), added);
  }
  if (!under_thread_sanitizer()) {  // It has a thread of its own that never rests.
    EXPECT_TRUE(falls_asleep(server.pid()));
  }
  for (std::size_t index = 0; index < clients.size(); index += 37) {
    ASSERT_EQ(echo(*clients[index], inbox, index), index);
  }
  EXPECT_EQ(server.wait(), 0);
  EXPECT_TRUE(clients.back()->wait_for_disconnect(patience));
}

TEST(EventTimeout, WakesAGroupOnlyWhileAConnectionIsOnItsWayUp) {
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "ThreadSanitizer has a thread of its own that never rests";
  }
  const Target& target = targets().front();
  auto idle = ChildProcess::peer("echo_server", {target.to_string()});
  EndpointGroup group({.transports = target.client});
  const auto connected = group.create_endpoint();
  connected->connect(idle.read_line(), patience, {.connection = {.keepalive = 0s}});
  ASSERT_TRUE(falls_asleep(idle.pid(), 1s));  // Longer than it takes the device to trim a connection.
  const std::size_t sleeps = sleep_count(idle.pid());

  EndpointGroup never_driven({.transports = target.server, .threadless = true});
  const auto listener = never_driven.create_server_endpoint();
  listener->bind(target.address());
  const auto warnings = std::make_shared<Journal>();
  set_log(LogLevel::warning,
          [warnings](LogLevel, std::string_view line) { warnings->add(std::string(line)); });
  const auto stuck = group.create_endpoint();
  stuck->start_connect(listener->local_address(), forever);
  EXPECT_EQ(warnings->await(1),
            Lines{"no connection event came for 2000 ms; connections on their way up: 1"});
  set_log(LogLevel::off);
  EXPECT_EQ(sleep_count(idle.pid()), sleeps);
}

TEST_P(Scale, ManyThreadsConnectEchoAndCloseWithoutMixingAnythingUpOrLeaking) {
  ActiveEndpointGroup<EchoEndpoint> servers({.threads = 2});
  const auto listener = listen(servers);
  listener->accept_all();
  EndpointGroup group;
  const auto churn = [&](std::uint64_t first_word) {
    const Buffer inbox = group.allocate(8);
    for (std::uint64_t word = first_word; word < first_word + scaled(100); ++word) {
      ASSERT_EQ(echo(*dial(group, listener->local_address()), inbox, word), word);
    }
  };
  const auto churn_on_four_threads = [&] {
    const std::array threads{std::jthread(churn, 1000), std::jthread(churn, 2000), std::jthread(churn, 3000),
                             std::jthread(churn, 4000)};
  };
  churn_on_four_threads();
  const std::size_t descriptors = descriptor_count();
  churn_on_four_threads();
  EXPECT_TRUE(eventually([&] { return descriptor_count() <= descriptors + 4; }));
}

}  // namespace
}  // namespace verbena::test
