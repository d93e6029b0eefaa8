#include "provider/software/queues/completion_queue.hpp"

#include <bit>

#include "provider/device.hpp"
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

void CompletionQueue::allow_growth() noexcept {
  const base::Held lock(lock_);
  grows_ = true;
}

void CompletionQueue::move_entries(std::uint32_t capacity) {
  base::LazyArray<Completion> entries(std::bit_ceil(capacity));
  for (std::uint32_t index = 0; index < size_.load(std::memory_order_relaxed); ++index) {
    entries[index] = entries_[(head_ + index) & mask_];
  }
  entries_ = std::move(entries);
  mask_ = std::bit_ceil(capacity) - 1;
  room_ = capacity;
  head_ = 0;
}

bool CompletionQueue::resize(std::uint32_t capacity) {
  const base::Held lock(lock_);
  apply_retirements(SIZE_MAX);
  if (has_overflowed() || size_.load(std::memory_order_relaxed) > capacity) {
    return false;
  }
  move_entries(capacity);
  return true;
}

bool CompletionQueue::make_room() noexcept {
  apply_retirements(retired_.empty() ? 0 : SIZE_MAX);
  if (size_.load(std::memory_order_relaxed) < room_) {
    return true;
  }
  try {
    if (grows_ && room_ != 0 && room_ < device()->description().limits.max_completions) {
      move_entries(2 * room_);
      return true;
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): so it overflows after all.
  }
  room_ = 0;
  if (!overflowed_.exchange(true)) {
    announce(true);
  }
  return false;
}

void CompletionQueue::update_awaited() noexcept {
  awaited_.store(sleepers_ != nullptr ? Armed::for_all : armed_);
}

void CompletionQueue::announce(bool urgent) noexcept {
  if (armed_ == Armed::for_all || (armed_ == Armed::for_solicited && urgent)) {
    armed_ = Armed::no;
    update_awaited();
    on_event_ ? on_event_() : channel()->raise(events_);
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

void CompletionQueue::retire(std::uint32_t queue_pair_number, bool entries_stay) noexcept {
  const base::Held lock(lock_);
  const std::uint32_t size = size_.load(std::memory_order_relaxed);
  if (size == 0) {
    return;
  }
  try {
    retired_until_ = looked_at_ + size;
    Retirement& retirement = retired_.try_emplace(queue_pair_number, 0, true).first->second;
    retirement = {.end = retired_until_, .entries_stay = retirement.entries_stay && entries_stay};
  } catch (const std::bad_alloc&) {
    apply_retirements(SIZE_MAX);
    sift(SIZE_MAX, [&](Completion& entry) {
      return entry.queue_pair_number != queue_pair_number || entry.retire(entries_stay);
    });
  }
}

template <typename Keep>
void CompletionQueue::sift(std::size_t wanted, Keep keep) noexcept {
  const std::uint32_t size = size_.load(std::memory_order_relaxed);
  std::uint32_t seen = 0;
  std::uint32_t kept = 0;
  for (; seen != size && kept != wanted; ++seen) {
    if (Completion entry = entries_[(head_ + seen) & mask_]; keep(entry)) {
      entries_[(head_ + kept++) & mask_] = entry;
    }
  }
  // The gap closes toward those that have not been looked at.
  for (std::uint32_t index = kept; index != 0; --index) {
    entries_[(head_ + seen - kept + index - 1) & mask_] = entries_[(head_ + index - 1) & mask_];
  }
  head_ += seen - kept;
  size_.store(size - (seen - kept), std::memory_order_release);
}

// The `wanted` entries that it leaves at the front must be taken at once, unless that is all of them.
void CompletionQueue::apply_retirements(std::size_t wanted) noexcept {
  sift(wanted, [this](Completion& entry) {
    const auto found = retired_.find(entry.queue_pair_number);
    const bool applies = found != retired_.end() && looked_at_ < found->second.end;
    ++looked_at_;
    return !applies || entry.retire(found->second.entries_stay);
  });
  if (looked_at_ >= retired_until_) {
    retired_.clear();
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
