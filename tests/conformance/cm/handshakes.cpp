// Connect, accept and reject.

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

// InfiniBand and RoCE pad private data with zeros.
::testing::AssertionResult carries(const PrivateData& data, std::size_t size, std::uint64_t seed) {
  if (data.size() < size || !is_zero(data.bytes().subspan(size))) {
    return ::testing::AssertionFailure() << data.size() << " bytes arrived in place of " << size;
  }
  return has_pattern(data.bytes().first(size), seed);
}

class Handshakes : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    if (!IsSkipped()) {
      listener.emplace(target());
    }
  }

  Side start_client(const ConnectionParameters& parameters = {}, Timeout timeout = patience) {
    Side side = Side::resolve(target(), target().address(listener->port()));
    side.id.connect(timeout, parameters);
    return side;
  }

  ConnectionEvent next_request() { return await_event(listener->events, EventType::connect_request); }

  // Whatever went wrong before, a fresh attempt succeeds.
  void expect_listener_works() {
    client = start_client();
    server = listener->accept();
    client.await(EventType::established);
    hand_over(client, server);
  }

  std::optional<Listener> listener;
};
VERBENA_ON_EVERY_TARGET(Handshakes);

TEST_P(Handshakes, BothEndsLearnWhoAndWhatTheyAreConnectedBy) {
  client = start_client();
  const ConnectionEvent request = next_request();
  EXPECT_EQ(request.listener, listener->id);
  EXPECT_NE(request.id, listener->id);
  EXPECT_FALSE(request.error);
  EXPECT_EQ(request.id.transport(), target().server);
  server = Side(listener->events, request.id, {});
  server.id.accept();

  for (const Side* side : {&client, &server}) {
    const ConnectionEvent event = side->await(EventType::established);
    EXPECT_EQ(event.id, side->id);
    EXPECT_FALSE(event.error);
    EXPECT_FALSE(side->id.transport_reason().empty());
  }
  EXPECT_EQ(client.id.transport(), target().client);
  EXPECT_EQ(client.id.remote_address(), listener->id.local_address());
  EXPECT_EQ(server.id.local_address(), listener->id.local_address());
  EXPECT_EQ(server.id.remote_address(), client.id.local_address());
  EXPECT_EQ(client.id.native_handle() != nullptr, target().client == Transport::hardware);
}

TEST_P(Handshakes, PrivateDataTravelsWithConnectAndAccept) {
  for (const auto& [there, back] : {std::pair<std::size_t, std::size_t>(0, 0),
                                    {1, 3},
                                    {max_connect_private_data, max_accept_private_data}}) {
    client = start_client({.private_data = make_pattern(there, 1)});
    const ConnectionEvent request = next_request();
    EXPECT_TRUE(carries(request.private_data, there, 1));
    server = Side(listener->events, request.id, {});
    server.id.accept({.private_data = make_pattern(back, 2)});
    EXPECT_TRUE(carries(client.await(EventType::established).private_data, back, 2));
    server.await(EventType::established);
    server.id.close();
  }
}

TEST_P(Handshakes, ARejectionCarriesPrivateData) {
  for (const std::size_t size : {std::size_t{5}, max_reject_private_data}) {
    client = start_client();
    next_request().id.reject(make_pattern(size, 1));
    const ConnectionEvent event = client.await(EventType::rejected);
    EXPECT_EQ(event.error.value().code(), Errc::rejected);
    EXPECT_TRUE(carries(event.private_data, size, 1));
  }
  expect_listener_works();
}

TEST_P(Handshakes, TooMuchPrivateDataNamesTheLimitAndSpoilsNothing) {
  client = Side::resolve(target(), target().address(listener->port()));
  EXPECT_ERROR(client.id.connect(patience, {.private_data = make_pattern(57, 1)}), Errc::invalid_argument,
               "56");
  EXPECT_ERROR(client.id.connect(patience, {.retry_count = 8}), Errc::invalid_argument);
  client.id.connect(patience);
  server = listener->next_request();
  EXPECT_ERROR(server.id.accept({.private_data = make_pattern(197, 1)}), Errc::invalid_argument, "196");
  EXPECT_ERROR(server.id.reject(make_pattern(149, 1)), Errc::invalid_argument, "148");
  server.id.accept();
  client.await(EventType::established);
  server.await(EventType::established);
}

TEST_P(Handshakes, ARequestThatNobodyKeepsIsRejected) {
  client = start_client();
  next_request();
  EXPECT_TRUE(client.await(EventType::rejected).error);
  expect_listener_works();
}

TEST_P(Handshakes, ARejectionFlushesTheReceivesOnClose) {
  client = start_client();
  client.post(receive().with_id(1));
  next_request().id.reject();
  const ConnectionEvent held = client.await(EventType::rejected);
  client.id.close();
  EXPECT_EQ(client.next_receive(), flushed(1));
  client = {};
  EXPECT_EQ(held.id.remote_address(), listener->id.local_address());
  EXPECT_NE(std::string_view(held.error.value().what()).find("connect"), std::string_view::npos);
}

TEST_P(Handshakes, APortWithNoListenerRefuses) {
  const Address address = target().address(listener->port());
  listener->id.close();
  client = Side::resolve(target(), address);
  client.id.connect(patience);
  const ConnectionEvent event = client.await(EventType::rejected);
  EXPECT_ERROR(throw Error(event.error.value()), Errc::refused, address.to_string());
  EXPECT_EQ(client.id.close(), Errc::none);
  listener.emplace(target());
  expect_listener_works();
}

TEST_P(Handshakes, AnUnansweredConnectEndsWhenItsTimeIsUp) {
  const Deadline deadline = Clock::now() + 200ms;
  client = start_client({}, deadline);
  EXPECT_EQ(client.await(EventType::unreachable).error.value().code(), Errc::timed_out);
  EXPECT_GE(Clock::now(), deadline);
  EXPECT_EQ(client.id.close(), Errc::none);
  listener.emplace(target());
  expect_listener_works();
}

TEST_P(Handshakes, AcceptingAClientThatHasLeftEndsTheConnection) {
  client = start_client();
  server = listener->next_request();
  server.post(receive().with_id(1));
  client.id.close();
  server.id.accept();

  // The server may finish its part before it hears.
  ConnectionEvent event = next_event(server.events);
  if (event.type == EventType::established) {
    server.await_end();
  } else {
    EXPECT_EQ(event.type, EventType::connect_error);
    EXPECT_TRUE(event.error);
  }
  server.id.close();
  EXPECT_EQ(server.next_receive(), flushed(1));
  expect_listener_works();
}

TEST_P(Handshakes, RequestsBeyondTheBacklogAreRejectedUntilOneIsAnswered) {
  listener->id = ConnectionId(listener->events, {.transports = target().server});
  listener->id.bind(target().address());
  listener->id.listen(2);
  const Side first = start_client();
  const ConnectionEvent answered = next_request();
  const Side second = start_client();
  const ConnectionEvent waiting = next_request();
  EXPECT_TRUE(start_client().await(EventType::rejected).error);
  answered.id.reject();
  expect_listener_works();
}

TEST_P(Handshakes, ManyClientsAtOnceEachReachTheirOwnServer) {
  const std::size_t count = 8 + scaled(40);
  std::vector<Side> clients;
  clients.reserve(count);
  std::vector<Side> servers(count);
  for (std::size_t index = 0; index < count; ++index) {
    clients.push_back(start_client({.private_data = std::to_string(index)}));
  }
  for (std::size_t established = 0; established < count;) {
    const ConnectionEvent event = next_event(listener->events);
    if (event.type == EventType::connect_request) {
      servers.at(std::stoul(std::string(event.private_data.text()))) = Side(listener->events, event.id, {});
      event.id.accept();
    } else {
      ASSERT_EQ(event.type, EventType::established);
      ++established;
    }
  }
  for (std::size_t index = 0; index < count; ++index) {
    clients[index].await(EventType::established);
    hand_over(clients[index], servers[index]);
  }
}

TEST_P(Handshakes, AMessageSentAtOnceFindsAReceivePostedBeforeTheAccept) {
  client = start_client();
  server = listener->next_request();
  server.post(receive().with_id(1));
  server.id.accept({.receiver_not_ready_retries = 0});
  client.await(EventType::established);
  client.run(send({}));
  EXPECT_EQ(server.next_receive(), succeeded(1));
}

TEST_P(Handshakes, EveryOptionCanBeSet) {
  const SideOptions tuned{
      .connection = {.traffic_class = 0x20, .acknowledgement_timeout = 500ms, .keepalive = 0s, .crc = false},
      .parameters = {.initiator_depth = 255, .responder_resources = 255, .retry_count = 5}};
  connect(tuned, tuned);
  const MemoryRegion source = server.pattern(100, 1);
  const MemoryRegion sink = client.memory(100);
  hand_over(server, client);
  client.run(read(sink, source.remote()));
  EXPECT_TRUE(has_pattern(sink.bytes(), 1));
}

TEST_P(Handshakes, CallsOutOfOrderAreRefused) {
  const EventChannel events = EventChannel::create();
  const ConnectionId id(events, {.transports = target().client});
  EXPECT_FALSE(id.local_address() || id.remote_address() || id.transport() || id.queue_pair());
  EXPECT_ERROR(id.listen(), Errc::invalid_state);
  EXPECT_ERROR(id.resolve_route(), Errc::invalid_state);
  EXPECT_ERROR(id.connect(patience), Errc::invalid_state);
  EXPECT_ERROR(id.accept(), Errc::invalid_state);
  EXPECT_ERROR(id.reject(), Errc::invalid_state);
  id.disconnect();
  id.close();
  EXPECT_ERROR(id.bind(target().address()), Errc::closed);
  EXPECT_ERROR(listener->id.bind(target().address()), Errc::invalid_state);

  client = start_client();
  EXPECT_ERROR(client.id.connect(patience), Errc::invalid_state);
  const ConnectionEvent request = next_request();
  EXPECT_ERROR(request.id.accept(), Errc::invalid_state, "queue pair");
  server = Side(listener->events, request.id, {});
  EXPECT_ERROR(server.id.create_queue_pair(server.domain, {.send_completions = server.sends}),
               Errc::invalid_state);
  server.id.accept();
  EXPECT_ERROR(server.id.reject(), Errc::invalid_state);
  client.await(EventType::established);
}

}  // namespace
}  // namespace verbena::test
