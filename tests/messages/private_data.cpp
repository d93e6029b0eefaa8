#include <string>

#include "channel_test.hpp"
#include "messages/wire.hpp"

namespace verbena::test {
namespace {

class ChannelPrivateData : public ChannelTest {
 protected:
  static constexpr std::size_t connect_room = max_connect_private_data - message_greeting_size;
  static constexpr std::size_t accept_room = max_accept_private_data - message_greeting_size;

  template <typename E>
  static auto listen_with(EndpointGroup<E>& group, ListenOptions options) {
    auto listener = group.create_server_endpoint();
    options.connection.transports = target().server;
    listener->bind(target().address(), std::move(options));
    return listener;
  }
  [[nodiscard]] ConnectOptions saying(PrivateData data) const {
    ConnectOptions options = connect_options();
    options.parameters.private_data = std::move(data);
    return options;
  }
};
VERBENA_ON_EVERY_TARGET(ChannelPrivateData);

TEST_P(ChannelPrivateData, TravelsBothWaysWithItsExactLength) {
  for (const bool is_longest : {false, true}) {
    const auto hello = make_pattern(is_longest ? connect_room : 0, 1);
    const auto welcome = make_pattern(is_longest ? accept_room : 3, 2);
    const auto listener = listen_with(servers, {.parameters = {.private_data = welcome}});
    const auto client = clients.create_endpoint();
    client->connect(listener->local_address(), patience, saying(hello));
    const auto server = listener->accept(patience);
    EXPECT_EQ(server->peer_private_data().bytes(), hello);
    EXPECT_EQ(client->peer_private_data().bytes(), welcome);
    ASSERT_OK(client->send("still a channel", patience));
    EXPECT_EQ(next_message(*server).text(), "still a channel");
  }
}

TEST_P(ChannelPrivateData, IsScreenedRejectedAndAnsweredForEachClient) {
  const auto screen = [](ConnectRequest& request) {
    if (request.private_data.text() == "v1") {
      request.reject("speak v2");
    }
  };
  const auto answer = [](Endpoint& server) {
    server.set_private_data(server.peer_private_data().text() + " ok");
  };
  const auto listener = listen_with(servers, {.screen = screen, .set_up = answer});
  const auto old = clients.create_endpoint();
  EXPECT_ERROR(old->connect(listener->local_address(), patience, saying("v1")), Errc::rejected);
  EXPECT_EQ(old->peer_private_data().text(), "speak v2");
  const auto client = clients.create_endpoint();
  client->connect(listener->local_address(), patience, saying("v2"));
  EXPECT_EQ(client->peer_private_data().text(), "v2 ok");
}

TEST_P(ChannelPrivateData, ThatIsTooLongIsRefusedWithTheLimit) {
  EXPECT_ERROR(listen_with(servers, {.parameters = {.private_data = make_pattern(accept_room + 1, 0)}}),
               Errc::invalid_argument, "the limit is 170 on a message channel");
  const auto listener = listen(servers);
  const auto client = clients.create_endpoint();
  EXPECT_ERROR(
      client->connect(listener->local_address(), patience, saying(make_pattern(connect_room + 1, 0))),
      Errc::invalid_argument, "the limit is 30 on a message channel");
  ConnectOptions late = connect_options();
  late.set_up = [](Endpoint& endpoint) { endpoint.set_private_data(make_pattern(connect_room + 1, 0)); };
  EXPECT_ERROR(client->connect(listener->local_address(), patience, late), Errc::invalid_argument, "30");
}

// Release 0.2.0 sends the bare greeting, and reads a peer's in this way.
TEST_P(ChannelPrivateData, GoesWithAPeerThatKnowsOnlyTheGreeting) {
  EndpointGroup plain;
  const auto listener = listen_with(servers, {.parameters = {.private_data = "welcome"}});
  const auto old = plain.create_endpoint();
  old->connect(listener->local_address(), patience, saying(messages::Greeting().encode()));
  EXPECT_TRUE(listener->accept(patience)->peer_private_data().empty());
  EXPECT_TRUE(messages::Greeting::decode(old->peer_private_data().bytes()));
}

TEST_P(ChannelPrivateData, NeverReachesBeyondWhatArrived) {
  EndpointGroup plain;
  const auto greeting = messages::Greeting().encode();
  std::vector<std::byte> lie(greeting.begin(), greeting.end());
  lie.insert(lie.end(), {std::byte{255}, std::byte{'x'}});
  const auto listener = listen(servers);
  const auto liar = plain.create_endpoint();
  liar->connect(listener->local_address(), patience, saying(lie));
  const PrivateData data = listener->accept(patience)->peer_private_data();
  EXPECT_EQ(data.text(), "x");
  EXPECT_LE(data.size(), connect_room);
}

}  // namespace
}  // namespace verbena::test
