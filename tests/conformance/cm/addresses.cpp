// Binding, resolving and the choice of transport.

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class Addresses : public VerbsTest {
 protected:
  ConnectionId bound(const Address& address, ConnectionOptions options = {}) {
    if (options.transports.empty()) {
      options.transports = target().server;
    }
    ConnectionId id(server_events, options);
    id.bind(address);
    return id;
  }

  std::uint16_t listen(const Address& address, const ConnectionOptions& options = {}) {
    listener = bound(address, options);
    listener.listen();
    return listener.local_address().value().port();
  }

  void finish_connecting() {
    client.id.connect(patience);
    server = Side(server_events, await_event(server_events, EventType::connect_request).id, {});
    server.id.accept();
    server.await(EventType::established);
    client.await(EventType::established);
    hand_over(client, server);
  }

  void connect_to(const Address& address, const ConnectionOptions& options = {}) {
    server = {};
    client = Side::resolve(target(), address, {.connection = options});
    finish_connecting();
  }

  static bool has_ipv6_loopback() {
    try {
      ConnectionId(EventChannel::create(), {.transports = target().server}).bind("[::1]:0");
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  EventChannel server_events = EventChannel::create();
  ConnectionId listener;
};
VERBENA_ON_EVERY_TARGET(Addresses);

TEST_P(Addresses, PortZeroPicksAFreePort) {
  const ConnectionId first = bound(target().address());
  const ConnectionId second = bound(target().address());
  EXPECT_NE(first.local_address().value().port(), 0);
  EXPECT_NE(first.local_address(), second.local_address());
  EXPECT_EQ(first.local_address().value().host(), target().host);
  EXPECT_EQ(first.listening_transports(), TransportSet(target().server));
}

TEST_P(Addresses, ATakenPortIsAnErrorThatNamesIt) {
  const std::uint16_t port = listen(target().address());
  EXPECT_ERROR(bound(target().address(port)).listen(), Errc::address_in_use, std::to_string(port));
  connect_to(target().address(port));
}

TEST_P(Addresses, APortCanBeTakenAgainAtOnce) {
  const Address address = target().address(listen(target().address()));
  connect_to(address);
  server.id.close();
  client.await(EventType::disconnected);
  client.id.close();
  listener.close();
  listen(address);
  connect_to(address);
}

TEST_P(Addresses, AWildcardListenerServesTheHost) {
  for (const char* wildcard : {":0", "0.0.0.0:0"}) {
    const std::uint16_t port = listen(wildcard);
    connect_to(target().address(port));
    EXPECT_EQ(server.id.local_address().value().host(), target().host) << wildcard;
  }
}

TEST_P(Addresses, AClientCanChooseItsSourceAddress) {
  const std::uint16_t port = listen(target().address());
  const EventChannel events = EventChannel::create();
  const ConnectionId id(events, {.transports = target().client});
  id.bind(target().address());
  const auto source = id.local_address();
  id.resolve_address(target().address(port), patience);
  await_event(events, EventType::address_resolved).id.resolve_route();
  client = Side(events, await_event(events, EventType::route_resolved).id, {});
  finish_connecting();
  EXPECT_EQ(server.id.remote_address(), source);
}

TEST_P(Addresses, LoopbackIsReachedHoweverItIsTyped) {
  REQUIRE_SOFTWARE_DEVICE();
  // "localhost" and no host at all may stand for ::1 first, where nothing listens.
  const std::string port = std::to_string(listen("127.0.0.1:0"));
  for (const std::string host : {"localhost:", ":", " 127.0.0.1:", "0.0.0.0:", "[::ffff:127.0.0.1]:"}) {
    connect_to(host + port);
    EXPECT_EQ(client.id.remote_address(), listener.local_address()) << host;
  }
}

TEST_P(Addresses, Ipv6WorksAndCanBeExclusive) {
  if (!has_ipv6_loopback()) {
    GTEST_SKIP() << "this transport has no IPv6 loopback here";
  }
  connect_to({"::1", listen("[::1]:0")});
  EXPECT_EQ(server.id.remote_address().value().family(), AddressFamily::ipv6);

  const std::uint16_t port = listen("[::]:0", {.ipv6_only = true});
  connect_to({"::1", port});
  client = Side::resolve(target(), {"127.0.0.1", port});
  client.id.connect(patience);
  EXPECT_EQ(client.await(EventType::rejected).error.value().code(), Errc::refused);
}

TEST_P(Addresses, AClientThatAllowsEverythingGetsWhatTheListenerOffers) {
  REQUIRE_SOFTWARE_DEVICE();
  connect_to({"127.0.0.1", listen("127.0.0.1:0")}, {.transports = TransportSet::all()});
  EXPECT_EQ(client.id.transport(), target().server);
}

TEST_P(Addresses, AListenerThatAllowsEverythingServesTheClientsChoice) {
  if (target().client != target().server) {
    GTEST_SKIP() << "the listener's transport is not the client's";
  }
  connect_to(target().address(listen(target().address(), {.transports = TransportSet::all()})));
  EXPECT_EQ(server.id.transport(), target().client);
}

// These run where no packet can leave, not even a query to the name service.
class ClosedNetwork : public Addresses {
 protected:
  void SetUp() override {
    Addresses::SetUp();
    REQUIRE_SOFTWARE_DEVICE();
    if (const auto reason = NetworkNamespace::why_unavailable()) {
      GTEST_SKIP() << *reason;
    }
  }

  static int run_inside(const std::string& peer) {
    const NetworkNamespace network;
    return ChildProcess::peer(peer, {target().to_string()}, {.network = &network}).wait();
  }
};
VERBENA_ON_EVERY_TARGET(ClosedNetwork);

// Returns the event that ends resolving, after showing that a fresh attempt succeeds.
ConnectionEvent fail_to_resolve(const Target& target, const Address& address) {
  const EventChannel events = EventChannel::create();
  const ConnectionId id(events, {.transports = target.client});
  id.resolve_address(address, patience);
  ConnectionEvent event = next_event(events);
  EXPECT_EQ(id.close(), Errc::none);
  const Pair fresh = connect_pair(target);
  hand_over(fresh.client, fresh.server);
  return event;
}

VERBENA_PEER(resolve_unknown_name) {
  const ConnectionEvent event = fail_to_resolve(Target::parse(arguments.at(0)), "nowhere.invalid:7471");
  EXPECT_EQ(event.type, EventType::address_error);
  EXPECT_ERROR(throw Error(event.error.value()), Errc::name_not_found, "nowhere.invalid");
}

TEST_P(ClosedNetwork, AnUnknownNameIsAnAddressError) { EXPECT_EQ(run_inside("resolve_unknown_name"), 0); }

VERBENA_PEER(resolve_without_route) {
  const ConnectionEvent event = fail_to_resolve(Target::parse(arguments.at(0)), "203.0.113.9:7471");
  EXPECT_TRUE(event.type == EventType::route_error || event.type == EventType::address_error);
  EXPECT_NE(std::string_view(event.error.value().what()).find("203.0.113.9"), std::string_view::npos);
}

TEST_P(ClosedNetwork, AnAddressWithNoRouteFailsWhileResolving) {
  EXPECT_EQ(run_inside("resolve_without_route"), 0);
}

VERBENA_PEER(bind_foreign_address) {
  const ConnectionId id(EventChannel::create(), {.transports = Target::parse(arguments.at(0)).server});
  EXPECT_ERROR(id.bind("203.0.113.9:7471"), Errc::address_unavailable, "203.0.113.9");
}

TEST_P(ClosedNetwork, AnotherHostsAddressCannotBeBound) { EXPECT_EQ(run_inside("bind_foreign_address"), 0); }

TEST(TransportChoice, TwoEndsOnOneHostPreferSharedMemory) {
  const SideOptions any{.connection = {.transports = TransportSet::all()}};
  const Pair pair = connect_pair(Target::parse("any=tcp@127.0.0.1"), any, any);
  EXPECT_EQ(pair.client.id.transport(), Transport::shm);
  EXPECT_EQ(pair.server.id.transport(), Transport::shm);
}

TEST(TransportChoice, NothingFallsBackToATransportThatIsNotAllowed) {
  for (const char* ends : {"a=shm/tcp@127.0.0.1", "b=tcp/shm@127.0.0.1"}) {
    const Target mismatch = Target::parse(ends);
    const Listener listener(mismatch);
    EXPECT_THROW(Side::dial(mismatch, listener.port()), std::runtime_error) << ends;
    EXPECT_FALSE(listener.events.get_event(0s)) << ends;
  }
}

}  // namespace
}  // namespace verbena::test
