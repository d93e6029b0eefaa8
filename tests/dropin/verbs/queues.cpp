// Completion queues, channels, shared receive queues, and the life of objects.

#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <future>
#include <thread>

#include "fixture.hpp"

namespace verbena::test::ibv {
namespace {

int wait_for_event(const End& end) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(end.channel.get(), &queue, &context) != 0) {
    return errno;
  }
  EXPECT_EQ(context, &end);
  ibv_ack_cq_events(queue, 1);
  return 0;
}

TEST(Channels, AnArmedQueueRaisesOneEventAndTheDescriptorHonoursNonblock) {
  Ends ends;
  EXPECT_EQ(::fcntl(ends.b.channel->fd, F_GETFL) & O_NONBLOCK, 0);
  check(::fcntl(ends.b.channel->fd, F_SETFL, O_NONBLOCK));
  check(ibv_req_notify_cq(ends.b.queue.get(), 0));
  EXPECT_EQ(wait_for_event(ends.b), EAGAIN);
  for (int count = 0; count < 2; ++count) {
    ends.b.receive(ends.b.memory(8));
    ends.a.post(IBV_WR_SEND, ends.a.memory(8));
    EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  }
  EXPECT_TRUE(is_readable(ends.b.channel->fd, patience));
  EXPECT_EQ(wait_for_event(ends.b), 0);
  EXPECT_EQ(wait_for_event(ends.b), EAGAIN);
}

TEST(Channels, AWaitEndsWithEintrAndCanBeCancelled) {
  const End end;
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) {};
  ::sigaction(SIGUSR1, &action, nullptr);
  std::atomic<int> failure = 0;
  std::jthread interrupted([&] { failure = wait_for_event(end); });
  EXPECT_TRUE(
      eventually([&] { return ::pthread_kill(interrupted.native_handle(), SIGUSR1), failure == EINTR; }));

  if (under_sanitizer()) {
    return;  // Their stacks do not survive a cancellation.
  }
  pthread_t cancelled{};
  const auto wait = [](void* waiter) -> void* {
    return wait_for_event(*static_cast<const End*>(waiter)), nullptr;
  };
  check(::pthread_create(&cancelled, nullptr, wait, const_cast<End*>(&end)));
  ::pthread_cancel(cancelled);
  void* result = nullptr;
  ::pthread_join(cancelled, &result);
  EXPECT_EQ(result, PTHREAD_CANCELED);
}

TEST(Channels, AHandlerThatRestartsEndsNoWaitBesideOneThatDoes) {
  static std::atomic<int> restarts = 0;
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) {};
  ::sigaction(SIGUSR1, &action, nullptr);
  action.sa_handler = [](int /*signal*/) { ++restarts; };
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGUSR2, &action, nullptr);
  const Ends ends;
  check(ibv_req_notify_cq(ends.b.queue.get(), 0));
  std::atomic<int> failure = -1;
  std::jthread waiter([&] { failure = wait_for_event(ends.b); });
  EXPECT_TRUE(eventually([&] { return ::pthread_kill(waiter.native_handle(), SIGUSR2), restarts > 20; }));
  EXPECT_EQ(failure, -1);
  EXPECT_TRUE(eventually([&] { return ::pthread_kill(waiter.native_handle(), SIGUSR1), failure != -1; }));
  EXPECT_EQ(failure, EINTR);
}

TEST(Channels, DestroyingAQueueWaitsForItsEventsToBeAcknowledged) {
  End end;
  end.receive(end.memory(8));
  check(ibv_req_notify_cq(end.queue.get(), 0));
  end.connect(end.number());
  end.post(IBV_WR_SEND, end.memory(8));
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  ASSERT_TRUE(is_readable(end.channel->fd, patience));
  check(ibv_get_cq_event(end.channel.get(), &queue, &context));
  end.queue_pair.reset();
  auto destroyed = std::async(std::launch::async, [&] { return ibv_destroy_cq(end.queue.release()); });
  EXPECT_EQ(destroyed.wait_for(a_moment), std::future_status::timeout);
  ibv_ack_cq_events(queue, 1);
  EXPECT_EQ(destroyed.get(), 0);
}

TEST(Queues, AParentInUseIsBusy) {
  const End end({.shares_receives = true});
  EXPECT_EQ(ibv_destroy_cq(end.queue.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(end.shared.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(end.channel.get()), EBUSY);
  EXPECT_EQ(ibv_dealloc_pd(end.domain.get()), EBUSY);
}

TEST(Queues, AResizeKeepsWhatIsThereAndRefusesToLoseIt) {
  End end({.completions = 8});
  end.connect(end.number());
  for (std::uint64_t id = 0; id < 6; ++id) {
    end.receive(end.memory(8), id);
  }
  ASSERT_EQ(ibv_req_notify_cq(end.queue.get(), 0), 0);
  end.move_to(IBV_QPS_ERR);
  EXPECT_EQ(wait_for_event(end), 0);
  EXPECT_EQ(ibv_resize_cq(end.queue.get(), 1), EINVAL);
  EXPECT_EQ(ibv_resize_cq(end.queue.get(), 1000), 0);
  EXPECT_GE(end.queue->cqe, 1000);
  for (std::uint64_t id = 0; id < 6; ++id) {
    EXPECT_EQ(end.next().wr_id, id);
  }
}

TEST(Queues, ADestroyedQueuePairsCompletionsGoAndTheOthersStayInOrder) {
  REQUIRE_DROP_IN("mlx4 and mlx5 remove them, and Soft-RoCE does not");
  End stays({.completions = 12});
  const Memory& buffer = stays.memory(8);
  stays.move_to(IBV_QPS_ERR);
  std::uint64_t id = 0;
  // More pass through the queue than it holds, so those that were removed take no room.
  for (int round = 0; round < 4; ++round) {
    ibv_qp_init_attr attributes{
        nullptr, stays.queue.get(), stays.queue.get(), nullptr, {4, 4, 1, 1, 0}, IBV_QPT_RC, 0};
    Owned<ibv_qp> goes = owned(ibv_create_qp(stays.domain.get(), &attributes), ibv_destroy_qp);
    stays.queue_pair.swap(goes);
    stays.to_init();
    stays.move_to(IBV_QPS_ERR);
    for (int count = 0; count < 2; ++count) {
      stays.receive(buffer, 1000);
      stays.queue_pair.swap(goes);
      stays.receive(buffer, id++);
      stays.queue_pair.swap(goes);
    }
    stays.queue_pair.swap(goes);
  }
  for (std::uint64_t expected = 0; expected != id; ++expected) {
    EXPECT_EQ(stays.next().wr_id, expected);
  }
  EXPECT_TRUE(stays.stays_empty());
}

TEST(Queues, AnOverflowIsAnAsynchronousEvent) {
  End end({.completions = 1});
  end.connect(end.number());
  for (int count = 0; count < 8; ++count) {
    ASSERT_EQ(end.try_post({}, {}), 0);
  }
  EXPECT_EQ(end.next_event(), IBV_EVENT_CQ_ERR);
}

TEST(Queues, ASharedQueueReportsItsLimitAndItsQueuePairsLastRequest) {
  Ends ends({}, {.shares_receives = true});
  for (std::uint64_t id = 0; id < 3; ++id) {
    ends.b.receive(ends.b.memory(8), id);
  }
  ibv_srq_attr attributes{.max_wr = 0, .max_sge = 0, .srq_limit = 3};
  check(ibv_modify_srq(ends.b.shared.get(), &attributes, IBV_SRQ_LIMIT));
  ends.a.post(IBV_WR_SEND, ends.a.memory(8));
  EXPECT_EQ(ends.b.next().wr_id, 0);
  EXPECT_EQ(ends.b.next_event(), IBV_EVENT_SRQ_LIMIT_REACHED);
  check(ibv_query_srq(ends.b.shared.get(), &attributes));
  EXPECT_EQ(attributes.srq_limit, 0);
  ends.b.move_to(IBV_QPS_ERR);
  EXPECT_EQ(ends.b.next_event(), IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_TRUE(ends.b.stays_empty());
}

TEST(Queues, AChainStopsAtTheRequestThatIsRefused) {
  const Ends ends;
  std::array<ibv_sge, 8> elements{};
  std::array<ibv_send_wr, 3> chain{};
  chain[0].next = &chain[1];
  chain[0].send_flags = IBV_SEND_SIGNALED;
  chain[1].next = &chain[2];
  chain[1].sg_list = elements.data();
  chain[1].num_sge = elements.size();
  ibv_send_wr* refused = nullptr;
  EXPECT_NE(ibv_post_send(ends.a.queue_pair.get(), chain.data(), &refused), 0);
  EXPECT_EQ(refused, &chain[1]);
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
}

TEST(Queues, ProbingLimitsIsQuiet) {
  const End end;
  ibv_qp_init_attr attributes{.qp_context = nullptr,
                              .send_cq = end.queue.get(),
                              .recv_cq = end.queue.get(),
                              .srq = nullptr,
                              .cap = {1, 1, 1, 1, 1U << 20U},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 0};
  EXPECT_EQ(errors_of([&] {
              EXPECT_EQ(ibv_create_qp(end.domain.get(), &attributes), nullptr);
              EXPECT_EQ(ibv_create_cq(end.context.get(), INT32_MAX, nullptr, nullptr, 0), nullptr);
              ibv_alloc_dm_attr memory{.length = 64, .log_align_req = 0, .comp_mask = 0};
              EXPECT_EQ(ibv_alloc_dm(end.context.get(), &memory), nullptr);
              EXPECT_EQ(errno, EOPNOTSUPP);
            }),
            "");
}

}  // namespace
}  // namespace verbena::test::ibv
