// A kernel that is short of memory fails a receive and keeps the data. The peer has not died.

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "support/verbs/verbs_test.hpp"

namespace {

std::atomic<int> receives_to_fail = 0;

}  // namespace

// These take the place of the C library's.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t recvmsg(int socket, msghdr* message, int flags) {
  if (receives_to_fail > 0 && receives_to_fail-- % 4 != 0) {
    errno = ENOMEM;
    return -1;
  }
  return ::syscall(SYS_recvmsg, socket, message, flags);
}

extern "C" ssize_t recv(int socket, void* bytes, std::size_t size, int flags) {
  iovec piece{.iov_base = bytes, .iov_len = size};
  msghdr message{};
  message.msg_iov = &piece;
  message.msg_iovlen = 1;
  return ::recvmsg(socket, &message, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace verbena::test {
namespace {

class NoKernelMemory : public VerbsTest {
 protected:
  void TearDown() override {
    receives_to_fail = 0;
    VerbsTest::TearDown();
  }
};
VERBENA_ON_EVERY_TARGET(NoKernelMemory);

TEST_P(NoKernelMemory, AReceiveThatFailsIsTriedAgain) {
  REQUIRE_SOFTWARE_DEVICE();
  constexpr int plenty = 1'000'000'000;
  receives_to_fail = plenty;
  connect();
  const MemoryRegion inbox = server.memory(mib);
  server.post(receive(inbox));
  client.run(send(client.pattern(mib, 1)));
  EXPECT_EQ(server.next_receive(), succeeded(0));
  EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
  EXPECT_LT(receives_to_fail, plenty - 4);
}

}  // namespace
}  // namespace verbena::test
