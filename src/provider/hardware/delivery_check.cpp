#include "provider/hardware/delivery_check.hpp"

namespace verbena::hardware {

DeliveryCheck::DeliveryCheck(QueuePair& queue_pair, bool can_read) noexcept : can_read_(can_read) {
  if (!queue_pair.capabilities().confirms_delivery) {
    queue_pair.collect();
    completed_ = queue_pair.sends_retired();
  }
}

DeliveryCheck::Outcome DeliveryCheck::poll(QueuePair& queue_pair) noexcept {
  constexpr std::chrono::seconds stall_timeout(2);

  if (queue_pair.sends_confirmed() < completed_) {
    queue_pair.collect();
  }
  if (queue_pair.sends_confirmed() >= completed_ || queue_pair.state() != QueuePairState::ready) {
    return Outcome::settled;
  }
  const Deadline now = Clock::now();
  if (const std::uint64_t retired = queue_pair.sends_retired();
      std::exchange(sends_retired_, retired) != retired) {
    last_progress_ = now;
  }
  if (!can_read_ || now - last_progress_ >= stall_timeout) {
    return Outcome::unconfirmed;
  }
  queue_pair.probe(detail::SendOpcode::read);
  return Outcome::pending;
}

}  // namespace verbena::hardware
