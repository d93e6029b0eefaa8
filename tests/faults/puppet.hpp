#pragma once

#include <string>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {

/// Another process, which answers each order with a line:
///
/// | Order | The process | and answers |
/// |---|---|---|
/// | `become USER` | becomes that user | |
/// | `unshare` | enters a user namespace that maps nobody | `refused`, if it may not |
/// | `refuse CALL` | has that system call fail | |
/// | `limit COUNT` | lowers its descriptor limit | |
/// | `leave COUNT` | uses up all its descriptors but that many | |
/// | `fork` | forks a child that lives until the input ends | |
/// | `listen TRANSPORTS ADDRESS` | accepts every client, for Visit | the port |
/// | `visit TRANSPORTS PORT` | makes a Visit, and checks it | the transport and why, or the error |
/// | `held` | | its held_bytes() |
/// | `warning` | | the latest that the library logged |
///
/// Its listener waits for a handshake for longer than any test lasts.
class Puppet {
 public:
  std::string order(const std::string& line);
  /// Orders it to listen on loopback.
  std::uint16_t listen(TransportSet transports);
  std::size_t held_bytes() { return std::stoul(order("held")); }

  ChildProcess process = ChildProcess::peer("puppet");
};

/// A connection to a Puppet. If it cannot be made, the constructor throws the library's Error.
class Visit {
 public:
  Visit(TransportSet transports, std::uint16_t port);

  /// Whether writes, reads and atomics on the puppet's allocated and ordinary memory have the right results.
  [[nodiscard]] ::testing::AssertionResult works();

  Side side;

 private:
  MemoryRegion memory_;
  std::array<RemoteBuffer, 2> remote_;
  std::uint64_t seed_ = 0;
};

/// Whether the process uses next to no CPU while `wait` takes the time that it is given.
::testing::AssertionResult stays_idle(pid_t process,
                                      const std::function<void(std::chrono::milliseconds)>& wait);

/// A suite for promises that only the software device makes.
class SoftwareTest : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    REQUIRE_SOFTWARE_DEVICE();
  }

  /// Runs a peer, which gets the target, to its end. It is for what must begin or end with a process.
  static void expect_to_pass(const std::string& peer) {
    EXPECT_EQ(ChildProcess::peer(peer, {target().to_string()}).wait(4 * patience), 0);
  }
};

}  // namespace verbena::test
