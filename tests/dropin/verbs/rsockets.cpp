// The r* calls, where the stock programs do not go.

#include <netinet/tcp.h>
#include <rdma/rsocket.h>

#include <thread>

#include "fixture.hpp"

namespace verbena::test::ibv {
namespace {

TEST(Rsocket, TakesOptionsWhileAnotherThreadListens) {
  if (!is_drop_in()) {
    GTEST_SKIP() << "rdma-core's rsockets leave it to the caller to keep these calls apart";
  }
  const int socket = rsocket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  ASSERT_EQ(rbind(socket, reinterpret_cast<sockaddr*>(&address), sizeof address), 0);

  std::thread setter([socket] {
    for (int seconds = 1; seconds <= 1000; ++seconds) {
      EXPECT_EQ(rsetsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds), 0);
    }
  });
  EXPECT_EQ(rlisten(socket, 1), 0);
  setter.join();

  int seconds = 0;
  socklen_t size = sizeof seconds;
  EXPECT_EQ(rgetsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, &size), 0);
  EXPECT_EQ(seconds, 1000);
  EXPECT_EQ(rclose(socket), 0);
}

}  // namespace
}  // namespace verbena::test::ibv
