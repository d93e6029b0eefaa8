#include <vector>

#include "channel_test.hpp"

namespace verbena::test {
namespace {

class EchoOnce : public ActiveMessageChannel {
  void on_message(Message message) override { try_send(message.bytes()).throw_if_failed(); }
};

class IdleMessageChannels : public ChannelTest {
 protected:
  void SetUp() override {
    ChannelTest::SetUp();
    if (under_sanitizer() || in_guest()) {
      GTEST_SKIP() << "a sanitizer keeps memory of its own, and the guest is slow";
    }
  }

  /// `serve` does the server's part of one echo. Nothing is called after the last.
  template <typename Server, typename Serve>
  void expect_memory_back(EndpointGroup<Server>& group, Serve serve) {
    constexpr std::size_t pairs = 10;
    const auto listener = listen(group);
    std::vector<std::pair<std::shared_ptr<MessageChannel>, std::shared_ptr<Server>>> ends;
    while (ends.size() < pairs) {
      const auto client = clients.create_endpoint();
      client->start_connect(listener->local_address(), patience, connect_options());
      ends.emplace_back(client, listener->accept(patience));
      ASSERT_TRUE(client->finish_connect(patience));
    }
    const auto echo_on_each = [&](std::size_t size) {
      const auto bytes = make_pattern(size, 0);
      for (const auto& [client, server] : ends) {
        ASSERT_OK(client->send(bytes, patience));
        serve(*server);
        ASSERT_TRUE(same_bytes(next_message(*client).bytes(), bytes));
      }
    };
    const std::size_t allowed = held_bytes() + 2 * pairs * (128U << 10U);
    for (const std::size_t size : {2U << 20U, 200'000U, 200'000U, 200'000U}) {
      echo_on_each(size);
    }
    EXPECT_TRUE(eventually([&] { return held_bytes() <= allowed; }, 10s))
        << held_bytes() - allowed << " bytes too many";
    echo_on_each(200'000);
    echo_on_each(200'000);
  }
};
VERBENA_ON_EVERY_TARGET(IdleMessageChannels);

TEST_P(IdleMessageChannels, PassiveOnesGiveLargeBuffersBack) {
  expect_memory_back(servers, [](MessageChannel& server) {
    ASSERT_OK(server.send(next_message(server).bytes(), patience));
  });
}

TEST_P(IdleMessageChannels, ActiveOnesGiveLargeBuffersBack) {
  ActiveEndpointGroup<EchoOnce> group;
  expect_memory_back(group, [](EchoOnce& /*server*/) {});
}

}  // namespace
}  // namespace verbena::test
