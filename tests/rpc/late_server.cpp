#include <sys/socket.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <iomanip>
#include <mutex>
#include <sstream>
#include <string>

#include "rpc_test.hpp"

namespace verbena::test {
namespace {

/// A TCP listener on loopback whose backlog is full, so that the kernel drops the next client's SYN.
class DeafListener {
 public:
  DeafListener() {
    sockaddr_storage storage{};
    auto* const native = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = SocketAddress::loopback(AddressFamily::ipv4).to_native(storage);
    if (::bind(listener_, native, length) != 0 || ::listen(listener_, 0) != 0 ||
        ::getsockname(listener_, native, &length) != 0 || ::connect(filler_, native, length) != 0) {
      throw std::runtime_error("cannot fill a backlog");
    }
    address = SocketAddress::from_native(*native);
  }
  DeafListener(const DeafListener&) = delete;
  DeafListener& operator=(const DeafListener&) = delete;
  ~DeafListener() {
    ::close(listener_);
    ::close(filler_);
  }

  [[nodiscard]] bool is_being_dialed() const {
    std::ostringstream syn_sent;
    syn_sent << ':' << std::hex << std::uppercase << std::setw(4) << std::setfill('0') << address.port()
             << " 02 ";
    std::ostringstream table;
    table << std::ifstream("/proc/net/tcp").rdbuf();
    return table.str().find(syn_sent.str()) != std::string::npos;
  }

  SocketAddress address;

 private:
  int listener_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  int filler_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

const ConnectionOptions both{.transports = {Transport::shm, Transport::tcp}};

TEST(RpcLateServer, AClientThatWasSettingUpGetsShm) {
  const SocketAddress address = DeafListener().address;
  RpcServer server;
  std::once_flag once;
  const auto start_server = [&](Endpoint& /*endpoint*/) {
    std::call_once(once, [&] { server.listen(address, {.connection = both}); });
  };
  const RpcClient client(
      address, patience,
      {.reconnect = RpcBackoff(), .connect = {.connection = both, .set_up = start_server}});
  EXPECT_EQ(client.endpoint()->transport(), Transport::shm);
}

// The server starts after the client has tried shm, and before its SYN is sent again.
TEST(RpcLateServer, AClientThatWasDiallingGetsShm) {
  std::future<Transport> transport;
  SocketAddress address;
  {
    const DeafListener deaf;
    address = deaf.address;
    transport = std::async(std::launch::async, [&] {
      const RpcClient client(address, patience, {.reconnect = RpcBackoff(), .connect = {.connection = both}});
      return client.endpoint()->transport();
    });
    ASSERT_TRUE(eventually([&] { return deaf.is_being_dialed(); }));
  }
  RpcServer server;
  server.listen(address, {.connection = both});
  EXPECT_EQ(transport.get(), Transport::shm);
}

}  // namespace
}  // namespace verbena::test
