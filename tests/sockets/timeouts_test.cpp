// A timeout bounds the whole call, whatever takes the time.

#include <netinet/in.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "fixture.hpp"
#include "support/network_namespace.hpp"

namespace verbena::test {
namespace {

class Timeouts : public TargetTest {
 protected:
  static constexpr std::size_t size = 8 << 20;

  /// A call that moves `size` bytes between these never has to wait.
  static Sockets connect_with_large_buffers() {
    return connect_sockets(target(), [](BasicSocket& socket) {
      socket.set_option(socket_option::send_buffer_size, 2 * size);
      socket.set_option(socket_option::receive_buffer_size, 2 * size);
    });
  }
};
VERBENA_ON_EVERY_TARGET(Timeouts);

TEST_P(Timeouts, AWriteThatNeverWaitsStopsInTimeAndLosesNothing) {
  auto [client, server] = connect_with_large_buffers();
  const IoResult written = client.write_all(make_pattern(size, 1), 1us);
  EXPECT_EQ(written.code(), Errc::timed_out);
  EXPECT_LT(written.count(), size / 2);
  EXPECT_OK(client.close());
  expect_pattern(server, written.count(), 1);
  EXPECT_EQ(next_read(server), Errc::disconnected);
}

TEST_P(Timeouts, AReadThatNeverWaitsDoesToo) {
  auto [client, server] = connect_with_large_buffers();
  write_pattern(client, size, 2);
  EXPECT_OK(client.close());
  std::vector<std::byte> bytes(size);
  const IoResult first = server.read_exactly(bytes, 1us);
  EXPECT_EQ(first.code(), Errc::timed_out);
  EXPECT_LT(first.count(), size / 2);
  EXPECT_EQ(server.read(std::span(bytes).subspan(first.count()), patience).count(), size - first.count());
  EXPECT_TRUE(has_pattern(bytes, 2));
}

TEST_P(Timeouts, AWriteToAFastReaderEndsByItsTimeoutOrByAnotherThread) {
  constexpr std::size_t huge = std::size_t{4} << 30;
  void* const zeros = ::mmap(nullptr, huge, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(zeros, MAP_FAILED);
  const std::span bytes(static_cast<const std::byte*>(zeros), huge);
  Sockets ends = connect_sockets(target());
  auto writer = in_background([&] { return ends.client.write_all(bytes, patience).code(); });
  EXPECT_EQ(next_read(ends.server), Errc::none);
  ends.server.shutdown(Shutdown::read);
  EXPECT_EQ(ends.client.write_all(bytes, 10ms).code(), Errc::timed_out);
  EXPECT_EQ(ends.client.write_all(bytes, 0s).code(), Errc::timed_out);
  ends.client.shutdown(Shutdown::write);
  EXPECT_EQ(writer.get(), Errc::closed);
  ::munmap(zeros, huge);
}

/// Gives this process a hosts file of its own.
void use_hosts(const std::string& text) {
  const auto path = std::filesystem::temp_directory_path() / ("verbena-hosts-" + std::to_string(::getpid()));
  std::ofstream(path) << text;
  const bool mounted = ::unshare(CLONE_NEWNS) == 0 &&
                       ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                       ::mount(path.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr) == 0;
  std::filesystem::remove(path);
  ASSERT_TRUE(mounted);
}

VERBENA_PEER(connects_past_a_silent_address) {
  ASSERT_NO_FATAL_FAILURE(use_hosts("127.0.0.2 twice.test\n127.0.0.3 twice.test\n"));
  ServerSocket listener = open_server_socket();
  listener.bind({"127.0.0.3", 0});
  const Address name("twice.test", listener.local_address().port());
  const std::vector<SocketAddress> addresses = name.resolve(patience);
  ASSERT_EQ(addresses.size(), 2U);
  ASSERT_EQ(addresses.back(), listener.local_address());

  // It queues the first client and never answers. With its backlog full, it drops the next one's packets.
  const int silent = ::socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_storage storage{};
  const socklen_t length = addresses.front().to_native(storage);
  ASSERT_EQ(::bind(silent, reinterpret_cast<sockaddr*>(&storage), length), 0);
  ASSERT_EQ(::listen(silent, 0), 0);
  for (const bool blocking : {true, false}) {
    SocketChannel client = open_socket_channel({}, TransportSet(Transport::tcp));
    client.set_blocking(blocking);
    client.connect(name, 2s);
    client.set_blocking(true);
    EXPECT_TRUE(client.finish_connect());
    EXPECT_EQ(client.remote_address(), listener.local_address());
  }
}

TEST(Names, ASilentFirstAddressLeavesTimeForTheSecond) {
  if (const auto reason = NetworkNamespace::why_unavailable()) {
    GTEST_SKIP() << *reason;
  }
  const NetworkNamespace network;
  EXPECT_EQ(ChildProcess::peer("connects_past_a_silent_address", {}, {.network = &network}).wait(), 0);
}

}  // namespace
}  // namespace verbena::test
