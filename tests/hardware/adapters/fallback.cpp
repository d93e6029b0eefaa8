// A client that may use any transport, on a host with an adapter, and a server that has none.

#include <atomic>
#include <future>
#include <mutex>

#include "asio/asio_test.hpp"
#include "hardware/adapters/adapter_test.hpp"
#include "sockets/fixture.hpp"
#include "verbena/base/log.hpp"
#include "verbena/endpoints/active_endpoint_group.hpp"
#include "verbena/messages/message_channel.hpp"

namespace verbena::test {
namespace {

using ::testing::IsSubstring;

class Fallback : public AdapterTest {
 protected:
  void TearDown() override {
    adapter::lose_requests(false);
    adapter::lose_routes(false);
    set_log(LogLevel::off);
  }

  /// An iWARP adapter would reach `tcp` by itself.
  static Transport software() { return on_iwarp() ? Transport::shm : Transport::tcp; }

  template <typename Server>
  static auto listen(EndpointGroup<Server>& group, TransportSet transports = software()) {
    auto listener = group.create_server_endpoint();
    listener->bind(target().address(), {.connection = {.transports = transports}});
    return listener;
  }

  /// Options whose set-up posts a receive into `inbox`, and is counted.
  ConnectOptions receiving(TransportSet transports = TransportSet::all()) {
    return {.connection = {.transports = transports}, .set_up = [this](Endpoint& endpoint) {
              ++set_ups;
              endpoint.post_receive(receive(inbox).with_id(1)).throw_if_failed();
            }};
  }

  void greet(Endpoint& from) {
    from.post_send(send(greeting).signaled()).throw_if_failed();
    from.wait_for_completion(patience).throw_if_failed();
  }

  /// Connects with `receiving()`, and expects the greeting to be the first that it hears.
  std::shared_ptr<Endpoint> expect_to_be_greeted(ServerEndpoint<>& listener, Timeout timeout = patience) {
    auto caller = callers.create_endpoint();
    caller->connect(listener.local_address(), timeout, receiving());
    greet(*listener.accept(patience));
    EXPECT_EQ(caller->wait_for_completion(patience).throw_if_failed(), succeeded(1));
    EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
    return caller;
  }

  Buffer patterned() {
    Buffer buffer = servers.allocate(64);
    fill_pattern(buffer.bytes(), 1);
    return buffer;
  }

  std::atomic<int> set_ups = 0;
  EndpointGroup<> servers;
  EndpointGroup<> callers;
  Buffer greeting = patterned();
  Buffer inbox = callers.allocate(64);
};
VERBENA_ON_EVERY_TARGET(Fallback);

TEST_P(Fallback, FollowsARefusal) {
  std::mutex mutex;
  std::string warnings;
  set_log(LogLevel::warning, [&](LogLevel /*level*/, std::string_view line) {
    const std::scoped_lock lock(mutex);
    warnings += line;
  });
  const auto caller = expect_to_be_greeted(*listen(servers));
  set_log(LogLevel::off);
  EXPECT_EQ(caller->transport(), software());
  EXPECT_EQ(set_ups, 2);
  EXPECT_PRED_FORMAT2(IsSubstring, "found nobody", caller->connection_id().transport_reason());
  const std::scoped_lock lock(mutex);
  EXPECT_PRED_FORMAT2(IsSubstring, "found nobody", warnings);
}

TEST_P(Fallback, FollowsSilence) {
  REQUIRE_IWARP(false);
  adapter::lose_requests(true);
  const auto caller = expect_to_be_greeted(*listen(servers));
  EXPECT_PRED_FORMAT2(IsSubstring, "got no answer", caller->connection_id().transport_reason());
}

TEST_P(Fallback, FollowsARouteErrorBeforeAnySetUp) {
  const auto listener = listen(servers);
  adapter::lose_routes(true);
  const auto caller = expect_to_be_greeted(*listener);
  EXPECT_EQ(set_ups, 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "no route", caller->connection_id().transport_reason());
}

TEST_P(Fallback, LeavesASlowServerThatHasOnlyAnAdapterItsTime) {
  REQUIRE_IWARP(false);
  const Listener listener(target());
  const auto caller = callers.create_endpoint();
  caller->start_connect(target().address(listener.port()), patience, receiving());
  server = listener.next_request();
  EXPECT_FALSE(caller->finish_connect(2500ms));
  server.id.accept();
  ASSERT_TRUE(caller->finish_connect(patience));
  EXPECT_EQ(caller->transport(), Transport::hardware);
  EXPECT_EQ(set_ups, 1);
}

TEST_P(Fallback, NeverFollowsARejection) {
  const Listener listener(target(), {.transports = TransportSet::all()});
  const auto caller = callers.create_endpoint();
  caller->start_connect(target().address(listener.port()), patience, receiving());
  await_event(listener.events, EventType::connect_request).id.reject("no");
  EXPECT_ERROR(caller->finish_connect(patience), Errc::rejected);
  EXPECT_EQ(set_ups, 1);
}

TEST_P(Fallback, NeverHappensWithHardwareAlone) {
  const auto listener = listen(servers);
  EXPECT_ERROR(
      callers.create_endpoint()->connect(listener->local_address(), patience, receiving(Transport::hardware)),
      Errc::refused, "shm and tcp");
}

TEST_P(Fallback, IsRefusedWhereNothingListens) {
  const Address nowhere = target().address(Listener(target()).port());
  EXPECT_ERROR(callers.create_endpoint()->connect(nowhere, patience, receiving()), Errc::refused);
  EXPECT_EQ(set_ups, 1);
}

TEST_P(Fallback, IsNotSprungOnAPlainConnect) {
  const auto listener = listen(servers);
  client =
      Side::resolve(target(), listener->local_address(), {.connection = {.transports = TransportSet::all()}});
  client.id.connect(patience);
  EXPECT_EQ(client.await(EventType::rejected).error.value().code(), Errc::refused);
}

TEST_P(Fallback, HidesTheFirstQueuePairFromAnActiveEndpoint) {
  struct Listening final : ActiveEndpoint {
    void on_completion(const WorkCompletion& completion) override { first.set_value(completion); }
    std::promise<WorkCompletion> first;
  };
  const auto listener = listen(servers);
  ActiveEndpointGroup<Listening> group;
  const auto caller = group.create_endpoint();
  auto first = caller->first.get_future();
  caller->connect(listener->local_address(), patience, receiving());
  greet(*listener->accept(patience));
  ASSERT_EQ(first.wait_for(patience), std::future_status::ready);
  EXPECT_EQ(first.get(), succeeded(1));
}

TEST_P(Fallback, CarriesAMessageChannel) {
  EndpointGroup<MessageChannel> channels;
  const auto listener = listen(channels);
  const auto caller = channels.create_endpoint();
  caller->connect(listener->local_address(), patience, {.connection = {.transports = TransportSet::all()}});
  const auto called = listener->accept(patience);
  ASSERT_OK(called->send(greeting.bytes(), patience));
  MessageResult received = caller->receive(patience);
  ASSERT_OK(received);
  EXPECT_TRUE(has_pattern(received.message().bytes(), 1));
}

TEST_P(Fallback, CarriesASocket) {
  ServerSocketChannel listener = open_server_socket_channel(family_of(target()), software());
  listener.bind(target().address());
  SocketChannel caller = open_socket_channel(family_of(target()), TransportSet::all());
  caller.connect(address_of(listener), patience);
  SocketChannel called = listener.accept(patience).value();
  ASSERT_OK(caller.write_all("here"));
  EXPECT_EQ(read_text(called, 4), "here");
  EXPECT_PRED_FORMAT2(IsSubstring, "found nobody", caller.transport_reason());
}

TEST_P(Fallback, CarriesAnAsioReceiveOver) {
  const auto listener = listen(servers);
  asio::io_context context;
  AsioGroup<AsioEndpoint> group(context.get_executor());
  const auto caller = group.create_endpoint();
  Awaited<> connected;
  Awaited<std::size_t> received;
  caller->async_connect(listener->local_address(), patience,
                        {.connection = {.transports = TransportSet::all()}}, connected.handler());
  caller->async_receive(inbox, received.handler());
  while (!connected.is_done() && context.run_one_for(patience) != 0) {
  }
  ASSERT_EQ(connected.code(), std::error_code());
  const auto called = listener->accept(patience);
  greet(*called);
  while (!received.is_done() && context.run_one_for(patience) != 0) {
  }
  EXPECT_EQ(received.code(), std::error_code());
  EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
}

}  // namespace
}  // namespace verbena::test
