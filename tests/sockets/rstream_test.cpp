// Against rdma-core's rstream, which needs a kernel RDMA device. This side uses the target's client
// transport.

#include <cstring>

#include "fixture.hpp"

namespace verbena::test {
namespace {

/// One run of rstream: `iterations` times, the client sends `count` blocks of `size`, and then the server
/// does.
struct Exchange {
  int iterations;
  int count;
  std::size_t size;
};

/// Each block is a message, but for the few that are merged, so this wraps the 16-bit credit counters.
constexpr Exchange many_small{.iterations = 1, .count = 73'000, .size = 64};
/// This wraps both sides' rings several times, at places that change.
constexpr Exchange few_large{.iterations = 2, .count = 12, .size = 100'003};

class Rstream : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    if (target().server != Transport::hardware) {
      GTEST_SKIP() << "rstream needs a kernel RDMA device";
    }
  }

  static ChildProcess start(const Exchange& exchange, const std::string& role, std::uint16_t port) {
    return ChildProcess::command({"rstream", role, target().host, "-p", std::to_string(port), "-T", "v", "-T",
                                  "b", "-I", std::to_string(exchange.iterations), "-C",
                                  std::to_string(exchange.count), "-S", std::to_string(exchange.size)});
  }

  static void configure(BasicSocket& socket, const Exchange& exchange) {
    if (exchange.size == many_small.size) {
      socket.set_option(socket_option::send_buffer_size, 1024);  // At most 16 blocks can then be merged.
      socket.set_option(socket_option::send_queue_size, 2048);
    }
  }

  /// With `-T v`, each byte is its offset in the stream.
  void transfer(Socket& socket, bool sends, int count, std::size_t size) {
    std::vector<std::byte> block(size);
    std::vector<std::byte> received(size);
    std::uint8_t& next = sends ? next_sent_ : next_received_;
    for (; count > 0 && !HasFailure(); --count) {
      for (std::byte *byte = block.data(), *end = byte + size; byte != end; ++byte) {
        *byte = static_cast<std::byte>(next++);
      }
      ASSERT_OK(sends ? socket.write_all(block, patience) : socket.read_exactly(received, patience));
      ASSERT_TRUE(sends || std::memcmp(received.data(), block.data(), size) == 0);
    }
  }

  void play(Socket& socket, bool is_client, const Exchange& exchange, ChildProcess& rstream) {
    constexpr std::size_t opening = 16;
    socket.set_option(socket_option::no_delay, true);
    transfer(socket, is_client, 1, opening);
    transfer(socket, !is_client, 1, opening);
    for (int iteration = 0; iteration < exchange.iterations; ++iteration) {
      transfer(socket, is_client, exchange.count, exchange.size);
      transfer(socket, !is_client, exchange.count, exchange.size);
    }
    EXPECT_EQ(next_read(socket), Errc::disconnected);
    EXPECT_OK(socket.close());
    const Outcome outcome = rstream.finish();
    EXPECT_EQ(outcome.status, 0) << outcome.output << outcome.errors;
  }

  void as_server(const Exchange& exchange) {
    ServerSocket listener = open_server_socket(family_of(target()), target().client);
    configure(listener, exchange);
    listener.bind(target().address());
    ChildProcess rstream = start(exchange, "-s", address_of(listener).port());
    Socket socket = listener.accept(patience);
    play(socket, false, exchange, rstream);
  }

  void as_client(const Exchange& exchange) {
    const SocketAddress free = address_of(listen_on(target()));
    ChildProcess rstream = start(exchange, "-b", free.port());
    SocketChannel socket;
    ASSERT_TRUE(eventually([&] {  // It does not say when it listens.
      configure(socket = new_client(target()), exchange);
      return !thrown_by([&] { socket.connect(free, patience); });
    }));
    play(socket, true, exchange, rstream);
  }

 private:
  std::uint8_t next_sent_ = 0;
  std::uint8_t next_received_ = 0;
};
VERBENA_ON_EVERY_TARGET(Rstream);

TEST_P(Rstream, AsClientTheRingsWrap) { as_client(few_large); }
TEST_P(Rstream, AsServerTheRingsWrap) { as_server(few_large); }
TEST_P(Rstream, AsClientTheCreditsWrap) { as_client(many_small); }
TEST_P(Rstream, AsServerTheCreditsWrap) { as_server(many_small); }

}  // namespace
}  // namespace verbena::test
