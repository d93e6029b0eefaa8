// Devices that go away, ports that go down, and hosts that fall silent.

#include <thread>

#include "hardware/guest/guest_test.hpp"

namespace verbena::test {
namespace {

void administer(const std::vector<std::string>& command) {
  const Outcome outcome = run_command(command);
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
}

/// Gives each test a device of its own, with two addresses.
class DeviceEvents : public GuestTest {
 protected:
  void SetUp() override {
    GuestTest::SetUp();
    if (IsSkipped()) {
      return;
    }
    static int serial = 0;
    const std::string number = std::to_string(++serial);
    wire = "wire" + number;
    device = target().name + "_" + number;
    near = "203.0.113." + std::to_string(2 * serial);
    far = Target::parse("far=hardware@203.0.113." + std::to_string((2 * serial) + 1));
    administer({"ip", "link", "add", wire, "up", "type", "dummy"});
    administer({"ip", "address", "add", near + "/24", "dev", wire});
    administer({"ip", "address", "add", far.host + "/24", "dev", wire});
    administer({"rdma", "link", "add", device, "type", target().name, "netdev", wire});
  }

  void TearDown() override {
    client = {};
    server = {};
    if (!IsSkipped()) {
      administer({"ip", "address", "flush", "dev", wire});
    }
  }

  /// Connects the near address to the far one.
  void connect_across(const ConnectionOptions& client_options, const ConnectionOptions& server_options) {
    const Listener listener(far, server_options);
    const EventChannel events = EventChannel::create();
    const ConnectionId id(events, client_options);
    id.bind({near, 0});
    id.resolve_address(far.address(listener.port()), patience);
    await_event(events, EventType::address_resolved);
    id.resolve_route();
    await_event(events, EventType::route_resolved);
    client = Side(events, id, {.queue = {.sizes = {.sends = 8}}});
    id.connect(patience);
    server = listener.accept();
    client.await(EventType::established);
    ASSERT_EQ(id.device().name(), device);
  }

  std::string wire;
  std::string device;
  std::string near;
  Target far{};
};
VERBENA_ON_BOTH_DRIVERS(DeviceEvents);

/// Keeps the send queue full of reads until one fails, and expects every one to be reported.
void read_until_failure(const Side& side, const SendRequest& request) {
  const Deadline deadline = Clock::now() + patience;
  std::uint64_t posted = 0;
  std::uint64_t reported = 0;
  for (bool failed = false; !failed || reported < posted; ++reported) {
    ASSERT_LT(Clock::now(), deadline) << "the reads go on";
    while (!failed && side.queue.post_send(request.with_id(posted).signaled())) {
      ++posted;
    }
    const WorkCompletion completion = next_completion(side.sends, WaitMode::sleep);
    ASSERT_EQ(completion.id(), reported);
    failed = failed || !completion.is_success();
  }
}

TEST_P(DeviceEvents, RemovalUnderLoadReportsEveryRequestAndReleasesTheDevice) {
  connect_across({}, {});
  server.post(receive().with_id(9));
  const SendRequest request = read(client.memory(64 * kib), server.memory(64 * kib).remote());
  client.run(request);
  std::jthread load([&] { read_until_failure(client, request); });

  auto removal = ChildProcess::command({"rdma", "link", "delete", device});
  load.join();
  // The kernel may end the connection before it says why. Whichever end hears of the removal is told so.
  int told = 0;
  for (const Side* side : {&client, &server}) {
    for (auto event = next_event(side->events); event.type != EventType::disconnected;
         event = next_event(side->events)) {
      if (event.type == EventType::device_removed) {
        EXPECT_ERROR(throw Error(event.error.value()), Errc::device_failure, device);
        ++told;
      }
    }
  }
  EXPECT_GT(told, 0);
  EXPECT_EQ(server.next_receive(), flushed(9));
  client.post(request.with_id(10));
  EXPECT_EQ(client.next_send(), flushed(10));

  // The kernel waits until the last handle has gone.
  client = {};
  server = {};
  EXPECT_EQ(removal.wait(), 0);
  EXPECT_ERROR(Device::open(device), Errc::unsupported, "no such device");
  connect();
  hand_over(client, server);
}

TEST_P(DeviceEvents, APortsChangesReachItsConnectionsAndNoOthers) {
  const Pair bystanders = connect_pair(target());
  connect_across({}, {});
  administer({"ip", "link", "set", wire, "down"});
  EXPECT_ERROR(throw client.await(EventType::port_down).error.value(), Errc::device_failure, device);
  server.await(EventType::port_down);
  administer({"ip", "link", "set", wire, "up"});
  auto event = next_event(client.events);
  while (event.type == EventType::port_down) {  // rxe reports it more than once.
    event = next_event(client.events);
  }
  EXPECT_EQ(event.type, EventType::port_up);
  EXPECT_FALSE(bystanders.client.events.get_event(a_moment));
}

TEST_P(DeviceEvents, AnIdleConnectionNoticesAHostThatHasVanished) {
  connect_across({.acknowledgement_timeout = 20ms, .keepalive = 100ms}, {.keepalive = 0ms});
  client.post(receive().with_id(1));
  administer({"ip", "address", "delete", far.host + "/24", "dev", wire});
  EXPECT_ERROR(throw client.await_end().error.value(), Errc::connection_reset, "does not answer");
  EXPECT_EQ(client.next_receive(), flushed(1));
  EXPECT_TRUE(stays_empty(client.sends));
}

TEST_P(DeviceEvents, ACloseSaysWhetherWhatCompletedHasArrived) {
  for (const bool vanishes : {false, true}) {
    connect_across({.keepalive = 0ms}, {.keepalive = 0ms});
    const MemoryRegion place = server.memory(kib);
    client.run(write(client.pattern(kib, 1), place.remote()));
    if (vanishes) {
      administer({"ip", "address", "delete", far.host + "/24", "dev", wire});
    }
    // Only iWARP completes a write that has not arrived.
    if (vanishes && on_iwarp()) {
      client.run(write(client.pattern(kib, 1), place.remote()));
      EXPECT_EQ(client.id.close().code(), Errc::unconfirmed);
    } else {
      EXPECT_OK(client.id.close());
      EXPECT_TRUE(has_pattern(place.bytes(), 1));
    }
  }
}

TEST_P(DeviceEvents, ProbesStayOutOfSight) {
  connect_across({.keepalive = 5ms}, {.keepalive = 5ms});
  server.post(receive().with_id(1));
  // Many more probes than the queue has slots.
  const Deadline end = Clock::now() + 1500ms;
  while (Clock::now() < end) {
    ASSERT_TRUE(stays_empty(client.sends));
  }
  EXPECT_FALSE(client.events.get_event(0s));
  EXPECT_TRUE(stays_empty(server.receives));
  EXPECT_EQ(client.queue.counters().sends_posted, 0);
  EXPECT_EQ(client.queue.free_send_slots(), 8);

  std::vector requests(7, write({}, {}));
  requests.push_back(send({}).with_id(2).signaled());
  client.post(requests);
  EXPECT_EQ(client.next_send(), succeeded(2));
  EXPECT_EQ(server.next_receive(), succeeded(1));
}

TEST_P(DeviceEvents, AConnectToASilentHostEndsOnTime) {
  // Nobody has this address on the test's own interface, which drops what it is given.
  const EventChannel events = EventChannel::create();
  const ConnectionId id(events, {.transports = Transport::hardware});
  id.resolve_address("203.0.113.254:7471", patience);
  await_event(events, EventType::address_resolved);
  id.resolve_route();
  await_event(events, EventType::route_resolved);
  client = Side(events, id, {});
  client.post(receive().with_id(1));
  id.connect(100ms);
  EXPECT_ERROR(throw client.await(EventType::unreachable).error.value(), Errc::timed_out);
  EXPECT_EQ(client.next_receive(), flushed(1));
}

}  // namespace
}  // namespace verbena::test
