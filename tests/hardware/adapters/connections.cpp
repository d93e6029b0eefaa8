// What drivers report of devices and connections.

#include "hardware/adapters/adapter_test.hpp"
#include "verbena/endpoints/endpoint_group.hpp"

namespace verbena::test {
namespace {

class Connections : public AdapterTest {};
VERBENA_ON_EVERY_TARGET(Connections);

TEST_P(Connections, AServerKnowsThatItMayRead) {
  REQUIRE_HABIT(one_request_depth);
  connect();
  hand_over(client, server);
  hand_over(server, client);
  EXPECT_OK(server.id.close());  // On iWARP this confirms with a read, as the keepalive does.
}

TEST_P(Connections, AListenerFollowsAFailover) {
  EndpointGroup<> group;
  const auto listener = group.create_server_endpoint();
  listener->bind(target().address(), {.connection = {.transports = Transport::hardware}});
  adapter::fail_over(1);
  std::shared_ptr<Endpoint> caller;
  ASSERT_TRUE(eventually([&] {
    caller = group.create_endpoint();
    try {
      caller->connect(listener->local_address(), patience,
                      {.connection = {.transports = Transport::hardware}});
    } catch (const Error&) {
      return false;
    }
    return true;
  }));
  EXPECT_EQ(listener->accept(patience)->remote_address(), caller->local_address());
}

class SwappedRefusal : public AdapterTest {};
VERBENA_ON_EVERY_TARGET(SwappedRefusal);

TEST_P(SwappedRefusal, AClosedPortIsRefused) {
  REQUIRE_HABIT(swapped_refusal);
  client = Side::resolve(target(), target().address(Listener(target()).port()));
  client.id.connect(patience, {.private_data = "hello"});
  const ConnectionEvent event = client.await(EventType::rejected);
  EXPECT_EQ(event.error.value().code(), Errc::refused);
  EXPECT_TRUE(event.private_data.empty());
}

TEST_P(SwappedRefusal, ARejectionWithoutDataIsRejected) {
  REQUIRE_HABIT(swapped_refusal);
  const Listener listener(target());
  client = Side::resolve(target(), target().address(listener.port()));
  client.id.connect(patience);
  await_event(listener.events, EventType::connect_request).id.reject();
  EXPECT_EQ(client.await(EventType::rejected).error.value().code(), Errc::rejected);
}

TEST(NoConnections, SuchADeviceIsLeftOut) {
  REQUIRE_HABIT(no_connections);
  const std::vector<Device> devices = Device::list();
  ASSERT_EQ(devices.size(), 1U);
  EXPECT_EQ(devices.front().kind(), DeviceKind::software);
}

}  // namespace
}  // namespace verbena::test
