#include "provider/hardware/completion_queue.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/cancellation.hpp"
#include "provider/device.hpp"
#include "provider/hardware/adapter.hpp"
#include "provider/hardware/queue_pair.hpp"
#include "provider/hardware/queue_set.hpp"

namespace verbena::hardware {
namespace {

/// The application sizes a queue for its own requests. Keepalive probes need room too: one for each queue
/// pair. So do hidden completions, between one post and the next.
int native_capacity(std::uint32_t capacity, const Adapter& adapter) {
  constexpr std::uint32_t smallest_share = 8;
  const std::uint32_t hidden = adapter.quirks().needs_hidden_signals() ? 256 : 0;
  return static_cast<int>(std::min(capacity + (capacity / smallest_share) + hidden,
                                   adapter.description().limits.max_completions));
}

CompletionChannel& hardware_channel(const provider::CompletionQueueSetup& setup) noexcept {
  return static_cast<CompletionChannel&>(*setup.channel);
}

}  // namespace

CompletionQueue::CompletionQueue(const std::shared_ptr<provider::Device>& adapter,
                                 provider::CompletionQueueSetup asked)
    : provider::CompletionQueue(adapter, std::move(asked)),
      interrupts_(setup().channel && !reports_to_service()
                      ? hardware_channel(setup()).interrupts()
                      : std::make_shared<Interrupts>(adapter->native_handle())),
      native_(own(library().ibv_create_cq(
                      adapter->native_handle(),
                      native_capacity(setup().capacity, static_cast<const Adapter&>(*adapter)), this,
                      interrupts_->native_handle(), static_cast<int>(setup().completion_vector)),
                  "create a completion queue")),
      misses_solicited_(static_cast<const Adapter&>(*adapter).quirks().misses_solicited_events) {
  if (reports_to_service()) {
    hardware_channel(setup()).sources().add(interrupts_);
  }
}

CompletionQueue::~CompletionQueue() {
  if (reports_to_service()) {
    hardware_channel(setup()).sources().remove(*interrupts_);
  }
  interrupts_->destroy(std::move(native_));
}

void CompletionQueue::attach(QueuePair& queue_pair) {
  const std::scoped_lock lock(mutex_);
  queue_pairs_.emplace(queue_pair.number(), &queue_pair);
}

void CompletionQueue::detach(const QueuePair& queue_pair) noexcept {
  collect();  // So that a later queue pair with the same number is not shown these.
  const std::scoped_lock lock(mutex_);
  queue_pairs_.erase(queue_pair.number());
  latest_ = nullptr;
}

QueuePair* CompletionQueue::find(std::uint32_t number) noexcept {
  if (latest_ == nullptr || latest_->number() != number) {
    const auto found = queue_pairs_.find(number);
    latest_ = found != queue_pairs_.end() ? found->second : nullptr;
  }
  return latest_;
}

PollResult CompletionQueue::poll_device(std::span<WorkCompletion> completions) noexcept {
  const auto room =
      static_cast<int>(std::min<std::size_t>(completions.size(), std::numeric_limits<int>::max()));
  std::uint32_t kept = 0;
  int found = room;
  // A caller takes an empty result to mean an empty queue, so go on while all that comes is hidden.
  while (kept == 0 && found == room) {
    found = ibv_poll_cq(native_.get(), room, reinterpret_cast<ibv_wc*>(completions.data()));
    for (WorkCompletion& completion : completions.first(static_cast<std::size_t>(std::max(found, 0)))) {
      QueuePair* queue_pair = find(completion.queue_pair_number());
      if (queue_pair != nullptr && queue_pair->account_for(completion, *this)) {
        completions[kept++] = completion;
      }
    }
  }
  if (listener_ != nullptr && kept != 0) {
    has_had_completions_ = true;
    listener_->on_completions();
  }
  if (kept == 0 && (overflowed_ || found < 0)) [[unlikely]] {
    return overflowed_ ? Errc::queue_overflow : Errc::device_failure;
  }
  return {Errc::none, kept};
}

PollResult CompletionQueue::poll(std::span<WorkCompletion> completions) noexcept {
  const std::scoped_lock lock(mutex_);
  if (taken_.empty()) [[likely]] {
    return poll_device(completions);
  }
  const auto count = std::min(std::ssize(taken_), std::ssize(completions));
  std::copy_n(taken_.begin(), count, completions.begin());
  taken_.erase(taken_.begin(), taken_.begin() + count);
  auto stored = static_cast<std::uint32_t>(count);
  if (stored < completions.size()) {
    stored += poll_device(completions.subspan(stored)).count();
  }
  return {Errc::none, stored};
}

bool CompletionQueue::collect() noexcept {
  std::array<WorkCompletion, 16> batch;
  const std::scoped_lock lock(mutex_);
  while (true) {
    const PollResult polled = poll_device(batch);
    if (polled.count() == 0) {
      return !polled || !taken_.empty();
    }
    taken_.insert(taken_.end(), batch.begin(), batch.begin() + polled.count());
  }
}

Result CompletionQueue::arm(Notify which) noexcept {
  interrupt_due_.store(true);
  const base::CancellationGuard no_cancel;
  return ibv_req_notify_cq(native_.get(), which == Notify::solicited && !misses_solicited_ ? 1 : 0) == 0
             ? Errc::none
             : Errc::device_failure;
}

Result CompletionQueue::request_notify(Notify which) noexcept {
  // An unread event belongs to the earlier request. If the queue is claimed, it is what wakes the claimant.
  if (interrupt_due_.load() && !is_claimed_) {
    interrupts_->dispatch();
  }
  // Drivers differ on whether a narrower request replaces a wider one.
  if (notification_due_.exchange(true) && which == Notify::solicited) {
    return {};
  }
  asked_ = which;
  if (is_claimed_) {
    return {};  // It is armed for all, or being polled, and is armed in this way once that is over.
  }
  const Result armed = arm(which);
  if (which == Notify::solicited && sleeping_.load()) {
    wake();  // The sleeper's request was the wider one, and it makes that again.
  }
  return armed;
}

void CompletionQueue::add_claims(int change) noexcept {
  if (!reports_to_service()) {
    return;
  }
  const std::scoped_lock lock(claims_mutex_);
  claims_ += change;
  const bool is_claimed = claims_ != 0;
  is_claimed_ = is_claimed;
  hardware_channel(setup()).sources().set_muted(*interrupts_, is_claimed);
  if (!is_claimed && notification_due_ && (!interrupt_due_ || asked_ == Notify::all)) {
    static_cast<void>(arm(asked_));  // If the device has failed, its connections hear of that.
  }
}

void CompletionQueue::join(QueueSet& set, base::QueueListener& listener) noexcept {
  add_claims(1);
  const std::scoped_lock lock(mutex_);
  set_ = &set;
  listener_ = &listener;
  is_hot_ = true;
  set.make_hot(*this);
}

void CompletionQueue::leave() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    set_ = nullptr;
    listener_ = nullptr;
  }
  add_claims(-1);
  if (collect()) {
    raise_event();
  }
}

bool CompletionQueue::collect_for_set() noexcept {
  const bool has_any = collect();
  std::unique_lock lock(mutex_);
  const bool has_had_any = std::exchange(has_had_completions_, false);
  const bool is_deserted = set_->is_deserted();
  lock.unlock();
  if (has_any && is_deserted) {
    raise_event();
  }
  return has_had_any;
}

void CompletionQueue::arm_for_set() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    is_hot_ = false;
  }
  static_cast<void>(arm(Notify::all));
  collect_for_set();  // What came before the arming raises no interrupt.
}

void CompletionQueue::on_interrupt() noexcept {
  interrupt_due_.store(false);
  if (const std::scoped_lock lock(mutex_); set_ != nullptr && !std::exchange(is_hot_, true)) {
    set_->make_hot(*this);
  }
  announce();
}

void CompletionQueue::announce() noexcept {
  if (sleeping_.load()) {
    wake();
  }
  if (const std::scoped_lock lock(mutex_); listener_ != nullptr) {
    listener_->on_completions();
  }
  if (!is_claimed_) {
    raise_event();
  }
}

void CompletionQueue::raise_event() noexcept {
  if (notification_due_.exchange(false)) {
    hardware_channel(setup()).notify(weak_from_this());
  }
}

void CompletionQueue::on_overflow() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    overflowed_ = true;
    for (const auto& [number, queue_pair] : queue_pairs_) {
      queue_pair->fail(Error(Errc::queue_overflow, "report a completion", {},
                             "make its capacity the sum of the queues that report to it"));
    }
  }
  announce();
}

Result CompletionQueue::sleep(Deadline deadline) noexcept {
  std::unique_lock lock(sleepers_mutex_);
  if (has_first_sleeper_) {
    const base::CancellationGuard no_cancel;
    first_sleeper_left_.wait_until(lock, deadline);
    return {};
  }
  has_first_sleeper_ = true;
  lock.unlock();
  const Result slept = sleep_on_device(deadline);
  lock.lock();
  has_first_sleeper_ = false;
  first_sleeper_left_.notify_all();
  return slept;
}

Result CompletionQueue::sleep_on_device(Deadline deadline) noexcept {
  std::array watched{pollfd{.fd = interrupts_->native_handle()->fd, .events = POLLIN, .revents = 0},
                     pollfd{.fd = woken_.descriptor(), .events = POLLIN, .revents = 0}};
  sleeping_.store(true);
  add_claims(1);
  const Result armed = arm(Notify::all);
  // What came before the arming raises no interrupt.
  const bool has_news = collect() || is_woken();
  if (armed && !has_news) {
    base::poll_until(watched, deadline);
  }
  sleeping_.store(false);
  if (watched.back().revents != 0) {
    woken_.clear();
  }
  const bool device_exists = watched.front().revents == 0 || interrupts_->dispatch();
  add_claims(-1);
  if (!device_exists) {
    return collect() ? Errc::none : Errc::device_failure;
  }
  return has_news ? Result() : armed;
}

}  // namespace verbena::hardware
