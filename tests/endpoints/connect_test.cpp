#include <thread>

#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class Connecting : public EndpointTest {};
VERBENA_ON_EVERY_TARGET(Connecting);

TEST_P(Connecting, BothEndsDescribeTheSameConnection) {
  EndpointGroup group;
  const auto [client, server] = connect_ends(group);
  EXPECT_TRUE(client->is_connected() && server->is_connected());
  EXPECT_FALSE(client->is_server_side());
  EXPECT_TRUE(server->is_server_side());
  EXPECT_EQ(client->remote_address(), server->local_address());
  EXPECT_EQ(client->local_address(), server->remote_address());
  EXPECT_EQ(client->transport(), target().client);
  EXPECT_EQ(server->transport(), target().server);
  EXPECT_NE(client->transport_reason(), "");
  EXPECT_EQ(client->capabilities().iwarp_framing, server->capabilities().iwarp_framing);
  EXPECT_NE(client->completion_queue(), server->completion_queue());
  EXPECT_GE(client->limits().sends, 400U);
  EXPECT_GE(client->limits().send_elements,
            std::min(10U, client->protection_domain().device().limits().max_elements));
  EXPECT_FALSE(client->error());
}

TEST_P(Connecting, HooksRunInOrderOnBothSides) {
  EndpointGroup<NotingEndpoint> group;
  const auto [client, server] = connect_ends(group);
  EXPECT_EQ(client->journal.lines(), (Lines{"set_up", "connected"}));
  EXPECT_EQ(server->journal.lines(), (Lines{"set_up", "connected"}));
  client->disconnect();
  for (const auto& end : {client, server}) {
    EXPECT_TRUE(end->wait_for_disconnect(patience));
    EXPECT_EQ(end->state(), EndpointState::disconnected);
    EXPECT_FALSE(end->error());
  }
  group.close();
  EXPECT_EQ(client->journal.lines(), (Lines{"set_up", "connected", "disconnected"}));
  EXPECT_EQ(server->journal.lines(), (Lines{"set_up", "connected", "disconnected"}));
}

TEST_P(Connecting, PrivateDataTravelsBothWaysAndMayDependOnTheConnection) {
  EndpointGroup group;
  const auto greet = [](Endpoint& endpoint) {
    endpoint.set_private_data("hello " + std::string(endpoint.peer_private_data().text()));
  };
  const auto [client, server] =
      connect_ends(group, {.set_up = greet}, {.parameters = {.private_data = "ada"}});
  EXPECT_EQ(server->peer_private_data().text(), "ada");
  EXPECT_EQ(client->peer_private_data().text(), "hello ada");
  EXPECT_ERROR(client->set_private_data("late"), Errc::invalid_state);
}

TEST_P(Connecting, TooMuchPrivateDataNamesTheLimit) {
  EndpointGroup group;
  const auto listener = listen(group);
  EXPECT_ERROR(dial(group, listener->local_address(), {.parameters = {.private_data = std::string(57, 'x')}}),
               Errc::invalid_argument, "56");
  EXPECT_ERROR(listen(group, {.parameters = {.private_data = std::string(197, 'x')}}), Errc::invalid_argument,
               "196");
}

TEST_P(Connecting, UsesTheSourceAddress) {
  EndpointGroup group;
  const auto listener = listen(group);
  const SocketAddress source = vacated_address();
  const auto client = dial(group, listener->local_address(), {.source = source});
  EXPECT_EQ(listener->accept(patience)->remote_address(), source);
}

TEST_P(Connecting, IsRefusedWhenNothingListens) {
  EndpointGroup<NotingEndpoint> group;
  const SocketAddress address = vacated_address();
  const auto endpoint = group.create_endpoint();
  EXPECT_ERROR(endpoint->connect(address, patience, on_target()), Errc::refused, address.to_string());
  EXPECT_EQ(endpoint->state(), EndpointState::failed);
  EXPECT_EQ(endpoint->wait_for_completion(forever).code(), Errc::refused);
  EXPECT_ERROR(endpoint->connect(address, patience), Errc::invalid_state, "create another");
  group.close();
  EXPECT_EQ(std::ranges::count(endpoint->journal.lines(), "connect_failed"), 1);
  EXPECT_EQ(std::ranges::count(endpoint->journal.lines(), "disconnected"), 0);
}

TEST_P(Connecting, TimesOutWhenTheListenerNeverAnswersAndLeaksNothing) {
  const auto time_out = [] {
    EndpointGroup silent({.threadless = true});  // Nobody drives it.
    const auto listener = listen(silent);
    EndpointGroup group;
    const Deadline deadline = Clock::now() + 200ms;
    EXPECT_ERROR(group.create_endpoint()->connect(listener->local_address(), deadline, on_target()),
                 Errc::timed_out, listener->local_address().to_string());
    EXPECT_GE(Clock::now(), deadline);
  };
  time_out();  // Leaves what a process keeps for good.
  const std::size_t descriptors = descriptor_count();
  const std::size_t threads = thread_count();
  time_out();
  EXPECT_TRUE(eventually([&] { return descriptor_count() <= descriptors && thread_count() <= threads; }));
}

TEST_P(Connecting, TheTimeoutHoldsWhileAHookKeepsTheGroupBusy) {
  Gate gate;
  EndpointGroup group;
  const auto listener = listen(group, {.set_up = [&](Endpoint&) { gate.pass(); }});
  EXPECT_ERROR(group.create_endpoint()->connect(listener->local_address(), 100ms, on_target()),
               Errc::timed_out);
  gate.open();
}

TEST_P(Connecting, CanGoOnInTheBackground) {
  Gate gate;
  EndpointGroup servers;
  EndpointGroup clients;
  const auto listener = listen(servers, {.set_up = [&](Endpoint&) { gate.pass(); }});
  const auto endpoint = clients.create_endpoint();
  EXPECT_ERROR(endpoint->finish_connect(0s), Errc::invalid_state);
  endpoint->start_connect(listener->local_address(), patience, on_target());
  EXPECT_FALSE(endpoint->finish_connect(a_moment));
  EXPECT_EQ(endpoint->state(), EndpointState::connecting);
  gate.open();
  EXPECT_TRUE(endpoint->finish_connect(patience));
}

TEST_P(Connecting, AnExceptionFromSetUpFailsOnlyThatConnection) {
  Journal errors;
  EndpointGroup group({.on_error = errors.error_handler()});
  const auto picky = [](Endpoint& endpoint) {
    if (endpoint.peer_private_data().text() == "bad") {
      throw std::runtime_error("no room");
    }
  };
  const auto listener = listen(group, {.set_up = picky});
  EXPECT_ERROR(dial(group, listener->local_address(), {.parameters = {.private_data = "bad"}}),
               Errc::rejected);
  EXPECT_NE(errors.await(1).at(0).find("no room"), std::string::npos);
  EXPECT_ERROR(
      dial(group, listener->local_address(), {.set_up = [](Endpoint&) { throw std::runtime_error("mine"); }}),
      Errc::system_failure, "mine");
  EXPECT_TRUE(dial(group, listener->local_address())->is_connected());
}

TEST_P(Connecting, AHookThatWouldWaitForItsOwnGroupIsToldSo) {
  EndpointGroup group;
  const auto other = listen(group);
  const auto block = [&](Endpoint&) {
    EXPECT_ERROR(dial(group, other->local_address()), Errc::invalid_state, "start_connect");
    EXPECT_ERROR(other->accept(forever), Errc::invalid_state);
    EXPECT_EQ(other->try_accept(), nullptr);
  };
  EXPECT_TRUE(connect_ends(group, {.set_up = block}).server->is_connected());
}

TEST(NewEndpoint, HasNoQueuesAndSaysSo) {
  EndpointGroup group;
  const auto endpoint = group.create_endpoint();
  EXPECT_EQ(endpoint->state(), EndpointState::created);
  EXPECT_EQ(endpoint->post_send(send({})).code(), Errc::not_connected);
  EXPECT_EQ(endpoint->post_receive(receive()).code(), Errc::not_connected);
  EXPECT_EQ(endpoint->wait_for_completion(forever).code(), Errc::not_connected);
  EXPECT_ERROR(endpoint->prepare_post_receive(receive()), Errc::not_connected, "set-up hook");
  EXPECT_ERROR(endpoint->remote_address(), Errc::not_connected);
  EXPECT_EQ(endpoint->counters().sends_posted, 0U);
}

TEST(NewEndpoint, ClosesTwiceAndRunsNoHook) {
  EndpointGroup<NotingEndpoint> group;
  const auto endpoint = group.create_endpoint();
  EXPECT_EQ(endpoint->close(), Errc::none);
  EXPECT_EQ(endpoint->close(), Errc::none);
  EXPECT_EQ(endpoint->post_send(send({})).code(), Errc::closed);
  EXPECT_ERROR(endpoint->connect("127.0.0.1:1", patience), Errc::closed);
  group.close();
  EXPECT_EQ(endpoint->journal.lines(), Lines());
}

TEST(NewEndpoint, WithoutAGroupSaysHowToGetOne) {
  EXPECT_ERROR(Endpoint().connect("127.0.0.1:1", patience), Errc::invalid_state, "create_endpoint()");
}

TEST_P(Connecting, CloseWakesABlockedConnect) {
  EndpointGroup silent({.threadless = true});
  const auto listener = listen(silent);
  EndpointGroup group;
  const auto endpoint = group.create_endpoint();
  const std::jthread connector([&] {
    EXPECT_ERROR(endpoint->connect(listener->local_address(), forever, on_target()), Errc::closed);
  });
  EXPECT_TRUE(is_readable(silent.descriptor(), patience));
  endpoint->close();
}

TEST_P(Connecting, TwoThreadsMayCloseAtAnyMomentAndOneLastHookRuns) {
  std::vector<std::shared_ptr<NotingEndpoint>> endpoints;
  EndpointGroup servers;
  EndpointGroup<NotingEndpoint> group;
  const auto listener = listen(servers);
  listener->accept_all();
  for (std::size_t round = 0; round < scaled(300); ++round) {
    const auto endpoint = endpoints.emplace_back(group.create_endpoint());
    endpoint->start_connect(listener->local_address(), patience, on_target());
    const auto close_later = [&] {
      std::this_thread::sleep_for(round % 30 * 30us);
      endpoint->close();
      EXPECT_TRUE(endpoint->is_closed());
    };
    const std::jthread other(close_later);
    close_later();
  }
  group.close();
  const std::vector<Lines> possible{
      {"connect_failed"}, {"set_up", "connect_failed"}, {"set_up", "connected", "disconnected"}};
  for (const auto& endpoint : endpoints) {
    EXPECT_EQ(std::ranges::count(possible, endpoint->journal.lines()), 1)
        << ::testing::PrintToString(endpoint->journal.lines());
  }
}

TEST_P(Connecting, DroppingTheLastPointerDisconnects) {
  EndpointGroup group;
  auto [client, server] = connect_ends(group);
  client.reset();
  EXPECT_TRUE(server->wait_for_disconnect(patience));
}

VERBENA_PEER(idle_endpoints) {
  EndpointGroup group({.transports = Transport::tcp});
  const auto listener = group.create_server_endpoint();
  listener->bind("127.0.0.1:0", {.connection = {.keepalive = 1s}});
  const auto client = group.create_endpoint();
  client->connect(listener->local_address(), patience, {.connection = {.keepalive = 1s}});
  const auto server = listener->accept(patience);
  tell_parent("connected");
  for (const auto& end : {client, server}) {
    EXPECT_EQ(end->wait_for_completion(20s).code(), Errc::connection_reset);
    EXPECT_TRUE(end->error());
  }
}

TEST(Keepalive, EndsAnIdleConnectionWhoseNetworkHasGoneSilent) {
  if (const auto reason = NetworkNamespace::why_unavailable()) {
    GTEST_SKIP() << *reason;
  }
  const NetworkNamespace network;
  auto child = ChildProcess::peer("idle_endpoints", {}, {.network = &network});
  ASSERT_EQ(child.read_line(), "connected");
  network.drop_incoming();
  EXPECT_EQ(child.wait(), 0);
}

TEST_P(Connecting, ARejectedEndpointMayBeDestroyedWhileItsErrorIsStillHeld) {
  struct Rejected final : Endpoint {
    void on_connect_failed(const Error& error) override {
      close();
      self.reset();
      outcome->set_value({error, peer_private_data()});
    }
    std::shared_ptr<Rejected> self;
    std::promise<std::pair<Error, PrivateData>>* outcome = nullptr;
  };
  EndpointGroup servers;
  const auto listener = listen(servers, {.screen = [](ConnectRequest& request) { request.reject("full"); }});
  std::promise<std::pair<Error, PrivateData>> outcome;
  auto held = outcome.get_future();
  std::weak_ptr<Rejected> watched;
  {
    EndpointGroup<Rejected> group;
    auto endpoint = group.create_endpoint();
    watched = endpoint->self = endpoint;
    endpoint->outcome = &outcome;
    std::exchange(endpoint, nullptr)->start_connect(listener->local_address(), patience, on_target());
    ASSERT_EQ(held.wait_for(patience), std::future_status::ready);
  }
  EXPECT_TRUE(watched.expired());
  const auto kept = held.get();
  EXPECT_ERROR(throw Error(kept.first), Errc::rejected, listener->local_address().to_string());
  EXPECT_EQ(kept.second.text(), "full");
}

}  // namespace
}  // namespace verbena::test
