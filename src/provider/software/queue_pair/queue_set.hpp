#pragma once

#include <memory>

#include "provider/software/queue_pair/polling_queue.hpp"

namespace verbena::software {

/// The queue pairs of all its queues are also in the poll set of one more queue, the *hub*, which never gets
/// a completion. They are listed and parked there as on any shared queue, and wake the hub's wait set in
/// place of their own queue's. That set needs no arming, since a loop does not mind a wake-up with nothing
/// behind it.
class QueueSet final : public provider::QueueSet {
 public:
  explicit QueueSet(std::shared_ptr<provider::Device> device)
      : hub_(base::make_owned<PollingQueue>(std::move(device),
                                            provider::CompletionQueueSetup{.capacity = 1})) {
    hub_->open_wait_set();
    if (WaitSet* const set = hub_->wait_set()) {
      set->open_sockets();
    }
  }

  [[nodiscard]] std::array<int, 2> descriptors() const noexcept override {
    WaitSet* const set = hub_->wait_set();
    return {set != nullptr ? set->bell().descriptor() : -1, set != nullptr ? set->sockets() : -1};
  }
  void add(provider::CompletionQueue& queue, base::QueueListener& listener) override {
    static_cast<PollingQueue&>(queue).join(hub_, listener);
  }
  void remove(provider::CompletionQueue& queue) noexcept override {
    static_cast<PollingQueue&>(queue).leave_hub();
  }
  void run() noexcept override { hub_->run_as_hub(); }
  void arm() noexcept override { hub_->arm_as_hub(); }

 private:
  const std::shared_ptr<PollingQueue> hub_;
};

}  // namespace verbena::software
