#include <thread>

#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class Threadless : public EndpointTest {
 protected:
  /// The documented loop. Nothing but the descriptor ends its sleep, so a missed event fails the test.
  static void run_until(EndpointGroupBase& group, const std::function<bool()>& done) {
    for (group.progress(); !done(); group.progress()) {
      if (group.arm()) {
        ASSERT_TRUE(is_readable(group.descriptor(), patience));
      }
    }
  }

  static void settle(EndpointGroupBase& group) {
    EXPECT_TRUE(eventually([&] {
      group.progress();
      return group.arm() && !is_readable(group.descriptor(), a_moment);
    }));
  }

  /// Runs `rounds` echoes against `address` on another thread, and then disconnects.
  static std::jthread start_client(const SocketAddress& address, std::uint64_t rounds) {
    return std::jthread([address, rounds] {
      EndpointGroup group;
      const auto client = dial(group, address);
      const Buffer inbox = group.allocate(8);
      for (std::uint64_t round = 0; round < rounds; ++round) {
        ASSERT_EQ(echo(*client, inbox, round), round);
      }
    });
  }
};
VERBENA_ON_EVERY_TARGET(Threadless);

TEST(Group, WithAThreadRefusesTheEventLoopCalls) {
  EndpointGroup group;
  EXPECT_ERROR(group.progress(), Errc::invalid_state, "threadless");
  EXPECT_ERROR(group.arm(), Errc::invalid_state);
  EXPECT_ERROR(group.descriptor(), Errc::invalid_state);
}

TEST_P(Threadless, BlockingCallsDriveTheGroupOnTheCallersThread) {
  EndpointGroup group({.threadless = true});
  const Buffer inbox = group.allocate(8);
  const auto set_up = [&, caller = std::this_thread::get_id()](Endpoint& endpoint) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(group.progress(), 0U);
    receive_words(inbox, 1)(endpoint);
  };
  const auto [client, server] = connect_ends(group, {.set_up = set_up});
  send_word(*client, 3);
  next_receive(*server);
  EXPECT_EQ(word_at(inbox, 0), 3U);
  for (const WaitMode mode : {WaitMode::spin_then_sleep, WaitMode::spin, WaitMode::sleep}) {
    EXPECT_EQ(server->wait_for_completion(5ms, mode).code(), Errc::timed_out);
  }
  client->close();
  EXPECT_EQ(server->wait_for_completion(patience).code(), Errc::disconnected);
}

TEST_P(Threadless, APassiveServerMissesNoEvent) {
  EndpointGroup group({.threadless = true});
  const Buffer inbox = group.allocate(8);
  const auto listener = listen(group, {.set_up = receive_words(inbox, 1)});
  const std::jthread client = start_client(listener->local_address(), scaled(1000));
  std::shared_ptr<Endpoint> server;
  run_until(group, [&] { return (server = listener->try_accept()) != nullptr; });
  std::uint64_t echoed = 0;
  run_until(group, [&] {
    WorkCompletion completion;
    PollResult polled;
    while ((polled = server->poll({&completion, 1})).count() != 0) {
      if (completion.is_success() && completion.is_receive()) {
        EXPECT_OK(server->post_receive(receive_word(inbox, 0)));
        send_word(*server, echoed++);
      }
    }
    return !polled;
  });
  EXPECT_EQ(echoed, scaled(1000));
}

TEST_P(Threadless, AnActiveServerMissesNoEvent) {
  ActiveEndpointGroup<EchoEndpoint> group({.group = {.threadless = true}, .queue_capacity = 1});
  std::vector<std::shared_ptr<EchoEndpoint>> accepted;
  const auto listener = listen(group);
  listener->accept_all([&](auto endpoint) { accepted.push_back(std::move(endpoint)); });
  const std::array clients{start_client(listener->local_address(), scaled(1000)),
                           start_client(listener->local_address(), scaled(1000))};
  run_until(group, [&] { return std::ranges::count(accepted, true, &Endpoint::is_closed) == 2; });
}

TEST_P(Threadless, TheDescriptorIsQuietUntilSomethingHappens) {
  EndpointGroup group({.threadless = true});
  const Buffer inbox = group.allocate(8);
  const auto [client, server] = connect_ends(group, {.set_up = receive_words(inbox, 1)});
  settle(group);
  EXPECT_EQ(group.progress(), 0U);
  send_word(*client, 1);
  EXPECT_TRUE(is_readable(group.descriptor(), patience));
  next_receive(*server);
  settle(group);
  group.close();
  EXPECT_TRUE(is_readable(group.descriptor()));
}

TEST_P(Threadless, EventsThatABlockingCallTookStillWakeTheLoop) {
  EndpointGroup group({.threadless = true});
  const auto listener = listen(group);
  const Buffer inbox = group.allocate(8);
  const auto [client, server] = connect_ends(group, {.set_up = receive_words(inbox, 1)});
  settle(group);
  send_word(*client, 1);
  ASSERT_TRUE(is_readable(group.descriptor(), patience));
  EXPECT_ERROR(listener->accept(a_moment), Errc::timed_out);
  EXPECT_TRUE(is_readable(group.descriptor()));
  EXPECT_FALSE(group.arm());
}

TEST_P(Threadless, SeveralThreadsMayBlockAtOnce) {
  EndpointGroup group({.threadless = true});
  const Buffer inbox = group.allocate(8);
  const auto ends = connect_ends(group, {.set_up = receive_words(inbox, 1)});
  const std::jthread bystander([&] { EXPECT_TRUE(ends.server->wait_for_disconnect(patience)); });
  const std::jthread server([&] {
    for (std::uint64_t round = 0; round < scaled(1000); ++round) {
      while (!ends.server->wait_for_completion(patience, WaitMode::sleep).throw_if_failed().is_receive()) {
      }
      ASSERT_OK(ends.server->post_receive(receive_word(inbox, 0)));
      send_word(*ends.server, round);
    }
  });
  const Buffer answers = group.allocate(8);
  for (std::uint64_t round = 0; round < scaled(1000); ++round) {
    ASSERT_EQ(echo(*ends.client, answers, round), round);
  }
  ends.client->disconnect();
}

}  // namespace
}  // namespace verbena::test
