// A client's own address is what TCP would give it, on shm too.

#include <fstream>
#include <set>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

ConnectionId listen_on(const EventChannel& events, const Address& address, TransportSet transports) {
  ConnectionId listener(events, {.transports = transports});
  listener.bind(address);
  listener.listen();
  return listener;
}

// Clients that have got as far as a route, which is when they have their address.
struct Clients {
  ConnectionEvent resolve(TransportSet transports, const Address& destination,
                          const std::optional<Address>& source = {}) {
    const ConnectionId& id = held.emplace_back(events, ConnectionOptions{.transports = transports});
    if (source) {
      id.bind(*source);
    }
    id.resolve_address(destination, patience);
    return next_event(events);
  }

  EventChannel events = EventChannel::create();
  std::vector<ConnectionId> held;
};

class ClientAddresses : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    REQUIRE_SOFTWARE_DEVICE();
  }

  static void expect_to_pass_in(const NetworkNamespace& network, const std::string& peer) {
    EXPECT_EQ(ChildProcess::peer(peer, {target().to_string()}, {.network = &network}).wait(), 0);
  }
};
VERBENA_ON_EVERY_TARGET(ClientAddresses);

TEST_P(ClientAddresses, TheServerSeesTheAddressThatTheClientHas) {
  const Pair pair = connect_pair(target());
  EXPECT_EQ(pair.server.id.remote_address(), pair.client.id.local_address());
  EXPECT_EQ(pair.server.id.local_address(), pair.client.id.remote_address());
}

TEST_P(ClientAddresses, ASourceServesOneConnectionToEachListener) {
  const EventChannel events = EventChannel::create();
  const ConnectionId first = listen_on(events, target().address(), target().server);
  const ConnectionId second = listen_on(events, target().address(), target().server);
  Clients clients;
  const auto source =
      clients.resolve(target().client, *first.local_address(), target().address()).id.local_address().value();

  EXPECT_EQ(clients.resolve(target().client, *second.local_address(), source).id.local_address(), source);
  const ConnectionEvent twin = clients.resolve(target().client, *first.local_address(), source);
  ASSERT_EQ(twin.type, EventType::address_error);
  EXPECT_EQ(twin.error.value().code(), Errc::address_in_use);
  const ConnectionId exclusive(events, {.transports = target().client, .reuse_address = false});
  EXPECT_ERROR(exclusive.bind(source), Errc::address_in_use);
}

// With so few ports, chance alone would give two clients the same.
VERBENA_PEER(fill_a_small_port_range) {
  const Target target = Target::parse(arguments.at(0));
  ASSERT_TRUE(std::ofstream("/proc/sys/net/ipv4/ip_local_port_range") << "40000 40039" << std::flush);
  const EventChannel events = EventChannel::create();
  const Address address("127.0.0.1:7471");
  const ConnectionId listener = listen_on(events, address, TransportSet(target.server) | Transport::tcp);
  Clients clients;
  std::set<std::uint16_t> ports;
  const auto add = [&](Transport transport, const std::optional<Address>& source) {
    const ConnectionEvent event = clients.resolve(transport, address, source);
    ASSERT_EQ(event.type, EventType::address_resolved) << event.error.value().what();
    EXPECT_TRUE(ports.insert(event.id.local_address().value().port()).second);
  };
  for (int round = 0; round < 7; ++round) {
    add(target.client, std::nullopt);
    add(Transport::tcp, std::nullopt);
    add(target.client, Address("127.0.0.1:0"));
  }
  while (ports.size() < 40 && !::testing::Test::HasFailure()) {
    add(target.client, std::nullopt);
  }
  EXPECT_EQ(*ports.begin(), 40000);
  EXPECT_EQ(*ports.rbegin(), 40039);
  EXPECT_EQ(clients.resolve(target.client, address).error.value().code(), Errc::limit_reached);
}

TEST_P(ClientAddresses, NoTwoClientsOfAListenerShareOneWhateverTheirTransport) {
  if (const auto reason = NetworkNamespace::why_unavailable()) {
    GTEST_SKIP() << *reason;
  }
  if (!std::ofstream("/proc/sys/net/ipv4/ip_local_port_range", std::ios::app)) {
    GTEST_SKIP() << "this process may not set the range of ports";
  }
  expect_to_pass_in(NetworkNamespace(), "fill_a_small_port_range");
}

VERBENA_PEER(reach_every_local_address) {
  const Target target = Target::parse(arguments.at(0));
  const EventChannel events = EventChannel::create();
  const ConnectionId listener = listen_on(events, ":7471", target.server);
  for (const char* host : {"127.0.0.2", "192.0.2.1", "192.0.2.2", "::ffff:192.0.2.2", "198.51.100.7"}) {
    const Side client = Side::resolve(target, {host, 7471});
    client.id.connect(patience);
    const ConnectionId request = await_event(events, EventType::connect_request).id;
    EXPECT_EQ(request.local_address(), Address(host, 7471).resolve(patience).front());
    EXPECT_EQ(request.remote_address(), client.id.local_address());
  }
  EXPECT_EQ(Clients().resolve(Transport::shm, "192.0.2.3:7471").error.value().code(), Errc::unreachable);
}

TEST_P(ClientAddresses, EveryAddressOfThisHostIsLocalAndNoOther) {
  if (const auto reason = NetworkNamespace::why_unavailable()) {
    GTEST_SKIP() << *reason;
  }
  const NetworkNamespace network;
  const NetworkNamespace other;
  network.link("192.0.2.1/24", other, "192.0.2.3/24");
  network.run({"ip", "address", "add", "192.0.2.2/24", "dev", "wire"});
  network.run({"ip", "route", "add", "local", "198.51.100.0/24", "dev", "lo", "src", "192.0.2.1"});
  expect_to_pass_in(network, "reach_every_local_address");
}

}  // namespace
}  // namespace verbena::test
