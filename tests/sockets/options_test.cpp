#include <limits>

#include "fixture.hpp"

namespace verbena::test {
namespace {

namespace option = socket_option;

class Options : public TargetTest {
 protected:
  static void expect_transfer(Sockets sockets, std::size_t size) {
    auto writer = in_background([&] { write_pattern(sockets.client, size, 3); });
    expect_pattern(sockets.server, size, 3);
    writer.get();
    EXPECT_OK(sockets.server.write_all("ok"));
    EXPECT_EQ(read_text(sockets.client, 2), "ok");
  }
};
VERBENA_ON_EVERY_TARGET(Options);

TEST_P(Options, TheFourMistakesAreFourErrors) {
  auto listener = new_server(target());
  EXPECT_ERROR(listener.set_option(option::no_delay, true), Errc::unsupported, "no_delay");
  EXPECT_ERROR(listener.option(option::linger), Errc::unsupported, "linger");
  EXPECT_ERROR(listener.set_option(option::inline_size, -1), Errc::invalid_argument, "-1");
  listener.bind(target().address());
  EXPECT_ERROR(listener.set_option(option::send_queue_size, 64), Errc::invalid_state, "too late");

  auto client = dial(target(), address_of(listener));
  EXPECT_ERROR(client.set_option(option::linger, -1ms), Errc::invalid_argument);
  EXPECT_ERROR(client.set_option(option::receive_buffer_size, 4096), Errc::invalid_state);
  EXPECT_ERROR(client.set_option(option::reuse_address, false), Errc::invalid_state);
  client.set_option(option::no_delay, true);
  client.set_option(option::linger, 20s);
  EXPECT_TRUE(client.option(option::no_delay));
  EXPECT_EQ(client.option(option::linger), 20s);
  EXPECT_OK(client.close());
  EXPECT_ERROR(client.set_option(option::no_delay, true), Errc::closed);
  EXPECT_ERROR(client.option(option::no_delay), Errc::closed);
}

TEST_P(Options, ValuesReadBackAndAcceptedSocketsInheritThem) {
  const auto [client, server] = connect_sockets(target(), [](BasicSocket& socket) {
    socket.set_option(option::send_queue_size, 100);
    socket.set_option(option::receive_queue_size, 101);
    socket.set_option(option::inline_size, 2000);
    socket.set_option(option::send_buffer_size, 30'000);
    socket.set_option(option::receive_buffer_size, 40'001);
    socket.set_option(option::reuse_address, false);
    socket.set_option(option::keepalive, 3s);
    socket.set_option(option::crc, false);
  });
  for (const Socket* socket : {&client, &server}) {
    EXPECT_EQ(socket->option(option::send_queue_size), 100);
    EXPECT_EQ(socket->option(option::receive_queue_size), 101);
    EXPECT_EQ(socket->option(option::inline_size), 2000);
    EXPECT_EQ(socket->option(option::send_buffer_size), 30'000);
    EXPECT_EQ(socket->option(option::receive_buffer_size), 40'001);
    EXPECT_FALSE(socket->option(option::reuse_address));
    EXPECT_EQ(socket->option(option::keepalive), 3s);
    EXPECT_FALSE(socket->option(option::crc));
    EXPECT_FALSE(socket->option(option::no_delay));
  }
}

TEST_P(Options, AskingForTheLargestBufferDoesNotShrinkIt) {
  auto client = new_client(target());
  const int before = client.option(option::send_buffer_size);
  client.set_option(option::send_buffer_size, std::numeric_limits<int>::max());
  EXPECT_GT(client.option(option::send_buffer_size), before);
}

TEST_P(Options, BufferSizesBoundWhatAWriterGetsAhead) {
  auto [client, server] = connect_sockets(target(), [](BasicSocket& socket) {
    socket.set_option(option::send_buffer_size, 4096);
    socket.set_option(option::receive_buffer_size, 2048);
  });
  EXPECT_OK(client.write_all(make_pattern(4096 + 2048, 1), patience));
  EXPECT_EQ(client.write_all("x", a_moment).code(), Errc::timed_out);
}

TEST_P(Options, EveryInlineSizeWorks) {
  for (const int size : {0, 1, 4, 64}) {
    expect_transfer(
        connect_sockets(target(), [&](BasicSocket& socket) { socket.set_option(option::inline_size, size); }),
        1 << 20);
  }
}

TEST_P(Options, SizesBeyondTheDeviceAreLowered) {
  const auto too_large = [](BasicSocket& socket) {
    for (const auto size : {option::send_queue_size, option::receive_queue_size, option::inline_size}) {
      socket.set_option(size, std::numeric_limits<int>::max());
    }
  };
  expect_transfer(connect_sockets(target(), too_large), 100'000);
}

TEST_P(Options, TheSmallestSizesWork) {
  expect_transfer(connect_sockets(target(), use_smallest_sizes), 100'000);
}

}  // namespace
}  // namespace verbena::test
