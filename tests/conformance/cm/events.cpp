// The event channel.

#include <future>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class Events : public VerbsTest {
 protected:
  ConnectionId resolving(const Listener& listener) {
    ConnectionId id(events, {.transports = target().client});
    id.resolve_address(target().address(listener.port()), patience);
    return id;
  }

  EventChannel events = EventChannel::create();
};
VERBENA_ON_EVERY_TARGET(Events);

TEST_P(Events, TheDescriptorIsReadableExactlyWhileOneWaits) {
  const Listener listener(target());
  EXPECT_FALSE(is_readable(events.descriptor()));
  const ConnectionId id = resolving(listener);
  ASSERT_TRUE(is_readable(events.descriptor(), patience));
  EXPECT_EQ(events.get_event(0s).value().type, EventType::address_resolved);
  EXPECT_FALSE(is_readable(events.descriptor()));

  id.resolve_route();
  ASSERT_TRUE(is_readable(events.descriptor(), patience));
  id.close();
  EXPECT_FALSE(events.get_event(0s));
  EXPECT_FALSE(is_readable(events.descriptor()));
}

TEST_P(Events, AContextFindsTheStateOfEachId) {
  const Listener listener(target());
  const std::array ids{resolving(listener), resolving(listener), resolving(listener)};
  EXPECT_EQ(ids[0].context(), 0U);
  for (std::size_t index = 0; index < ids.size(); ++index) {
    ids.at(index).set_context(index);
  }
  for (std::size_t taken = 0; taken < ids.size(); ++taken) {
    const ConnectionEvent event = await_event(events, EventType::address_resolved);
    EXPECT_EQ(event.id, ids.at(event.id.context()));
    EXPECT_FALSE(event.listener);
  }
}

TEST_P(Events, ClosingTheChannelRejectsTheRequestsInIt) {
  const Listener listener(target());
  client = Side::resolve(target(), target().address(listener.port()));
  client.id.connect(patience);
  ASSERT_TRUE(is_readable(listener.events.descriptor(), patience));
  listener.events.close();
  EXPECT_TRUE(client.await(EventType::rejected).error);
}

TEST(EventChannels, AWaitLastsItsTime) {
  const EventChannel events = EventChannel::create();
  EXPECT_FALSE(events.get_event(0s));
  const Deadline deadline = Clock::now() + 20ms;
  EXPECT_FALSE(events.get_event(deadline));
  EXPECT_GE(Clock::now(), deadline);
}

TEST(EventChannels, CloseWakesEveryWaiter) {
  const EventChannel events = EventChannel::create();
  const auto wait = [&] { EXPECT_ERROR(events.get_event(forever), Errc::closed); };
  std::array waiters{std::async(std::launch::async, wait), std::async(std::launch::async, wait)};
  EXPECT_EQ(waiters[1].wait_for(10ms), std::future_status::timeout);
  events.close();
  events.close();
  for (const auto& waiter : waiters) {
    EXPECT_EQ(waiter.wait_for(patience), std::future_status::ready);
  }
}

}  // namespace
}  // namespace verbena::test
