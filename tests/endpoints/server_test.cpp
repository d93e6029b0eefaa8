#include <thread>

#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

class Serving : public EndpointTest {
 protected:
  /// Blocks four threads in accept(), and expects `close` to wake them all.
  static void expect_acceptors_woken(bool threadless,
                                     const std::function<void(EndpointGroup<>&, ServerEndpoint<>&)>& close) {
    EndpointGroup group({.event_timeout = 1h, .threadless = threadless});
    const auto listener = listen(group);
    std::array<std::jthread, 4> acceptors;
    for (std::jthread& acceptor : acceptors) {
      acceptor = std::jthread([&] { EXPECT_ERROR(listener->accept(forever), Errc::closed); });
    }
    EXPECT_ERROR(listener->accept(a_moment), Errc::timed_out);
    close(group, *listener);
    EXPECT_TRUE(listener->is_closed());
  }
};
VERBENA_ON_EVERY_TARGET(Serving);

TEST_P(Serving, ClosingTheListenerWakesEveryAcceptor) {
  for (const bool threadless : {false, true}) {
    expect_acceptors_woken(threadless, [](auto&, auto& listener) { listener.close(); });
  }
}

TEST_P(Serving, ClosingTheGroupWakesEveryAcceptor) {
  for (const bool threadless : {false, true}) {
    expect_acceptors_woken(threadless, [](auto& group, auto&) { group.close(); });
  }
}

TEST_P(Serving, AcceptsWithoutBlocking) {
  EndpointGroup group;
  const auto listener = listen(group);
  EXPECT_TRUE(listener->is_bound());
  EXPECT_EQ(listener->transports(), target().server);
  EXPECT_EQ(listener->try_accept(), nullptr);
  const auto client = dial(group, listener->local_address());
  std::shared_ptr<Endpoint> server;
  ASSERT_TRUE(eventually([&] { return (server = listener->try_accept()) != nullptr; }));
  EXPECT_EQ(server->remote_address(), client->local_address());
}

TEST_P(Serving, RejectsByPrivateDataWithAnAnswer) {
  EndpointGroup group;
  const auto screen = [](ConnectRequest& request) {
    EXPECT_EQ(request.transport, target().server);
    if (request.private_data.text() != "v2") {
      request.reject("speak v2");
    }
  };
  const auto listener = listen(group, {.screen = screen});
  const auto old = group.create_endpoint();
  EXPECT_ERROR(
      old->connect(listener->local_address(), patience, on_target({.parameters = {.private_data = "v1"}})),
      Errc::rejected);
  EXPECT_EQ(old->peer_private_data().text(), "speak v2");
  const auto client = dial(group, listener->local_address(), {.parameters = {.private_data = "v2"}});
  EXPECT_EQ(listener->accept(patience)->peer_private_data().text(), "v2");
}

TEST_P(Serving, RejectsClientsBeyondTheBacklogUntilOneIsAccepted) {
  Journal errors;
  EndpointGroup group(GroupOptions{.on_error = errors.error_handler()});
  const auto listener = listen(group, {.backlog = 2});
  const std::array waiting{dial(group, listener->local_address()), dial(group, listener->local_address())};
  EXPECT_ERROR(dial(group, listener->local_address()), Errc::rejected);
  EXPECT_NE(errors.await(1).front().find("the backlog is full"), std::string::npos);
  const auto accepted = listener->accept(patience);
  EXPECT_TRUE(dial(group, listener->local_address())->is_connected());
}

TEST_P(Serving, AnActiveServerThatNeverAcceptsServesEveryClientAndForgetsThoseThatLeft) {
  ActiveEndpointGroup<EchoEndpoint> servers;
  EndpointGroup group;
  const Buffer inbox = group.allocate(8);
  const auto listener = listen(servers, {.backlog = 2});
  std::vector<std::shared_ptr<Endpoint>> staying;
  for (std::uint64_t number = 0; number < 24; ++number) {
    const auto client = dial(group, listener->local_address());
    ASSERT_EQ(echo(*client, inbox, number), number);
    if (number < 4) {
      staying.push_back(client);
    } else {
      client->close();
      ASSERT_TRUE(eventually([&] { return servers.endpoints().size() == staying.size(); }));
    }
  }
  EXPECT_EQ(listener->accept(patience)->remote_address().port(), staying.front()->local_address().port());
  // Now that the application takes connections, the backlog holds clients back for it.
  EXPECT_ERROR(dial(group, listener->local_address()), Errc::rejected);
  std::size_t waiting = 0;
  while (listener->try_accept()) {
    ++waiting;
  }
  EXPECT_LE(waiting, 2 * staying.size());
}

TEST_P(Serving, AGroupsKeyWorksForAPeerThatConnectsLater) {
  EndpointGroup owner(GroupOptions{.transports = target().server});
  EndpointGroup readers;
  const Buffer data = owner.allocate(16, {.access = Access::remote_read});
  data.as<std::uint64_t>()[1] = 42;
  const Device device = connect_ends(readers).client->protection_domain().device();
  const bool is_clear = Device::list(target().server).size() == 1;
  if (!is_clear) {
    EXPECT_ERROR(owner.remote(data), Errc::invalid_argument, "pass their device");
  }
  const RemoteBuffer key = is_clear ? owner.remote(data.slice(8, 8)) : owner.remote(data.slice(8, 8), device);
  EXPECT_EQ(owner.remote(data, device).slice(8, 8).encode(), key.encode());

  const auto listener = listen(owner);
  const auto reader = dial(readers, listener->local_address());
  const Buffer copy = readers.allocate(8);
  reader->post_send(read(copy, key).signaled()).throw_if_failed();
  reader->wait_for_completion(patience).throw_if_failed();
  EXPECT_EQ(word_at(copy, 0), 42U);
}

TEST_P(Serving, ClosingEndsOnlyTheConnectionsThatNobodyAccepted) {
  EndpointGroup group;
  const auto listener = listen(group);
  const auto kept = dial(group, listener->local_address());
  const auto accepted = listener->accept(patience);
  const auto forgotten = dial(group, listener->local_address());
  listener->close();
  EXPECT_TRUE(forgotten->wait_for_disconnect(patience));
  EXPECT_FALSE(kept->wait_for_disconnect(a_moment));
  EXPECT_ERROR(dial(group, listener->local_address()), Errc::refused);
}

TEST_P(Serving, AcceptAllTakesWaitingAndLaterConnections) {
  Journal names;
  std::vector<std::shared_ptr<NotingEndpoint>> accepted;
  EndpointGroup<NotingEndpoint> group;
  const auto listener = listen(group);
  const auto first = dial(group, listener->local_address(), {.parameters = {.private_data = "first"}});
  listener->accept_all([&](std::shared_ptr<NotingEndpoint> endpoint) {
    names.add(std::string(accepted.emplace_back(std::move(endpoint))->peer_private_data().text()));
  });
  EXPECT_EQ(names.await(1), Lines{"first"});
  const auto second = dial(group, listener->local_address(), {.parameters = {.private_data = "second"}});
  EXPECT_EQ(names.await(2), (Lines{"first", "second"}));
  EXPECT_ERROR(listener->try_accept(), Errc::invalid_state, "accept_all");
}

TEST_P(Serving, AMessageFromAClientThatLeftBeforeAcceptIsStillThere) {
  EndpointGroup group;
  const Buffer inbox = group.allocate(8);
  const auto listener = listen(group, {.set_up = receive_words(inbox, 1)});
  const auto client = dial(group, listener->local_address());
  send_word(*client, 42);
  client->wait_for_completion(patience).throw_if_failed();
  client->disconnect();
  ASSERT_TRUE(client->wait_for_disconnect(patience));
  next_receive(*listener->accept(patience));
  EXPECT_EQ(word_at(inbox, 0), 42U);
}

TEST_P(Serving, TheFirstMessageNeverBeatsASlowSetUp) {
  EndpointGroup servers;
  EndpointGroup clients;
  const Buffer inbox = servers.allocate(8);
  const auto slow = [&](Endpoint& endpoint) {
    std::this_thread::sleep_for(100ms);
    receive_words(inbox, 1)(endpoint);
  };
  const auto listener = listen(servers, {.parameters = {.receiver_not_ready_retries = 0}, .set_up = slow});
  const auto client =
      dial(clients, listener->local_address(), {.parameters = {.receiver_not_ready_retries = 0}});
  send_word(*client, 7);
  EXPECT_TRUE(client->wait_for_completion(patience));
  next_receive(*listener->accept(patience));
  EXPECT_EQ(word_at(inbox, 0), 7U);
}

TEST_P(Serving, ABindThatFailedCanBeTriedAgain) {
  EndpointGroup group({.transports = target().server});
  const auto first = listen(group);
  const auto second = group.create_server_endpoint();
  EXPECT_ERROR(second->accept(0s), Errc::invalid_state, "bind()");
  EXPECT_ERROR(second->bind(first->local_address()), Errc::address_in_use,
               first->local_address().to_string());
  EXPECT_ERROR(second->bind(target().address(), {.backlog = 0}), Errc::invalid_argument);
  second->bind(target().address());
  EXPECT_ERROR(second->bind(target().address()), Errc::invalid_state);
}

TEST(Binding, LocalhostWorksWithEveryDefault) {
  EndpointGroup group;
  const auto listener = group.create_server_endpoint();
  listener->bind("localhost:0");
  const auto client = group.create_endpoint();
  client->connect({"localhost", listener->local_address().port()}, patience);
  EXPECT_EQ(listener->accept(patience)->transport(), client->transport());
}

TEST(Binding, AnAddressThatIsNotThisHostsIsNamed) {
  if (const auto reason = NetworkNamespace::why_unavailable()) {
    GTEST_SKIP() << *reason;
  }
  const NetworkNamespace network;
  const NetworkNamespace::Visit visit(network);
  EndpointGroup group({.transports = {Transport::shm, Transport::tcp}});
  EXPECT_ERROR(group.create_server_endpoint()->bind("203.0.113.9:0"), Errc::address_unavailable,
               "203.0.113.9");
}

TEST(Binding, HardwareOnAnAddressWithoutAnAdapterIsUnsupported) {
  EndpointGroup group({.transports = Transport::hardware});
  const std::optional<Error> missing = why_unavailable(Transport::hardware);
  EXPECT_ERROR(group.create_server_endpoint()->bind("127.0.0.1:0"), Errc::unsupported,
               missing ? missing->cause() : "127.0.0.1");
}

}  // namespace
}  // namespace verbena::test
