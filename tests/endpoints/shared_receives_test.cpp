#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class SharedReceives : public EndpointTest {
 protected:
  /// A pool of `count` words of `buffer`, which may be allocated later, of which `posted` are posted at
  /// first.
  static SharedReceiveOptions pool_of(const Buffer& buffer, std::uint32_t count, std::uint32_t posted) {
    return {.limits = {.receives = count}, .set_up = [&buffer, posted](const SharedReceiveQueue& queue) {
              for (std::uint32_t index = 0; index < posted; ++index) {
                queue.post_receive(receive_word(buffer, index)).throw_if_failed();
              }
            }};
  }
};
VERBENA_ON_EVERY_TARGET(SharedReceives);

class PoolEcho final : public ActiveEndpoint {
 public:
  explicit PoolEcho(const Buffer& pool) : pool_(pool) {}

 private:
  void on_completion(const WorkCompletion& completion) override {
    if (completion.is_success() && completion.is_receive()) {
      const std::uint64_t word = word_at(pool_, completion.id());
      post_receive(receive_word(pool_, completion.id())).throw_if_failed();
      send_word(*this, word);
    }
  }

  const Buffer& pool_;
};

TEST_P(SharedReceives, AFewReceivesServeManyClientsOfAnActiveGroup) {
  Buffer pool;
  ActiveEndpointGroup servers([&] { return std::make_shared<PoolEcho>(pool); },
                              {.group = {.shared_receives = pool_of(pool, 4, 4)}, .threads = 2});
  pool = servers.allocate(8 * 4);
  const auto listener = listen(servers);
  listener->accept_all();
  EndpointGroup group;
  const Buffer inbox = group.allocate(8);
  std::vector<std::shared_ptr<Endpoint>> clients;
  while (clients.size() < 12) {
    clients.push_back(dial(group, listener->local_address()));
  }
  for (std::uint64_t word = 0; !clients.empty(); clients.pop_back()) {
    for (const auto& client : clients) {
      ++word;
      ASSERT_EQ(echo(*client, inbox, word), word);
    }
  }
}

TEST_P(SharedReceives, OnePassiveEndpointMayUseTheWholePool) {
  constexpr std::uint32_t count = 300;
  Buffer pool;
  EndpointGroup servers({.shared_receives = pool_of(pool, count, count)});
  pool = servers.allocate(8 * count);
  const auto listener = listen(servers, {.queue_sizes = {.sends = 1}});
  EndpointGroup clients;
  const auto client = dial(clients, listener->local_address());
  const auto server = listener->accept(patience);
  EXPECT_TRUE(server->shared_receive_queue());
  EXPECT_FALSE(client->shared_receive_queue());
  for (std::uint64_t word = 0; word < count; ++word) {
    send_word(*client, word);
    ASSERT_TRUE(client->wait_for_completion(patience));
  }
  for (std::uint64_t word = 0; word < count; ++word) {
    ASSERT_EQ(word_at(pool, next_receive(*server).id()), word);
  }
  ASSERT_OK(server->prepare_post_receive(receive_word(pool, 5)).execute());
  send_word(*client, 0);
  EXPECT_EQ(next_receive(*server).id(), 5U);
}

TEST_P(SharedReceives, LowWaterIsReportedEachTime) {
  Buffer pool;
  Journal refills;
  SharedReceiveOptions options = pool_of(pool, 8, 4);
  options.low_water = 2;
  options.on_low_water = [&](const SharedReceiveQueue& queue) {
    queue.post_receive(std::vector(3, receive_word(pool, 0))).throw_if_failed();
    refills.add("refilled");
  };
  EndpointGroup servers({.shared_receives = options});
  pool = servers.allocate(8 * 8);
  const auto listener = listen(servers);
  EndpointGroup clients;
  const auto client = dial(clients, listener->local_address());
  const auto server = listener->accept(patience);
  for (std::size_t round = 1; round <= 3; ++round) {
    for (int message = 0; message < 3; ++message) {
      EXPECT_EQ(refills.lines().size(), round - 1);
      send_word(*client, 0);
      next_receive(*server);
    }
    EXPECT_EQ(refills.await(round).size(), round);
  }
}

TEST_P(SharedReceives, RefillsDoNotOverflowTheQueueOfAnEndpointThatIsNotPolled) {
  if (!target().is_software()) {
    GTEST_SKIP() << "an adapter's completion queue cannot grow";
  }
  constexpr std::uint32_t count = 100;
  Buffer pool;
  std::uint32_t posted = 8;
  SharedReceiveOptions options = pool_of(pool, 8, posted);
  options.low_water = 4;
  options.on_low_water = [&](const SharedReceiveQueue& queue) {
    while (posted < count && queue.post_receive(receive_word(pool, posted))) {
      ++posted;
    }
  };
  EndpointGroup servers({.shared_receives = options});
  pool = servers.allocate(8 * count);
  const auto listener = listen(servers, {.queue_sizes = {.sends = 1}});
  EndpointGroup clients;
  const auto client = dial(clients, listener->local_address());
  const auto server = listener->accept(patience);
  for (std::uint64_t word = 0; word < count; ++word) {
    send_word(*client, word);
    ASSERT_TRUE(client->wait_for_completion(patience));
  }
  for (std::uint64_t word = 0; word < count; ++word) {
    ASSERT_EQ(word_at(pool, next_receive(*server).id()), word);
  }
}

TEST(Group, RefusesALowWaterMarkAboveThePool) {
  EXPECT_ERROR(
      EndpointGroup({.shared_receives = SharedReceiveOptions{.limits = {.receives = 8}, .low_water = 9}}),
      Errc::invalid_argument, "low_water");
}

TEST_P(SharedReceives, ClosingThePoolIsReportedOnceAndLeavesTheGroupAtRest) {
  Buffer pool;
  Journal errors;
  SharedReceiveOptions options = pool_of(pool, 8, 8);
  options.low_water = 2;
  options.on_low_water = [](const SharedReceiveQueue&) {};
  EndpointGroup group({.threadless = true, .shared_receives = options, .on_error = errors.error_handler()});
  pool = group.allocate(8 * 8);
  const auto ends = connect_ends(group);
  ends.server->shared_receive_queue().close();
  EXPECT_TRUE(eventually([&] { return group.progress() == 0; }, 5s));
  EXPECT_EQ(errors.lines().size(), 1U);
}

}  // namespace
}  // namespace verbena::test
