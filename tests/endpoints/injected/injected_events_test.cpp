#include "endpoints/endpoint_core.hpp"
#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class InjectedEvent : public EndpointTest {
 protected:
  /// The group is threadless, so the test's thread may stand in for its loop.
  static void inject(const Endpoint& endpoint, EventType type, std::optional<Error> error = {}) {
    detail::EndpointCore::of(endpoint).handle({.type = type, .error = std::move(error)});
  }

  EndpointGroup<NotingEndpoint> group{{.threadless = true}};
};
VERBENA_ON_EVERY_TARGET(InjectedEvent);

TEST_P(InjectedEvent, EveryFailureOfAConnectWakesTheCallerAndAFreshAttemptSucceeds) {
  const auto listener = listen(group);
  for (const EventType type :
       {EventType::address_error, EventType::route_error, EventType::unreachable, EventType::connect_error,
        EventType::disconnected, EventType::device_removed}) {
    const auto endpoint = group.create_endpoint();
    endpoint->start_connect(listener->local_address(), patience, on_target());
    inject(*endpoint, type, Error(Errc::unreachable, to_string(type)));
    EXPECT_ERROR(endpoint->finish_connect(patience), Errc::unreachable, to_string(type));
    EXPECT_EQ(endpoint->close(), Errc::none);
    EXPECT_TRUE(dial(group, listener->local_address())->is_connected());
    EXPECT_EQ(endpoint->journal.lines(), Lines{"connect_failed"});
  }
}

TEST_P(InjectedEvent, APortThatGoesDownAndUpIsReportedAndEndsNothing) {
  const auto [client, server] = connect_ends(group);
  inject(*client, EventType::port_down, Error(Errc::device_failure, "use port 1"));
  inject(*client, EventType::port_up);
  inject(*client, EventType::address_changed);
  EXPECT_FALSE(client->wait_for_disconnect(a_moment));
  EXPECT_FALSE(client->error());
  EXPECT_EQ(client->journal.lines(),
            (Lines{"set_up", "connected", "port_down", "port_up", "address_changed"}));
}

TEST_P(InjectedEvent, AQueuePairErrorDisconnectsBothEnds) {
  const auto [client, server] = connect_ends(group);
  inject(*client, EventType::queue_pair_error, Error(Errc::queue_overflow, "complete a request"));
  EXPECT_TRUE(server->wait_for_disconnect(patience));
  EXPECT_EQ(client->wait_for_completion(patience).code(), Errc::queue_overflow);
  group.close();
  EXPECT_EQ(client->journal.lines(), (Lines{"set_up", "connected", "queue_pair_error", "disconnected"}));
}

TEST_P(InjectedEvent, ARemovedDeviceIsTheCauseOfTheDisconnectThatFollows) {
  const auto [client, server] = connect_ends(group);
  inject(*client, EventType::device_removed, Error(Errc::device_failure, "use mlx5_0", "it was removed"));
  server->disconnect();
  EXPECT_ERROR(client->wait_for_completion(patience).throw_if_failed(), Errc::device_failure, "mlx5_0");
  group.close();
  EXPECT_EQ(client->journal.lines(), (Lines{"set_up", "connected", "device_removed", "disconnected"}));
}

}  // namespace
}  // namespace verbena::test
