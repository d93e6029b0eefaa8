#pragma once

#include <memory>

#include "provider/software/device_core.hpp"
#include "provider/software/queue_pair/polling_queue.hpp"

namespace verbena::software {

/// The completion queue of a device whose seams are in use. It is a class of its own so that no other poll
/// has to ask.
class ObservedQueue final : public PollingQueue {
 public:
  using PollingQueue::PollingQueue;

  PollResult poll(std::span<WorkCompletion> completions) noexcept override {
    const PollResult result = PollingQueue::poll(completions);
    presence_.seams().tell(happening::Polled{*this, completions.first(result.count())});
    return result;
  }
  Result request_notify(Notify which) noexcept override {
    if (which == Notify::all) {
      presence_.seams().tell(happening::Armed{*this});
    }
    return PollingQueue::request_notify(which);
  }
  Result sleep(Deadline deadline) noexcept override {
    presence_.seams().tell(happening::Waiting{nullptr});
    return PollingQueue::sleep(deadline);
  }

 private:
  Presence presence_{DeviceCore::of(device()).seams(), "a completion queue",
                     static_cast<CompletionQueue*>(this)};
};

/// A completion queue of the class that `device` needs.
inline std::shared_ptr<PollingQueue> make_completion_queue(std::shared_ptr<provider::Device> device,
                                                           provider::CompletionQueueSetup setup) {
  if (DeviceCore::of(device).seams().is_in_use()) {
    return base::make_owned<ObservedQueue>(std::move(device), std::move(setup));
  }
  return base::make_owned<PollingQueue>(std::move(device), std::move(setup));
}

}  // namespace verbena::software
