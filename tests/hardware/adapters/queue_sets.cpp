// An adapter has one interrupt for each queue. An event loop, a sleeping thread and the library's own thread
// all want it, and none of them may take it from another.

#include <future>

#include "hardware/adapters/adapter_test.hpp"
#include "verbs/queue_set.hpp"

namespace verbena::test {
namespace {

class QueueSets : public AdapterTest, public base::QueueListener {
 protected:
  void SetUp() override {
    AdapterTest::SetUp();
    if (IsSkipped()) {
      return;
    }
    connect();
    const ProtectionDomain domain = server.domain;
    service_ = verbs::open_service_channel(domain.device());
    queue_ = CompletionQueue(domain.device(), {.channel = service_});
    connect({}, {.domain = domain, .queue = {.receive_completions = queue_}});
  }

  void on_completions() noexcept override {}

  void send_one() {
    server.post(receive({}));
    client.run(send({}));
  }

  CompletionChannel service_;
  CompletionQueue queue_;
  int descriptor_ = -1;
  verbs::QueueSet set_{[this](int descriptor) { descriptor_ = descriptor; }};
};
VERBENA_ON_EVERY_TARGET(QueueSets);

TEST_P(QueueSets, TheLibrarysThreadLeavesALoopItsInterrupt) {
  set_.add(queue_, *this);
  // A loop that the machine holds up for a few milliseconds does have its interrupt taken for it.
  EXPECT_TRUE(eventually([&] {
    set_.run();
    drain(queue_);
    set_.arm();
    send_one();
    return is_readable(descriptor_, a_moment) && queue_.request_notify(Notify::solicited) &&
           is_readable(descriptor_);
  }));
  set_.remove(queue_);
}

TEST_P(QueueSets, AQueueThatLeavesItsLoopUnderASleeperGoesBackToTheLibrarysThread) {
  set_.add(queue_, *this);
  auto sleeper = std::async(std::launch::async, [&] { return next_completion(queue_, WaitMode::sleep); });
  EXPECT_EQ(sleeper.wait_for(a_moment), std::future_status::timeout);
  set_.remove(queue_);
  send_one();
  EXPECT_TRUE(sleeper.get().is_success());

  EXPECT_OK(queue_.request_notify());
  send_one();
  EXPECT_EQ(service_.get_event(patience), queue_);
}

}  // namespace
}  // namespace verbena::test
