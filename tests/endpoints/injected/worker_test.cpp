#include <thread>

#include "endpoints/completion_worker.hpp"
#include "endpoints/fixture.hpp"

namespace verbena::test {
namespace {

/// The test's thread stands in for the group's loop.
class CompletionThread : public ::testing::Test {
 protected:
  using Member = std::shared_ptr<detail::CompletionWorker::Member>;

  void TearDown() override { worker.finish(); }

  Member reserve() {
    auto member = std::make_shared<detail::CompletionWorker::Member>();
    member->endpoint = std::make_shared<EchoEndpoint>();
    member->reservation = worker.queues().reserve(Device::software(), 8, 0);
    return member;
  }
  void start() {
    thread_ = std::jthread([this] { worker.run(); });
  }
  std::future<void> attach_in_background(const Member& member, std::uint32_t number) {
    return std::async(std::launch::async, [this, member, number] { worker.attach(member, number); });
  }

  detail::CompletionWorker worker{{}, {}};

 private:
  std::jthread thread_;
};

TEST_F(CompletionThread, IsAwaitedBeforeAQueuePairNumberIsUsedAgain) {
  worker.attach(reserve(), 7);
  const auto attached = attach_in_background(reserve(), 7);
  EXPECT_EQ(attached.wait_for(a_moment), std::future_status::timeout);
  start();
  EXPECT_EQ(attached.wait_for(patience), std::future_status::ready);
}

// As when one of its callbacks destroys the group, and so waits for the loop.
TEST_F(CompletionThread, ThatIsHeldUpIsNotAwaitedForAClosedEndpoint) {
  worker.attach(reserve(), 7);
  const Member second = reserve();
  const auto attached = attach_in_background(second, 7);
  second->endpoint->close();
  EXPECT_EQ(attached.wait_for(patience), std::future_status::ready);
  start();
}

TEST_F(CompletionThread, ClosesAnEndpointWhoseQueueFailedBeforeItWasAttached) {
  const Member early = reserve();
  const Member late = reserve();
  worker.attach(early, 1);
  early->reservation.account->queue.close();
  start();
  ASSERT_TRUE(eventually([&] { return early->endpoint->is_closed(); }));
  worker.attach(late, 2);
  EXPECT_TRUE(eventually([&] { return late->endpoint->is_closed(); }));
}

}  // namespace
}  // namespace verbena::test
