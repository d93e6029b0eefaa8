#include "provider/software/queues/shared_receive_queue.hpp"

namespace verbena::software {

detail::PostEntry<detail::ReceiveWr> SharedReceiveQueue::receive_entry() noexcept {
  return {[](void* queue, detail::ReceiveWr* chain, std::uint32_t /*count*/) noexcept {
            return static_cast<SharedReceiveQueue*>(queue)->post(chain);
          },
          this};
}

PostResult SharedReceiveQueue::post(const detail::ReceiveWr* chain) noexcept {
  if (is_inherited() || is_closed()) [[unlikely]] {
    return Errc::closed;
  }
  std::unique_lock lock(lock_);
  const PostResult result = receives_.push(chain);
  if (is_observed_) [[unlikely]] {
    for (std::size_t left = result.accepted(); left != 0; --left, chain = chain->next) {
      presence_.seams().tell(happening::SharedReceivePosted{*this, *chain});
    }
  }
  if (!waiters_.empty()) [[unlikely]] {
    lock.unlock();
    serve_waiters();
  }
  return result;
}

void SharedReceiveQueue::serve_waiters() noexcept {
  while (true) {
    std::shared_ptr<Listener> listener;
    {
      const base::Held lock(lock_);
      if (waiters_.empty() || receives_.available() == 0) {
        return;
      }
      listener = waiters_.front().listener.lock();
      auto& home = waiters_.front().member->unqueued_;
      home.splice(home.end(), waiters_, waiters_.begin());
    }
    if (listener) {
      listener->on_shared_receives_posted();
    }
  }
}

void SharedReceiveQueue::arm_low_water(std::uint32_t level) {
  const base::Held lock(lock_);
  low_water_level_ = level;
}

const Receive* SharedReceiveQueue::take(Member& member) noexcept {
  const base::Held lock(lock_);
  if (receives_.available() == 0) {
    if (!member.unqueued_.empty()) {
      member.node_ = member.unqueued_.begin();
      waiters_.splice(waiters_.end(), member.unqueued_);
    }
    return nullptr;
  }
  member.taken_ = receives_.front();
  if (member.taken_.element_count > 1) {
    std::ranges::copy(member.taken_.elements(), member.taken_elements_.begin());
    member.taken_.several = member.taken_elements_.data();
  }
  receives_.released.store(++receives_.taken, std::memory_order_relaxed);
  if (receives_.available() < low_water_level_) [[unlikely]] {
    low_water_level_ = 0;
    on_low_water_ ? on_low_water_() : low_water().raise();
  }
  return &member.taken_;
}

void SharedReceiveQueue::stop_waiting(Member& member) noexcept {
  const base::Held lock(lock_);
  if (member.unqueued_.empty()) {
    member.unqueued_.splice(member.unqueued_.end(), waiters_, member.node_);
  }
}

}  // namespace verbena::software
