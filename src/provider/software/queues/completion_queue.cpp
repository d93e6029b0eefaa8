#include "provider/software/queues/completion_queue.hpp"

#include <bit>

#include "provider/software/queues/sleeper.hpp"

namespace verbena::software {

CompletionQueue::CompletionQueue(std::shared_ptr<provider::Device> device,
                                 provider::CompletionQueueSetup setup)
    : provider::CompletionQueue(std::move(device), std::move(setup)),
      entries_(std::bit_ceil(this->setup().capacity)),
      mask_(std::bit_ceil(this->setup().capacity) - 1),
      room_(this->setup().capacity) {}

CompletionQueue::~CompletionQueue() {
  if (channel() != nullptr) {
    channel()->forget(events_);
  }
}

CompletionChannel* CompletionQueue::channel() const noexcept {
  return static_cast<CompletionChannel*>(setup().channel.get());
}

void CompletionQueue::overflow() noexcept {
  room_ = 0;
  if (!overflowed_.exchange(true)) {
    announce(true);
  }
}

void CompletionQueue::update_awaited() noexcept {
  awaited_.store(sleepers_ != nullptr ? Armed::for_all : armed_);
}

void CompletionQueue::announce(bool urgent) noexcept {
  if (armed_ == Armed::for_all || (armed_ == Armed::for_solicited && urgent)) {
    armed_ = Armed::no;
    update_awaited();
    channel()->raise(events_);
  }
  for (Sleeper* sleeper = sleepers_; sleeper != nullptr; sleeper = sleeper->next) {
    sleeper->wake();
  }
}

void CompletionQueue::wake() noexcept {
  const base::Held lock(lock_);
  for (Sleeper* sleeper = sleepers_; sleeper != nullptr; sleeper = sleeper->next) {
    sleeper->wake();
  }
}

void CompletionQueue::forget(const std::atomic<Position>& released) noexcept {
  const base::Held lock(lock_);
  for (std::uint32_t index = 0; index < size_.load(std::memory_order_relaxed); ++index) {
    if (Completion& entry = entries_[(head_ + index) & mask_]; entry.released == &released) {
      entry.released = nullptr;
    }
  }
}

void CompletionQueue::arm(Notify which) noexcept {
  const base::Held lock(lock_);
  armed_ = std::max(armed_, which == Notify::all ? Armed::for_all : Armed::for_solicited);
  update_awaited();
}

bool CompletionQueue::add_sleeper(Sleeper& sleeper) noexcept {
  const base::Held lock(lock_);
  if (has_entries() || has_overflowed() || is_woken()) {
    return false;
  }
  sleeper.next = std::exchange(sleepers_, &sleeper);
  update_awaited();
  return true;
}

void CompletionQueue::remove_sleeper(Sleeper& sleeper) noexcept {
  const base::Held lock(lock_);
  Sleeper** link = &sleepers_;
  while (*link != &sleeper) {
    link = &(*link)->next;
  }
  *link = sleeper.next;
  update_awaited();
}

}  // namespace verbena::software
