#include <memory>
#include <vector>

#include "asio_test.hpp"

namespace verbena::test {
namespace {

class AsioLifetimes : public AsioTest<AsioEndpoint> {
 protected:
  using Accepted = Awaited<std::shared_ptr<AsioEndpoint>>;
};
VERBENA_ON_EVERY_TARGET(AsioLifetimes);

TEST_P(AsioLifetimes, AFailedConnectReachesWhatWaitedForIt) {
  const auto acceptor = group.listen(target().address(), {.connection = {.transports = target().server},
                                                          .screen = [](auto& request) { request.reject(); }});
  client = group.create_endpoint();
  Awaited<> connected;
  Awaited<std::size_t> received;
  client->async_connect(acceptor.local_address(), patience, connect_options(), connected.handler());
  client->async_receive({}, received.handler());
  EXPECT_EQ(finish(connected), Errc::rejected);
  EXPECT_EQ(finish(received), Errc::rejected);
}

TEST_P(AsioLifetimes, ASecondConnectAfterARefusalSaysWhatToDo) {
  const SocketAddress vacated = listen().local_address();
  client = group.create_endpoint();
  Awaited<> first;
  client->async_connect(vacated, patience, connect_options(), first.handler());
  ASSERT_NE(finish(first), success);
  Awaited<> second;
  client->async_connect(vacated, patience, connect_options(), second.handler());
  EXPECT_EQ(finish(second).message(), "an endpoint connects only once; create another to try again");
  EXPECT_EQ(client->error().value().code(), first.code());
}

TEST_P(AsioLifetimes, AConnectTimesOutOrIsCancelledWhileTheListenerDoesNotAnswer) {
  EndpointGroup<> never_driven({.threadless = true});
  const auto listener = never_driven.create_server_endpoint();
  listener->bind(target().address(), {.connection = {.transports = target().server}});
  const auto hasty = group.create_endpoint();
  const auto patient = group.create_endpoint();
  Awaited<> timed_out;
  Awaited<> cancelled;
  hasty->async_connect(listener->local_address(), a_moment, connect_options(), timed_out.handler());
  patient->async_connect(listener->local_address(), forever, connect_options(), cancelled.handler());
  EXPECT_EQ(finish(timed_out), Errc::timed_out);
  cancelled.cancel(asio::cancellation_type::terminal);
  EXPECT_EQ(finish(cancelled), aborted);
}

TEST_P(AsioLifetimes, ACancelledAcceptTakesNoConnectionAndCloseEndsTheRest) {
  auto acceptor = listen();
  Accepted cancelled;
  Accepted served;
  Accepted left;
  acceptor.async_accept(cancelled.handler());
  acceptor.async_accept(served.handler());
  acceptor.async_accept(left.handler());
  cancelled.cancel(asio::cancellation_type::total);
  client = group.create_endpoint();
  client->async_connect(acceptor.local_address(), patience, connect_options(), Awaited<>().handler());
  EXPECT_EQ(finish(served), success);
  EXPECT_EQ(cancelled.code(), aborted);
  acceptor.close();
  EXPECT_EQ(finish(left), Errc::closed);
}

TEST_P(AsioLifetimes, AnAcceptRunsNothingOffTheExecutorAndTakesOneOfABurst) {
  std::size_t screened = 0;
  auto acceptor = group.listen(
      target().address(), {.connection = {.transports = target().server}, .screen = [&](ConnectRequest&) {
                             EXPECT_TRUE(context.get_executor().running_in_this_thread());
                             ++screened;
                           }});
  EndpointGroup clients;
  std::vector<std::shared_ptr<Endpoint>> burst;
  while (burst.size() < 8) {
    burst.emplace_back(clients.create_endpoint())
        ->start_connect(acceptor.local_address(), patience, connect_options());
  }
  EXPECT_FALSE(burst.back()->finish_connect(a_moment));
  for (std::size_t count = 0; count < burst.size(); ++count) {
    Accepted accepted;
    acceptor.async_accept(accepted.handler());
    ASSERT_EQ(finish(accepted), success);
    EXPECT_TRUE(accepted.value()->is_connected());
  }
  EXPECT_EQ(screened, burst.size());

  acceptor.close();
  Accepted late;
  acceptor.async_accept(late.handler());
  EXPECT_EQ(finish(late), Errc::closed);
}

TEST_P(AsioLifetimes, ACallbackThatClosesTheGroupLeavesNoOperationHanging) {
  auto acceptor = group.listen(target().address(), {.connection = {.transports = target().server},
                                                    .screen = [this](ConnectRequest&) { group.close(); }});
  Accepted accepted;
  Awaited<> connected;
  acceptor.async_accept(accepted.handler());
  client = group.create_endpoint();
  client->async_connect(acceptor.local_address(), patience, connect_options(), connected.handler());
  EXPECT_EQ(finish(accepted), Errc::closed);
  EXPECT_EQ(finish(connected), Errc::closed);
}

TEST_P(AsioLifetimes, AReceivePostedDirectlyEndsTheConnectionWithTheReason) {
  auto acceptor = listen();
  acceptor.async_accept([](std::error_code, const std::shared_ptr<AsioEndpoint>& accepted) {
    accepted->async_send({}, [accepted](std::error_code) {});
  });
  ConnectOptions options = connect_options();
  options.set_up = [](Endpoint& endpoint) { endpoint.post_receive(receive()).throw_if_failed(); };
  client = group.create_endpoint();
  Awaited<> connected;
  client->async_connect(acceptor.local_address(), patience, options, connected.handler());
  ASSERT_EQ(finish(connected), success);
  Awaited<std::size_t> received;
  client->async_receive({}, received.handler());
  EXPECT_NE(finish(received), success);
  EXPECT_ERROR(throw client->error().value(), Errc::invalid_state, "async_receive()");
}

TEST_P(AsioLifetimes, DroppingAnEndpointClosesIt) {
  connect_pair();
  Awaited<std::size_t> here;
  Awaited<std::size_t> there;
  client->async_receive({}, here.handler());
  server->async_receive({}, there.handler());
  client.reset();
  EXPECT_EQ(finish(here), Errc::closed);
  EXPECT_EQ(finish(there), Errc::disconnected);
}

TEST_P(AsioLifetimes, ClosingTheGroupCompletesEverything) {
  connect_pair();
  auto acceptor = listen();
  Accepted accepted;
  Awaited<std::size_t> received;
  acceptor.async_accept(accepted.handler());
  server->async_receive({}, received.handler());
  EXPECT_TRUE(stays_pending(received));
  group.close();
  EXPECT_EQ(finish(accepted), Errc::closed);
  EXPECT_NE(finish(received), success);

  Awaited<> late;
  client->async_send({}, late.handler());
  EXPECT_NE(finish(late), success);
}

TEST_P(AsioLifetimes, AnIdleConnectionLetsTheContextSleep) {
  connect_pair();
  Awaited<std::size_t> received;
  server->async_receive({}, received.handler());
  EXPECT_TRUE(eventually([&] { return context.restart(), context.run_for(a_moment) == 0; }));
  EXPECT_FALSE(context.stopped());
  client->async_send({}, Awaited<>().handler());
  EXPECT_EQ(finish(received), success);
}

TEST_P(AsioLifetimes, AContextFreesAHandlerThatOwnsItsOwnGroup) {
  struct Server {
    AsioGroup<> group;
    std::optional<AsioAcceptor<>> acceptor{};
  };
  std::weak_ptr<Server> watched;
  {
    asio::io_context own;
    const std::shared_ptr<Server> owner(new Server{.group = AsioGroup<>(own.get_executor())});
    owner->acceptor =
        owner->group.listen(target().address(), {.connection = {.transports = target().server}});
    owner->acceptor->async_accept([owner](std::error_code, const std::shared_ptr<AsioEndpoint>&) {});
    own.poll();
    watched = owner;
  }
  EXPECT_TRUE(watched.expired());
}

}  // namespace
}  // namespace verbena::test
