#include "provider/software/connect/dial_queue.hpp"

namespace verbena::software {

DialQueue::Ticket::Ticket(DialQueue& queue, const SocketAddress& address, const Watch& watch)
    : queue_(queue), watch_(watch), target_(queue.targets_.try_emplace(address).first) {
  constexpr std::uint32_t most_under_way = 16;
  Target& target = target_->second;
  has_turn_ = target.under_way < most_under_way;
  if (has_turn_) {
    ++target.under_way;
  } else {
    target.waiting.splice(target.waiting.end(), own_node_);
  }
}

DialQueue::Ticket::~Ticket() {
  Target& target = target_->second;
  if (is_connected_) {
    --target.connected;
    target.heard = Clock::now();
  }
  if (!has_turn_) {
    target.waiting.erase(place_);
  } else if (!target.waiting.empty()) {
    Ticket& next = *target.waiting.front();
    target.waiting.pop_front();
    next.has_turn_ = true;
    next.watch_.set_timer(DeviceTimer::ready, Deadline());
  } else if (--target.under_way == 0) {
    queue_.targets_.erase(target_);
  }
}

void DialQueue::Ticket::note_connected() noexcept {
  is_connected_ = true;
  ++target_->second.connected;
}

Deadline DialQueue::Ticket::latest_sign_of_life() const noexcept {
  return target_->second.connected != 0 ? Clock::now() : target_->second.heard;
}

}  // namespace verbena::software
