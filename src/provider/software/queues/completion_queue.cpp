#include "provider/software/queues/completion_queue.hpp"

#include <bit>

#include "base/logging.hpp"
#include "provider/device.hpp"
#include "provider/software/queues/sleeper.hpp"

namespace verbena::software {

CompletionQueue::CompletionQueue(std::shared_ptr<provider::Device> device,
                                 provider::CompletionQueueSetup setup)
    : provider::CompletionQueue(std::move(device), std::move(setup)),
      entries_(std::bit_ceil(this->setup().capacity)),
      mask_(std::bit_ceil(this->setup().capacity) - 1),
      room_(this->setup().capacity) {
  if (channel() != nullptr) {
    channel()->join();
  }
}

CompletionQueue::~CompletionQueue() {
  leave_channel();
  if (own_wait_set_) {
    own_wait_set_->close();
  }
}

std::uint64_t CompletionQueue::leave_channel() noexcept {
  const base::Held lock(lock_);
  armed_ = Armed::no;
  update_waiters();
  return channel() != nullptr ? channel()->leave(events_) : 0;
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
      DeviceCore::of(device()).seams().tell(happening::Outgrown{*this});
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

void CompletionQueue::update_waiters() noexcept {
  Bell::Name bell = Bell::nobody;
  for (const Sleeper* sleeper = sleepers_; sleeper != nullptr && bell == Bell::nobody;
       sleeper = sleeper->next) {
    bell = sleeper->bell();
  }
  is_watched_ = armed_ != Armed::no || sleepers_ != nullptr || listener_ != nullptr;
  sleepers_bell_.store(bell);
  is_awaited_.store(sleepers_ != nullptr || is_awaited_by_loop_ ||
                    (armed_ == Armed::for_all && attendants_ == 0));

  if (own_wait_set_) {
    const bool is_slept_on = bell != Bell::nobody;
    const bool is_attended = is_slept_on || (attendants_ != 0 && sleepers_ == nullptr) || preparers_ != 0;
    const bool is_unheard = is_watched_ && !is_attended;
    // What the channel shows stays there until the event, since the program may have seen it readable.
    const bool may_show = armed_ == Armed::for_all && channel() != nullptr;
    const bool shows_bell = may_show && (own_wait_set_->bell_listeners().channel ||
                                         (preparers_ == 0 && own_wait_set_->bell().stale_rings == 0));
    const bool shows_sockets = may_show && channel()->shows_sockets() &&
                               (own_wait_set_->socket_listeners().channel || preparers_ == 0);
    // A peer on shm reports that it is kept waiting. One on tcp cannot, so the device thread backs those up.
    own_wait_set_->set_listeners(
        {.channel = shows_bell, .device_thread = is_unheard && !shows_bell},
        {.channel = shows_sockets,
         .device_thread = (is_unheard && !shows_sockets) || (is_deserted_ && !is_slept_on)});
  }
}

void CompletionQueue::note_visit() noexcept {
  was_visited_.store(true, std::memory_order_relaxed);
  if (WaitSet* const set = wait_set();
      is_deserted_.load(std::memory_order_relaxed) && set != nullptr && set->has_had_socket()) {
    const base::Held lock(lock_);
    is_deserted_ = false;
    update_waiters();
    set->set_tick();
  }
}

void CompletionQueue::set_listener(base::QueueListener* listener) noexcept {
  const base::Held lock(lock_);
  listener_ = listener;
  update_waiters();
}

void CompletionQueue::tell_listener() noexcept {
  const base::Held lock(lock_);
  if (listener_ != nullptr) {
    listener_->on_completions();
  }
}

void CompletionQueue::set_awaited_by_loop(bool is_awaited) noexcept {
  const base::Held lock(lock_);
  is_awaited_by_loop_ = is_awaited;
  update_waiters();
}

void CompletionQueue::on_tick() noexcept {
  if (was_visited_.exchange(false, std::memory_order_relaxed)) {
    return wait_set()->set_tick();
  }
  const base::Held lock(lock_);
  is_deserted_ = true;
  update_waiters();
}

void CompletionQueue::update_listeners() noexcept {
  const base::Held lock(lock_);
  update_waiters();
}

void CompletionQueue::open_wait_set() noexcept try {
  if (wait_set() != nullptr) {
    return;
  }
  const auto call = [weak = weak_from_this()](void (CompletionQueue::*member)() noexcept) {
    return [weak, member] {
      if (const auto self = weak.lock()) {
        (static_cast<CompletionQueue&>(*self).*member)();
      }
    };
  };
  const auto set = std::make_shared<WaitSet>(
      DeviceCore::of(device()).reactor(), channel() != nullptr ? &channel()->epoll() : nullptr,
      WaitSet::Owner{.run_links = call(&CompletionQueue::run_signaled_links),
                     .on_tick = call(&CompletionQueue::on_tick)});
  set->open();
  const base::Held lock(lock_);
  if (own_wait_set_) {
    return set->close();
  }
  own_wait_set_ = set;
  update_waiters();
  wait_set_.store(set.get(), std::memory_order_release);
  wake_sleepers();  // They have a new descriptor to watch.
} catch (const std::exception& error) {
  base::log(LogLevel::info, "{}; the device thread will pass wake-ups on", error.what());
}

bool CompletionQueue::add_socket(int socket, Bell::Token token) noexcept {
  const base::Held lock(lock_);
  const bool is_first = own_wait_set_->sockets() < 0;
  const bool is_added = own_wait_set_->add_socket(socket, token);
  if (is_first && own_wait_set_->sockets() >= 0) {
    wake_sleepers();  // They have a new descriptor to watch.
  }
  return is_added;
}

void CompletionQueue::raise_event() noexcept {
  const auto consuming = begin_consuming();  // The wait set leaves the channel before the event is there.
  armed_ = Armed::no;
  update_waiters();
  ++events_raised_;
  channel()->raise(events_);
}

void CompletionQueue::account_for_wake_up(std::uint32_t events_before) noexcept {
  const base::Held lock(lock_);
  if (armed_ == Armed::for_all && attendants_ == 0 && events_raised_ == events_before) {
    raise_event();
  }
}

void CompletionQueue::announce(bool urgent) noexcept {
  if (armed_ == Armed::for_all || (armed_ == Armed::for_solicited && urgent)) {
    raise_event();
  }
  if (listener_ != nullptr) {
    listener_->on_completions();
  }
  wake_sleepers();
}

void CompletionQueue::wake_sleepers() noexcept {
  for (Sleeper* sleeper = sleepers_; sleeper != nullptr; sleeper = sleeper->next) {
    sleeper->wake();
  }
}

void CompletionQueue::wake() noexcept {
  const base::Held lock(lock_);
  wake_sleepers();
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

bool CompletionQueue::apply_retirement(Completion& entry) noexcept {
  const auto found = retired_.find(entry.queue_pair_number);
  const bool applies = found != retired_.end() && looked_at_ < found->second.end;
  const bool stays = !applies || entry.retire(found->second.entries_stay);
  if (++looked_at_ == retired_until_) {
    retired_.clear();
  }
  return stays;
}

// The `wanted` entries that it leaves at the front must be taken at once, unless that is all of them.
void CompletionQueue::apply_retirements(std::size_t wanted) noexcept {
  sift(wanted, [this](Completion& entry) { return apply_retirement(entry); });
}

template <typename Change>
void CompletionQueue::become_awaited(Change change) noexcept {
  {
    const base::Held lock(lock_);
    change();
    ++preparers_;
    update_waiters();
  }
  prepare_links();
  const base::Held lock(lock_);
  --preparers_;
  update_waiters();
}

void CompletionQueue::arm(Notify which) noexcept {
  if (which == Notify::all && channel() != nullptr && !reports_to_service()) {
    open_wait_set();
    channel()->note_armed(events_);
    note_visit();
  }
  const auto change = [&] {
    armed_ = std::max(armed_, which == Notify::all ? Armed::for_all : Armed::for_solicited);
  };
  // The service keeps its queues armed for solicited messages while the application goes on polling them.
  if (which == Notify::all || !reports_to_service()) {
    return become_awaited(change);
  }
  const base::Held lock(lock_);
  change();
  update_waiters();
}

bool CompletionQueue::begin_attending() noexcept {
  const base::Held lock(lock_);
  if (armed_ != Armed::for_all) {
    return false;
  }
  ++attendants_;
  update_waiters();
  return true;
}

void CompletionQueue::end_attending() noexcept {
  if (const base::Held lock(lock_); armed_ == Armed::no) {
    --attendants_;
    return;
  }
  become_awaited([this] { --attendants_; });
}

bool CompletionQueue::add_sleeper(Sleeper& sleeper, Sleep until) noexcept {
  const base::Held lock(lock_);
  if (until == Sleep::until_event ? armed_ == Armed::no : has_entries() || has_overflowed() || is_woken()) {
    return false;
  }
  sleeper.next = std::exchange(sleepers_, &sleeper);
  update_waiters();
  return true;
}

void CompletionQueue::remove_sleeper(Sleeper& sleeper) noexcept {
  const base::Held lock(lock_);
  Sleeper** link = &sleepers_;
  while (*link != &sleeper) {
    link = &(*link)->next;
  }
  *link = sleeper.next;
  update_waiters();
}

}  // namespace verbena::software
