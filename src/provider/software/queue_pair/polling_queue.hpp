#pragma once

#include "provider/software/queue_pair/poll_set.hpp"
#include "provider/software/queues/completion_queue.hpp"

namespace verbena::software {

/// A completion queue whose pollers and sleepers run the links of its active queue pairs themselves.
class PollingQueue final : public CompletionQueue {
 public:
  PollingQueue(std::shared_ptr<provider::Device> device, provider::CompletionQueueSetup setup);
  ~PollingQueue() override;

  PollResult poll(std::span<WorkCompletion> completions) noexcept override;
  Result request_notify(Notify which) noexcept override;
  Result sleep(Deadline deadline) noexcept override;

  [[nodiscard]] PollSet& poll_set() noexcept { return poll_set_; }

 private:
  PollResult drive_and_pop(std::span<WorkCompletion> completions) noexcept;

  // A hint, so races between pollers do no harm.
  std::atomic<std::uint32_t> polls_before_driving_ = 0;
  PollSet poll_set_;
};

}  // namespace verbena::software
