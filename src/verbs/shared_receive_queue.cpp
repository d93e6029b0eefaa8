#include "verbena/verbs/shared_receive_queue.hpp"

#include <algorithm>

#include "provider/internals.hpp"
#include "provider/queues.hpp"
#include "verbs/checks.hpp"

namespace verbena {

using detail::Internals;

namespace {

std::shared_ptr<provider::SharedReceiveQueue> create_shared_queue(provider::ProtectionDomain& domain,
                                                                  const SharedReceiveQueueLimits& asked) {
  constexpr std::string_view operation = "create a shared receive queue";
  provider::Device& device = *domain.device();
  const DeviceLimits& limits = device.description().limits;
  if (limits.max_shared_receives == 0) {
    base::fail(Errc::unsupported, operation, "they are unsupported on device {}", device.description().name);
  }
  verbs::check_limit(operation, "receive slots", asked.receives, limits.max_shared_receives, device);
  verbs::check_limit(operation, "scatter/gather elements", asked.elements,
                     std::min(limits.max_elements, max_elements), device);
  return device.create_shared_receive_queue(
      domain.shared_from_this(),
      {.receives = std::max(asked.receives, 1U), .elements = std::max(asked.elements, 1U)});
}

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(const ProtectionDomain& domain, const SharedReceiveQueueLimits& limits)
    : Handle(create_shared_queue(Internals::live(domain), limits)) {}

void SharedReceiveQueue::arm_low_water(std::uint32_t level) const {
  auto& queue = Internals::live(*this);
  if (level > queue.limits().receives) {
    base::fail(Errc::invalid_argument, "arm a low-water event", "the level is {}, but the queue has {} slots",
               level, queue.limits().receives);
  }
  queue.arm_low_water(level);
}

bool SharedReceiveQueue::wait_for_low_water(Timeout timeout) const {
  const auto& queue = Internals::live(*this);
  const Deadline deadline = timeout.deadline();
  while (true) {
    const bool raised = queue.low_water().clear();
    if (queue.is_closed()) {
      queue.low_water().raise();  // For the other waiters.
      throw Error(Errc::closed, "wait for a low-water event", "the shared receive queue is closed");
    }
    if (raised || !base::wait_readable(queue.low_water().descriptor(), deadline)) {
      return raised;
    }
  }
}

int SharedReceiveQueue::descriptor() const { return Internals::live(*this).low_water().descriptor(); }
SharedReceiveQueueLimits SharedReceiveQueue::limits() const { return object().limits(); }

ProtectionDomain SharedReceiveQueue::protection_domain() const {
  return Internals::wrap<ProtectionDomain>(object().domain());
}

void SharedReceiveQueue::close() const noexcept {
  if (auto* queue = Internals::live_or_null(*this)) {
    queue->close();
  }
}

}  // namespace verbena
