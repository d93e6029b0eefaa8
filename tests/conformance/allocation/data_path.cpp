// Posting and polling allocate nothing. A connection takes its buffers on first use, so each test runs its
// work a few times before it counts.

#include <thread>

#include "allocation_counter.hpp"
#include "support/verbs/verbs_test.hpp"

namespace verbena::test {
namespace {

class NoAllocation : public VerbsTest {
 protected:
  static std::size_t allocations_once_warm(const std::function<void()>& round) {
    const auto rounds = [&](std::size_t count) {
      while (count-- > 0) {
        round();
      }
    };
    rounds(20);
    return allocations_in([&] { rounds(scaled(500)); });
  }

  static void poll_for_one(PollCqMethod& poll) {
    const Deadline deadline = Clock::now() + patience;
    while (poll.execute().throw_if_failed() == 0 && Clock::now() < deadline) {
      std::this_thread::yield();
    }
    if (poll.completions().empty()) {
      throw std::runtime_error("no completion came");
    }
    poll.completions().front().throw_if_failed();
  }
};
VERBENA_ON_EVERY_TARGET(NoAllocation);

TEST_P(NoAllocation, TheCounterSeesTheLibrarysAllocations) {
  connect();
  EXPECT_GT(allocations_in([&] { static_cast<void>(client.sends.prepare_poll(4)); }), 0U);
}

TEST_P(NoAllocation, InPreparedPostsAndPolls) {
  for (const Placement placement : placements) {
    for (const std::size_t size : {std::size_t{8}, 100 * kib}) {
      connect(placement);
      const MemoryRegion local = client.memory(3 * size);
      const MemoryRegion remote = server.memory(size);
      std::vector chain{write({local.slice(0, 1), local.slice(1, size - 1)}, remote.remote()),
                        read(local.slice(size, size), remote.remote()),
                        send(local.slice(0, size)).signaled()};
      if (client.queue.capabilities().atomics) {
        chain.insert(chain.begin(), fetch_add(local.slice(2 * size, 8), remote.remote(), 1));
      }
      PostSendMethod post = client.queue.prepare_post_send(chain);
      PostReceiveMethod repost = server.queue.prepare_post_receive(receive(server.memory(size)));
      PollCqMethod sent = client.sends.prepare_poll(4);
      PollCqMethod received = server.receives.prepare_poll(4);

      const auto round = [&] {
        post.work_request(0).set_id(post.work_request(0).id() + 1);
        repost.execute().throw_if_failed();
        post.execute(0, 1).throw_if_failed();
        post.execute(1, post.size() - 1).throw_if_failed();
        poll_for_one(received);
        poll_for_one(sent);
      };
      EXPECT_EQ(allocations_once_warm(round), 0U) << size << " bytes";
    }
  }
}

TEST_P(NoAllocation, InOneShotPostsAndWaits) {
  connect();
  const MemoryRegion source = client.memory(64);
  const MemoryRegion inbox = server.memory(64);
  const auto round = [&] {
    server.post(receive(inbox));
    client.run(send(source));
    server.next_receive().throw_if_failed();
  };
  EXPECT_EQ(allocations_once_warm(round), 0U);
}

TEST_P(NoAllocation, InRefusedPostsAndEmptyPolls) {
  connect({.queue = {.sizes = {.receives = 4}}});
  client.post(std::vector(client.queue.limits().receives, receive()));
  PostReceiveMethod one_more = client.queue.prepare_post_receive(receive());
  PollCqMethod poll = client.receives.prepare_poll(1);
  bool as_expected = true;
  const auto round = [&] {
    as_expected = as_expected && one_more.execute().code() == Errc::queue_full && poll.execute().count() == 0;
  };
  EXPECT_EQ(allocations_once_warm(round), 0U);
  EXPECT_TRUE(as_expected);
}

}  // namespace
}  // namespace verbena::test
