#include <future>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

// `server` and `other.server` draw on one pool.
class SharedReceives : public VerbsTest {
 protected:
  void SetUp() override {
    VerbsTest::SetUp();
    if (IsSkipped()) {
      return;
    }
    connect();
    if (server.id.device().limits().max_shared_receives == 0) {
      GTEST_SKIP() << "this device has no shared receive queues";
    }
    pool = SharedReceiveQueue(server.domain, {.receives = 16, .elements = 2});
    const SideOptions pooled{.domain = server.domain, .queue = {.shared_receives = pool}};
    connect({}, pooled);
    other = connect_pair(target(), {}, pooled);
  }

  void consume_one() {
    client.run(send({}));
    EXPECT_TRUE(server.next_receive().is_success());
  }

  SharedReceiveQueue pool;
  Pair other;
};
VERBENA_ON_EVERY_TARGET(SharedReceives);

TEST_P(SharedReceives, AreNotTakenByOneSidedRequests) {
  const MemoryRegion source = client.memory(8);
  for (std::size_t round = 0; round < scaled(20); ++round) {
    const MemoryRegion place = server.memory(8);  // A new key, whose first use goes through its owner.
    ASSERT_OK(pool.post_receive(receive().with_id(round)));
    EXPECT_TRUE(drain(server.receives).empty());
    client.post(write(source, place.remote()).signaled());
    EXPECT_TRUE(drain(server.receives).empty());
    ASSERT_TRUE(client.next_send().is_success());
    other.client.run(send({}));
    ASSERT_EQ(other.server.next_receive(), succeeded(round));
  }
}

TEST_P(SharedReceives, GoInOrderToWhicheverConnectionNeedsOne) {
  const MemoryRegion inbox = server.memory(4 * 100 * kib);
  for (std::uint64_t id = 0; id < 4; ++id) {
    const Slice slot = inbox.slice(id * 100 * kib, 100 * kib);
    ASSERT_OK(pool.post_receive(receive({slot.slice(0, 5), slot.slice(5, 100 * kib - 5)}).with_id(id)));
  }
  for (std::uint64_t id = 0; id < 4; ++id) {
    Side& from = id % 2 == 0 ? client : other.client;
    const Side& to = id % 2 == 0 ? server : other.server;
    const std::size_t size = id < 2 ? 20 : 100 * kib;
    from.run(send(from.pattern(size, id)));
    const WorkCompletion received = to.next_receive();
    EXPECT_EQ(received, succeeded(id));
    EXPECT_EQ(received.queue_pair_number(), to.queue.number());
    EXPECT_TRUE(has_pattern(inbox.bytes().subspan(id * 100 * kib, size), id));
  }
}

TEST_P(SharedReceives, LargeMessagesFromTwoConnectionsDoNotMix) {
  const MemoryRegion inbox = server.memory(2 * mib);
  ASSERT_OK(pool.post_receive(
      {receive(inbox.slice(0, mib)).with_id(0), receive(inbox.slice(mib, mib)).with_id(mib)}));
  client.post(send(client.pattern(mib, 1)));
  other.client.post(send(other.client.pattern(mib, 2)));
  EXPECT_TRUE(has_pattern(inbox.bytes().subspan(server.next_receive().id(), mib), 1));
  EXPECT_TRUE(has_pattern(inbox.bytes().subspan(other.server.next_receive().id(), mib), 2));
}

TEST_P(SharedReceives, ReplaceTheQueuePairsOwn) {
  EXPECT_EQ(server.queue.limits().receives, 0U);
  EXPECT_EQ(server.queue.post_receive(receive()).code(), Errc::invalid_state);
  EXPECT_ERROR(server.queue.prepare_post_receive(receive()), Errc::invalid_state, "shared");
  EXPECT_EQ(pool.protection_domain(), server.domain);
}

TEST_P(SharedReceives, HaveLimits) {
  const SharedReceiveQueueLimits granted = pool.limits();
  EXPECT_GE(granted.receives, 16U);
  EXPECT_GE(granted.elements, 2U);
  const Slice byte = server.memory(1).slice();
  EXPECT_EQ(pool.post_receive(receive(std::vector(granted.elements + 1, byte))).code(),
            Errc::too_many_elements);
  const PostResult result = pool.post_receive(std::vector(granted.receives + 1, receive()));
  EXPECT_EQ(result.code(), Errc::queue_full);
  EXPECT_EQ(result.accepted(), granted.receives);
  consume_one();
  EXPECT_OK(pool.post_receive(receive()));

  const std::uint32_t most = server.id.device().limits().max_shared_receives;
  EXPECT_ERROR(SharedReceiveQueue(server.domain, {.receives = most + 1}), Errc::invalid_argument,
               std::to_string(most));
  EXPECT_ERROR(pool.arm_low_water(granted.receives + 1), Errc::invalid_argument);
}

TEST_P(SharedReceives, SendsWaitForAnEmptyPoolToBeRefilled) {
  REQUIRE_CAPABILITY(receiver_not_ready_retry);
  client.post(send({}).signaled());
  other.client.post(send({}).signaled());
  EXPECT_TRUE(stays_empty(server.receives));
  ASSERT_OK(pool.post_receive({receive(), receive()}));
  EXPECT_EQ(server.next_receive(), succeeded(0));
  EXPECT_EQ(other.server.next_receive(), succeeded(0));
  EXPECT_EQ(client.next_send(), succeeded(0));
  EXPECT_EQ(other.client.next_send(), succeeded(0));
}

TEST_P(SharedReceives, AnIdleConnectionKeepsNoneFromABusyOne) {
  ASSERT_OK(pool.post_receive(std::vector(16, receive())));
  other.client.run(send({}));
  EXPECT_EQ(other.server.next_receive(), succeeded(0));
  for (int left = 15; left > 0; --left) {
    consume_one();
  }
}

TEST_P(SharedReceives, OutliveAConnectionThatFails) {
  ASSERT_OK(pool.post_receive({receive().with_id(1), receive().with_id(2)}));
  client.post(send(client.memory(8)));
  EXPECT_EQ(server.next_receive(), failed(1, CompletionStatus::local_length_error));
  server.id.close();
  EXPECT_TRUE(stays_empty(server.receives));
  other.client.run(send({}));
  EXPECT_EQ(other.server.next_receive(), succeeded(2));
}

TEST_P(SharedReceives, LowWaterIsReportedOnceForEachArming) {
  ASSERT_OK(pool.post_receive(std::vector(5, receive())));
  pool.arm_low_water(4);
  consume_one();
  EXPECT_FALSE(is_readable(pool.descriptor(), a_moment)) << "four are left";
  consume_one();
  EXPECT_TRUE(is_readable(pool.descriptor(), patience));
  EXPECT_TRUE(pool.wait_for_low_water(0s));
  consume_one();
  EXPECT_FALSE(pool.wait_for_low_water(a_moment));
  pool.arm_low_water(2);
  client.post(send({}));
  EXPECT_TRUE(pool.wait_for_low_water(patience));
}

TEST_P(SharedReceives, CanBePostedByAPreparedMethod) {
  const MemoryRegion inbox = server.memory(100);
  PostReceiveMethod method = pool.prepare_post_receive(receive(inbox.slice(0, 1)));
  const MemoryRegion source = client.pattern(100, 1);
  for (std::uint64_t id = 0; id < 100; ++id) {
    method.work_request(0).set_id(id);
    method.work_request(0).sge(0).set_address(inbox.address() + id);
    ASSERT_OK(method.execute());
    client.run(send(source.slice(id, 1)));
    ASSERT_EQ(server.next_receive(), succeeded(id));
  }
  EXPECT_TRUE(has_pattern(inbox.bytes(), 1));
  pool.close();
  EXPECT_FALSE(method.is_valid());
  EXPECT_EQ(method.execute().code(), Errc::closed);
}

TEST_P(SharedReceives, CloseWakesAWaiterAndRefusesMore) {
  auto waiter =
      std::async(std::launch::async, [&] { EXPECT_ERROR(pool.wait_for_low_water(forever), Errc::closed); });
  EXPECT_EQ(waiter.wait_for(10ms), std::future_status::timeout);
  pool.close();
  EXPECT_EQ(waiter.wait_for(patience), std::future_status::ready);
  EXPECT_EQ(pool.post_receive(receive()).code(), Errc::closed);
}

}  // namespace
}  // namespace verbena::test
