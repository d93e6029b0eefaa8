// How drivers make and end queue pairs.

#include <cerrno>

#include "hardware/adapters/adapter_test.hpp"
#include "sockets/fixture.hpp"

namespace verbena::test {
namespace {

class QueuePairs : public AdapterTest {
 protected:
  static Side unconnected(const QueueSizes& sizes) {
    return Side::resolve(target(), target().address(7471), {.queue = {.sizes = sizes}});
  }
};
VERBENA_ON_EVERY_TARGET(QueuePairs);

TEST_P(QueuePairs, TooDeepASendQueueIsToldTheDepthThatFits) {
  REQUIRE_HABIT(send_queue_blocks);
  EXPECT_ERROR(unconnected({.sends = 9000, .send_elements = 1, .inline_bytes = 64}), Errc::invalid_argument,
               "allows at most 6552");
  EXPECT_EQ(unconnected({.sends = 6552, .send_elements = 1, .inline_bytes = 64}).queue.limits().sends, 6552U);
  EXPECT_ERROR(unconnected({.sends = 8000, .send_elements = 1, .inline_bytes = 64}), Errc::invalid_argument,
               "at most 60 with 8000 send slots");
}

TEST_P(QueuePairs, ASocketSettlesForTheDepthThatFits) {
  REQUIRE_HABIT(send_queue_blocks);
  Sockets sockets = connect_sockets(
      target(), [](BasicSocket& socket) { socket.set_option(socket_option::send_queue_size, 12000); });
  ASSERT_OK(sockets.client.write_all("deep"));
  EXPECT_EQ(read_text(sockets.server, 4), "deep");
}

TEST_P(QueuePairs, TheInlineLimitIsFoundThoughTheDriverSetsNoErrno) {
  REQUIRE_HABIT(no_errno);
  const EventChannel events = EventChannel::create();
  const ConnectionId id(events, {.transports = Transport::hardware});
  id.resolve_address(target().address(7471), patience);
  await_event(events, EventType::address_resolved);
  const ProtectionDomain domain(id.device());
  const QueuePairOptions options{.send_completions = CompletionQueue(id.device()),
                                 .sizes = {.inline_bytes = 128}};
  errno = ENOENT;
  EXPECT_ERROR(id.create_queue_pair(domain, options), Errc::invalid_argument, "128 inline bytes");
}

TEST_P(QueuePairs, ASharedReceiveThatWasBeingFilledIsReported) {
  REQUIRE_HABIT(late_last_wqe);
  REQUIRE_IWARP(false);
  const SharedReceiveQueue pool = connect_with_shared_receives();
  ASSERT_OK(pool.post_receive(receive(server.memory(8)).with_id(5)));
  adapter::stall_next_receive(*server.queue.native_handle());
  client.run(send(client.memory(8)));
  server.id.close();
  const std::vector<WorkCompletion> reported = drain(server.receives);
  ASSERT_EQ(reported.size(), 1U);
  EXPECT_EQ(reported.front(), flushed(5));
}

TEST_P(QueuePairs, APostThatIsRefusedDuringAnOrderlyCloseIsOnlyFlushed) {
  REQUIRE_IWARP(true);
  connect();
  adapter::refuse_posts(*server.queue.native_handle(), true);
  server.post(receive().with_id(1));
  EXPECT_EQ(server.next_receive(), flushed(1));
  EXPECT_FALSE(server.queue.error());
}

TEST_P(QueuePairs, AnyOtherRefusalIsAnError) {
  connect();
  adapter::refuse_posts(*server.queue.native_handle(), false);
  server.post(receive().with_id(1));
  EXPECT_EQ(server.next_receive(), flushed(1));
  EXPECT_ERROR(throw server.queue.error().value(), CompletionStatus::local_operation_error,
               "refused a request");
}

}  // namespace
}  // namespace verbena::test
