#include <array>

#include "fixture.hpp"
#include "verbena/cm/connection_id.hpp"

namespace verbena::test {
namespace {

class Connecting : public TargetTest {
 protected:
  static SocketAddress closed_port() { return address_of(listen_on(target())); }
};
VERBENA_ON_EVERY_TARGET(Connecting);

TEST_P(Connecting, OneThreadConnectsAndWritesBeforeItAccepts) {
  ServerSocket listener = open_server_socket(family_of(target()), target().server);
  listener.bind(target().address());
  Socket client = open_socket(family_of(target()), target().client);
  client.connect(address_of(listener), patience);
  EXPECT_OK(client.write_all("early"));
  Socket server = listener.accept(patience);
  EXPECT_EQ(read_text(server, 5), "early");
  EXPECT_EQ(client.transport(), target().client);
  EXPECT_EQ(server.transport(), target().server);
  EXPECT_FALSE(client.transport_reason().empty());
  EXPECT_EQ(client.remote_address(), listener.local_address());
  EXPECT_EQ(server.local_address(), client.remote_address());
  EXPECT_EQ(server.remote_address(), client.local_address());
}

TEST_P(Connecting, AClientMayWriteAndCloseBeforeItIsAccepted) {
  auto listener = listen_on(target());
  auto client = dial(target(), address_of(listener));
  write_pattern(client, 200'000, 1);
  EXPECT_OK(client.close());
  auto server = listener.accept(patience).value();
  expect_pattern(server, 200'000, 1);
  EXPECT_EQ(next_read(server), Errc::disconnected);
}

TEST_P(Connecting, TheServerMaySpeakFirst) {
  auto [client, server] = connect_sockets(target());
  EXPECT_OK(server.write_all("220 ready"));
  EXPECT_EQ(read_text(client, 9), "220 ready");
}

TEST_P(Connecting, TheBacklogLimitsConnectionsThatNobodyAccepted) {
  auto listener = new_server(target());
  listener.bind(target().address(), 2);
  auto first = dial(target(), address_of(listener));
  auto second = dial(target(), address_of(listener));
  const std::error_code turned_away = thrown_by([&] { dial(target(), address_of(listener)); });
  EXPECT_TRUE(turned_away == Errc::rejected || turned_away == Errc::refused) << turned_away.message();
  auto accepted = listener.accept(patience);
  EXPECT_TRUE(dial(target(), address_of(listener)).is_connected());
}

TEST_P(Connecting, ClosingTheListenerResetsWhatNobodyAccepted) {
  auto listener = listen_on(target());
  auto client = dial(target(), address_of(listener));
  EXPECT_OK(listener.close());
  EXPECT_EQ(next_read(client), Errc::connection_reset);
}

TEST_P(Connecting, ARefusalNamesTheAddress) {
  const SocketAddress address = closed_port();
  auto client = new_client(target());
  EXPECT_ERROR(client.connect(address, patience), Errc::refused, address.to_string());
  EXPECT_ERROR(client.connect(address, patience), Errc::invalid_state);
}

TEST_P(Connecting, ARefusalSurvivesSelectsAndReads) {
  Selector selector = open_selector();
  auto client = new_client(target());
  client.set_blocking(false);
  client.connect(closed_port(), patience);
  const SelectionKey key = selector.add(client, Interest::connect);
  EXPECT_EQ(selector.select(patience).size(), 1U);
  EXPECT_EQ(selector.select(patience).size(), 1U);
  EXPECT_TRUE(key.is_ready(Interest::connect));
  EXPECT_EQ(next_read(client), Errc::refused);
  EXPECT_ERROR(client.finish_connect(), Errc::refused);
  EXPECT_ERROR(client.finish_connect(), Errc::refused);
}

TEST_P(Connecting, ANonBlockingConnectNeedsNoFurtherCall) {
  auto listener = listen_on(target());
  auto client = new_client(target());
  EXPECT_ERROR(client.finish_connect(), Errc::invalid_state);
  client.set_blocking(false);
  client.connect(address_of(listener), patience);
  EXPECT_TRUE(listener.accept(patience).has_value());
  EXPECT_TRUE(eventually([&] { return client.finish_connect(); }));
}

TEST_P(Connecting, AListenerThatNeverAnswersTimesOutOrIsGivenUpByClose) {
  const ConnectionId silent(EventChannel::create(), {.transports = target().server});
  silent.bind(target().address());
  silent.listen();
  EXPECT_ERROR(new_client(target()).connect(silent.local_address().value(), 200ms), Errc::timed_out);

  auto patient = new_client(target());
  patient.set_blocking(false);
  patient.connect(silent.local_address().value(), patience);
  patient.set_blocking(true);
  EXPECT_FALSE(patient.finish_connect(a_moment));

  auto client = new_client(target());
  auto connecting =
      in_background([&] { return thrown_by([&] { client.connect(*silent.local_address(), patience); }); });
  EXPECT_TRUE(is_blocked(connecting));
  EXPECT_OK(client.close());
  EXPECT_EQ(connecting.get(), Errc::closed);
}

TEST_P(Connecting, AClientConnectsFromTheAddressThatItBound) {
  auto listener = listen_on(target());
  auto client = new_client(target());
  client.bind(target().address());
  const SocketAddress source = address_of(client);
  EXPECT_NE(source.port(), 0);
  client.connect(address_of(listener), patience);
  EXPECT_EQ(listener.accept(patience)->remote_address(), source);
}

TEST_P(Connecting, AcceptTimesOutOrReturnsNothing) {
  auto listener = new_server(target());
  EXPECT_ERROR(listener.accept(patience), Errc::invalid_state, "bind");
  listener.bind(target().address());
  EXPECT_ERROR(listener.accept(10ms), Errc::timed_out);
  listener.set_blocking(false);
  EXPECT_FALSE(listener.accept().has_value());

  auto client = dial(target(), address_of(listener));
  std::optional<SocketChannel> accepted;
  ASSERT_TRUE(eventually([&] { return (accepted = listener.accept()).has_value(); }));
  EXPECT_TRUE(accepted->is_blocking());
}

TEST_P(Connecting, APortHasOneListener) {
  auto first = listen_on(target());
  auto second = new_server(target());
  EXPECT_ERROR(second.bind(address_of(first)), Errc::address_in_use);
  second.bind(target().address());
  EXPECT_ERROR(second.bind(target().address()), Errc::invalid_state);
}

TEST(Factories, AnAddressOfTheOtherFamilyIsAClearError) {
  EXPECT_ERROR(open_socket(AddressFamily::ipv4).connect("[::1]:7471"), Errc::invalid_argument,
               "the address is IPv6, but the socket is IPv4");
  EXPECT_ERROR(open_server_socket(AddressFamily::ipv4).bind("[::1]:0"), Errc::invalid_argument, "IPv6");
  EXPECT_ERROR(open_socket(static_cast<AddressFamily>(7)), Errc::unsupported, "family");
}

TEST(Factories, IPv6Works) {
  ServerSocket listener;
  if (thrown_by([&] { (listener = open_server_socket(AddressFamily::ipv6)).bind("[::1]:0"); })) {
    GTEST_SKIP() << "this machine has no IPv6 loopback";
  }
  Socket client = open_socket(AddressFamily::ipv6);
  EXPECT_ERROR(client.bind("127.0.0.1:0"), Errc::invalid_argument, "the socket is IPv6");
  client.connect(address_of(listener), patience);
  EXPECT_EQ(listener.accept(patience).remote_address(), client.local_address());
}

TEST(Factories, ANameStandsForItsAddressOfTheSocketsFamily) {
  ServerSocket listener = open_server_socket(AddressFamily::ipv4);
  listener.bind("localhost:0");
  Socket client = open_socket(AddressFamily::ipv4);
  client.connect({"localhost", address_of(listener).port()}, patience);
  EXPECT_EQ(client.remote_address(), listener.local_address());
}

TEST(Factories, ASocketWithNoFamilyTakesEitherUntilItIsBound) {
  for (const char* address : {"127.0.0.1:0", "[::1]:0"}) {
    ServerSocket listener = open_server_socket();
    if (thrown_by([&] { listener.bind(address); })) {
      ASSERT_STREQ(address, "[::1]:0");
      GTEST_SKIP() << "this machine has no IPv6 loopback";
    }
    Socket client = open_socket();
    client.connect(address_of(listener), patience);
    EXPECT_EQ(listener.accept(patience).remote_address(), client.local_address());
  }
  Socket bound = open_socket();
  bound.bind("127.0.0.1:0");
  EXPECT_ERROR(bound.connect("[::1]:7471"), Errc::invalid_argument, "the socket is IPv4");
}

TEST(Factories, AnUnavailableTransportGivesTheSameErrorEveryTime) {
  const std::optional<Error> missing = why_unavailable(Transport::hardware);
  if (!missing) {
    GTEST_SKIP() << "this machine has an RDMA device";
  }
  const std::size_t descriptors = descriptor_count();
  const std::size_t threads = thread_count();
  const auto family = AddressFamily::ipv4;
  for (int round = 0; round < 3; ++round) {
    EXPECT_ERROR(open_socket(family, Transport::hardware), Errc::unsupported, missing->cause());
    EXPECT_ERROR(open_server_socket(family, Transport::hardware), Errc::unsupported, missing->cause());
    EXPECT_ERROR(open_socket_channel(family, Transport::hardware), Errc::unsupported, missing->cause());
    EXPECT_ERROR(open_server_socket_channel(family, Transport::hardware), Errc::unsupported,
                 missing->cause());
    EXPECT_ERROR(open_selector(Transport::hardware), Errc::unsupported, missing->cause());
  }
  EXPECT_EQ(descriptor_count(), descriptors);
  EXPECT_EQ(thread_count(), threads);
  EXPECT_EQ(to_string(socket_option::inline_size.id), "inline_size");
  EXPECT_EQ(Socket::supported_options().size(), 10U);
  EXPECT_EQ(ServerSocket::supported_options().size(), 8U);
}

TEST(Factories, ASocketThatIsUnconnectedOrEmptySaysSo) {
  Socket socket = open_socket(AddressFamily::ipv4);
  EXPECT_EQ(next_read(socket), Errc::not_connected);
  EXPECT_EQ(socket.write_all("x").code(), Errc::not_connected);
  EXPECT_ERROR(socket.shutdown(Shutdown::both), Errc::not_connected);
  EXPECT_ERROR(socket.local_address(), Errc::invalid_state, "neither bound nor connected");
  EXPECT_ERROR(socket.remote_address(), Errc::not_connected);
  EXPECT_ERROR(socket.transport(), Errc::not_connected);
  EXPECT_FALSE(socket.error().has_value());
  EXPECT_ERROR(socket.write("x").throw_if_failed(), Errc::not_connected, "write to a socket");
  std::array<char, 1> text{};
  EXPECT_ERROR(socket.read(text).throw_if_failed(), Errc::not_connected, "read from a socket");

  Socket empty;
  EXPECT_FALSE(empty.is_open());
  EXPECT_EQ(next_read(empty), Errc::closed);
  EXPECT_ERROR(empty.connect("127.0.0.1:7471"), Errc::closed);
  EXPECT_OK(empty.close());
}

}  // namespace
}  // namespace verbena::test
