// Another user never gets the shm link, and cannot keep a client from its listener.

#include <unistd.h>

#include "faults/puppet.hpp"
#include "faults/raw_socket.hpp"
#include "faults/restrictions.hpp"

namespace verbena::test {
namespace {

class OtherUsers : public ::testing::Test {
 protected:
  static constexpr TransportSet both = TransportSet(Transport::shm) | Transport::tcp;
  static constexpr const char* over_tcp = "tcp: the listener belongs to another user";

  void SetUp() override {
    if (::geteuid() != 0) {
      GTEST_SKIP() << "only root can become another user";
    }
  }

  static Puppet puppet_of(uid_t user) {
    Puppet puppet;
    puppet.order("become " + std::to_string(user));
    return puppet;
  }

  static std::string visit(Puppet& client, TransportSet transports, std::uint16_t port) {
    return client.order("visit " + transports.to_string() + ' ' + std::to_string(port));
  }
};

TEST_F(OtherUsers, GetTcpOrARefusalThatSaysWhyAndRootIsNoException) {
  for (const auto& [owner, caller] : {std::pair(some_user, another_user), {0, some_user}, {some_user, 0}}) {
    Puppet host = puppet_of(owner);
    Puppet stranger = puppet_of(caller);
    Puppet kin = puppet_of(owner);
    const std::uint16_t port = host.listen(both);
    EXPECT_EQ(visit(stranger, both, port), over_tcp);
    EXPECT_TRUE(visit(stranger, Transport::shm, port).ends_with("another user; allow the tcp transport"));
    EXPECT_TRUE(visit(kin, both, port).starts_with("shm"));
    EXPECT_EQ(stranger.process.wait() + kin.process.wait() + host.process.wait(), 0);
  }
}

TEST_F(OtherUsers, AreHungUpOnBeforeTheySpeak) {
  Puppet host = puppet_of(some_user);
  EXPECT_TRUE(RawSocket::dial(Transport::shm, host.listen(both)).is_hung_up_on());
}

// The kernel tells a client who called listen(), so the first one takes this listener for root's.
TEST_F(OtherUsers, AListenerThatHasGivenUpRootTurnsRootAwayAndThenSendsItToTcp) {
  Puppet host;
  const std::uint16_t port = host.listen(both);
  host.order("become " + std::to_string(some_user));
  EXPECT_TRUE(eventually([&] {
    try {
      EXPECT_EQ(Visit(both, port).side.id.transport(), Transport::tcp);
      return true;
    } catch (const Error& error) {
      EXPECT_TRUE(error.code() == Errc::rejected || error.code() == Errc::refused) << error.what();
      return false;
    }
  }));
}

TEST_F(OtherUsers, AreToldApartInUserNamespacesWhereAllAreNobody) {
  Puppet host = puppet_of(some_user);
  Puppet stranger = puppet_of(another_user);
  if (host.order("unshare") + stranger.order("unshare") != "") {
    GTEST_SKIP() << "this process may not make a user namespace";
  }
  EXPECT_EQ(visit(stranger, both, host.listen(both)), over_tcp);
}

// A client tries the name of the exact address first, and a wildcard listener leaves that one free.
TEST_F(OtherUsers, GainNothingByTakingAListenersNameEvenWithAFullBacklog) {
  Puppet host = puppet_of(some_user);
  Puppet kin = puppet_of(some_user);
  const std::uint16_t port = port_from_line(host.order("listen shm,tcp 0.0.0.0:0"));
  const RawSocket squatter = RawSocket::squat(port);
  EXPECT_TRUE(visit(kin, both, port).starts_with("shm"));
  ASSERT_FALSE(RawSocket::dial(Transport::shm, port));
  EXPECT_EQ(visit(kin, both, port), "tcp: the listener's shm socket stays busy");
}

}  // namespace
}  // namespace verbena::test
