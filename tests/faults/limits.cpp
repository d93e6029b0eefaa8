// Memory is bounded by local settings, and each limit in docs/reliability.md is where it is said to be.

#include "faults/puppet.hpp"
#include "support/verbs/remote_end.hpp"
#include "verbena/verbs/shared_receive_queue.hpp"

namespace verbena::test {
namespace {

class Limits : public SoftwareTest {
 protected:
  static void expect_limit(std::uint32_t most, const std::function<void(std::uint32_t)>& ask_for) {
    EXPECT_NO_THROW(ask_for(most));
    EXPECT_ERROR(ask_for(most + 1), Errc::invalid_argument, "at most " + std::to_string(most));
  }
};
VERBENA_ON_EVERY_TARGET(Limits);

TEST_P(Limits, EachSizeOfAQueuePairIsGrantedAndOneMoreIsRefused) {
  const Listener listener(target());
  for (const auto& [size, most] : {std::pair(&QueueSizes::sends, 65'536U),
                                   {&QueueSizes::receives, 65'536U},
                                   {&QueueSizes::send_elements, 32U},
                                   {&QueueSizes::receive_elements, 32U},
                                   {&QueueSizes::inline_bytes, 1024U}}) {
    expect_limit(most, [&, field = size](std::uint32_t count) {
      SideOptions options;
      options.queue.sizes.*field = count;
      static_cast<void>(Side::resolve(target(), target().address(listener.port()), options));
    });
  }
}

TEST_P(Limits, TheLargestSharedQueuesAreGrantedAndOneMoreIsRefused) {
  connect();
  expect_limit(1U << 20U, [&](std::uint32_t count) {
    static_cast<void>(SharedReceiveQueue(client.domain, {.receives = count}));
  });
  expect_limit(1U << 24U, [&](std::uint32_t count) {
    static_cast<void>(CompletionQueue(client.id.device(), {.capacity = count}));
  });
}

TEST_P(Limits, ARequestOfOneByteTooManyIsRefusedAndTheConnectionGoesOn) {
  connect();
  const MemoryRegion memory = client.memory(8);
  const Slice too_long = Slice::raw(memory.address(), 2048 * mib + 1, memory.local_key());
  EXPECT_EQ(client.queue.post_send(send(too_long)).code(), Errc::message_too_large);
  hand_over(client, server);
}

TEST_P(Limits, AReceiverThatTakesNothingPushesBackAndDoesNotGrow) {
  constexpr std::size_t size = 8 * mib;
  for (const Placement placement : placements) {
    RemoteEnd remote(target(), placement, size);
    const std::size_t before = remote.held_bytes();
    const SendRequest message = send(remote.local.pattern(size, 2)).signaled();
    for (std::uint32_t count = remote.local.queue.limits().sends; count > 0; --count) {
      remote.local.post(message);
    }
    EXPECT_TRUE(eventually([&] { return remote.local.queue.counters().receiver_not_ready > 0; }));
    EXPECT_TRUE(stays_empty(remote.local.sends));
    EXPECT_EQ(remote.local.queue.post_send(message).code(), Errc::queue_full);
    EXPECT_LT(remote.held_bytes(), before + size / 2);

    remote.order("receive");
    EXPECT_EQ(remote.local.next_send(), succeeded(0));
  }
}

}  // namespace
}  // namespace verbena::test
