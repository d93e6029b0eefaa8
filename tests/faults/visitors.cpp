// A listener goes on serving good clients, whatever else comes to it, and keeps little for the others.

#include <deque>

#include "faults/dice.hpp"
#include "faults/puppet.hpp"
#include "faults/raw_socket.hpp"
#include "faults/restrictions.hpp"

namespace verbena::test {
namespace {

class Visitors : public SoftwareTest {
 protected:
  static std::deque<RawSocket> silent_crowd(std::uint16_t port, std::size_t count) {
    std::deque<RawSocket> crowd;
    while (crowd.size() < count) {
      crowd.push_back(RawSocket::dial(target().server, port));
      EXPECT_TRUE(crowd.back());
    }
    return crowd;
  }

  SoftLimit many_descriptors{RLIMIT_NOFILE, 4096};
};
VERBENA_ON_EVERY_TARGET(Visitors);

TEST_P(Visitors, HttpAndRandomBytesEndOnlyTheirOwnConnections) {
  Puppet host;
  const std::uint16_t port = host.listen(target().server);
  Visit before(target().client, port);

  constexpr std::string_view request = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
  const RawSocket browser = RawSocket::dial(target().server, port);
  browser.say(std::as_bytes(std::span(request)));
  EXPECT_TRUE(browser.is_hung_up_on());
  Dice dice(random_seed());
  for (std::size_t count = scaled(200); count > 0; --count) {
    const RawSocket noise = RawSocket::dial(target().server, port);
    noise.say(make_pattern(20 + dice.magnitude(14), dice.any()));  // As long as the shortest greeting.
    ASSERT_TRUE(noise.is_hung_up_on());
  }

  EXPECT_TRUE(before.works());
  EXPECT_TRUE(Visit(target().client, port).works());
  EXPECT_EQ(host.process.wait(), 0);
}

TEST_P(Visitors, AThousandThatSayNothingKeepNobodyOutAndCostLittle) {
  Puppet host;
  const std::uint16_t port = host.listen(target().server);
  Visit before(target().client, port);
  const std::size_t descriptors = descriptor_count(host.process.pid());
  const std::size_t held = host.held_bytes();
  {
    const auto crowd = silent_crowd(port, 1000);
    Visit after(target().client, port);
    EXPECT_LE(descriptor_count(host.process.pid()),
              descriptors + ConnectionOptions().max_pending_handshakes + 1);
    EXPECT_TRUE(under_sanitizer() || host.held_bytes() < held + 16 * mib);
    EXPECT_TRUE(after.works());
    EXPECT_TRUE(before.works());
  }
  EXPECT_TRUE(eventually([&] { return descriptor_count(host.process.pid()) <= descriptors; }));
  EXPECT_EQ(host.process.wait(), 0);
}

TEST_P(Visitors, ThatSayNothingCannotUseUpTheDescriptors) {
  Puppet host;
  host.order("limit 200");
  const std::uint16_t port = host.listen(target().server);
  const auto crowd = silent_crowd(port, 220);
  EXPECT_TRUE(Visit(target().client, port).works());
  EXPECT_LT(descriptor_count(host.process.pid()), 100U);
  EXPECT_EQ(host.process.wait(), 0);
}

TEST_P(Visitors, OneBeyondThePendingLimitPushesOutOnlyTheOldest) {
  const Listener listener(target(), {.handshake_timeout = 1h, .max_pending_handshakes = 4});
  const auto crowd = silent_crowd(listener.port(), 5);
  EXPECT_TRUE(crowd.front().is_hung_up_on());
  EXPECT_FALSE(crowd.at(1).is_hung_up_on(a_moment));
}

TEST_P(Visitors, ThatSayNothingAreHungUpOnWhenTheirTimeIsUp) {
  const Listener listener(target(), {.handshake_timeout = a_moment});
  const Deadline earliest = Clock::now() + a_moment;
  EXPECT_TRUE(silent_crowd(listener.port(), 1).front().is_hung_up_on());
  EXPECT_GE(Clock::now(), earliest);
  EXPECT_FALSE(listener.events.get_event(0s));
}

}  // namespace
}  // namespace verbena::test
