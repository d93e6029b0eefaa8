#include "provider/software/queues/completion_channel.hpp"

#include <array>
#include <utility>

#include "base/epoll.hpp"
#include "base/scope_exit.hpp"
#include "base/spinner.hpp"
#include "provider/software/queues/completion_queue.hpp"
#include "provider/software/tuning.hpp"

namespace verbena::software {

/// Marks a thread that is in get_event(). An event that it raises itself need not go through the eventfd.
class CompletionChannel::Taking {
 public:
  explicit Taking(CompletionChannel& channel) noexcept
      : channel_(channel), outer_(std::exchange(current, &channel)) {}
  Taking(const Taking&) = delete;
  Taking& operator=(const Taking&) = delete;
  ~Taking() {
    current = outer_;
    const std::scoped_lock lock(channel_.mutex_);
    channel_.raised_.update();
  }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local const CompletionChannel* current =
      nullptr;

 private:
  CompletionChannel& channel_;
  const CompletionChannel* outer_;
};

CompletionChannel::CompletionChannel(std::shared_ptr<provider::Device> device)
    : provider::CompletionChannel(std::move(device)),
      epoll_(base::open_epoll("create a completion channel")) {
  base::add_to_epoll(epoll_, raised_.descriptor(), EPOLLIN, {.u64 = 0});
}

int CompletionChannel::descriptor() const noexcept {
  shows_sockets_.store(true, std::memory_order_relaxed);
  return epoll_.get();
}

void CompletionChannel::close() noexcept {
  provider::CompletionChannel::close();
  const std::scoped_lock lock(mutex_);
  raised_.close();
}

void CompletionChannel::note_armed(Source& source) noexcept {
  const std::scoped_lock lock(mutex_);
  latest_armed_ = &source;
}

void CompletionChannel::raise(Source& source) noexcept {
  const std::scoped_lock lock(mutex_);
  if (source.waiting_++ == 0) {
    raised_.events.splice(raised_.events.end(), source.node_);
    has_events_.store(true, std::memory_order_release);
  }
  if (Taking::current != this) {
    raised_.update();
  }
}

std::uint64_t CompletionChannel::leave(Source& source) noexcept {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(source.waiting_, 0) != 0) {
    raised_.extract_if(source.node_, [&](const Source* other) { return other == &source; });
    has_events_.store(!raised_.events.empty(), std::memory_order_release);
  }
  latest_armed_ = latest_armed_ != &source ? latest_armed_ : nullptr;
  queues_ -= std::exchange(source.queue_, nullptr) != nullptr ? 1 : 0;
  return source.taken_;
}

// A queue that is being destroyed waits in leave(), so it can still be asked for a reference.
std::shared_ptr<provider::CompletionQueue> CompletionChannel::take_raised() noexcept {
  std::shared_ptr<provider::CompletionQueue> queue;
  const std::scoped_lock lock(mutex_);
  while (!queue && !raised_.events.empty()) {
    Source& source = *raised_.events.front();
    queue = source.queue_->weak_from_this().lock();
    ++source.taken_;
    if (--source.waiting_ == 0) {
      source.node_.splice(source.node_.end(), raised_.events, raised_.events.begin());
    }
  }
  has_events_.store(!raised_.events.empty(), std::memory_order_release);
  return queue;
}

// NOLINTNEXTLINE(bugprone-exception-escape): there is a device thread, or there would be no wait set.
std::shared_ptr<provider::CompletionQueue> CompletionChannel::take_ready() noexcept {
  std::array<epoll_event, 16> storage;
  for (const epoll_event& event : base::take_events(epoll_, storage)) {
    if (const auto set =
            event.data.u64 != 0 ? DeviceCore::of(device()).reactor().find(event.data.u64) : nullptr) {
      set->on_ready();
    }
  }
  return take_raised();
}

// It waits for each count while new consumers use the other, so a thread that polls cannot keep it here.
std::shared_ptr<provider::CompletionQueue> CompletionChannel::take_owed() noexcept {
  for (std::size_t turn = 0; turn < consumers_.size(); ++turn) {
    const std::atomic<std::uint32_t>& consumers = consumers_[phase_++ % 2];
    for (std::uint32_t count = consumers; count != 0 && !has_news(); count = consumers) {
      consumers.wait(count);
    }
  }
  return has_news() ? take_raised() : nullptr;
}

// The thread polls, and then sleeps on, the queue that was armed last, as it would in that queue's wait(). It
// hears of any others through the descriptor.
bool CompletionChannel::attend(Deadline deadline, const Block& block) {
  std::shared_ptr<provider::CompletionQueue> reference;
  if (const std::scoped_lock lock(mutex_); latest_armed_ != nullptr) {
    reference = latest_armed_->queue_->weak_from_this().lock();
  }
  auto* const queue = static_cast<CompletionQueue*>(reference.get());
  pollfd own{.fd = epoll_.get(), .events = POLLIN, .revents = 0};
  if (queue == nullptr || !queue->begin_attending()) {
    return block({&own, 1});
  }
  const base::ScopeExit leave([&] { queue->end_attending(); });

  std::uint32_t polls = 0;
  const auto poll = [&] {
    queue->run_links();
    return has_news() ||
           (queues_ > 1 && ++polls % tuning::polls_per_visit == 0 && base::wait_readable(own.fd, {}));
  };
  bool goes_on = true;
  // Preparing to sleep runs the links, and an event that this thread raises there leaves no mark on the
  // eventfd.
  const auto block_unless_raised = [&](std::span<pollfd> descriptors) {
    goes_on = has_news() || block(descriptors);
  };
  const auto sleep = [&](Deadline until) {
    if (until != Deadline() && !queue->sleep_for_event(own.fd, block_unless_raised)) {
      block_unless_raised({&own, 1});
    }
    return until != Deadline();
  };
  return base::Spinner(deadline).wait(WaitMode::spin_then_sleep, poll, sleep) && goes_on;
}

std::shared_ptr<provider::CompletionQueue> CompletionChannel::get_event(Deadline deadline,
                                                                        const Block& block) {
  if (deadline != Deadline() && !has_news()) {
    presence_.seams().tell(happening::Waiting{.channel = this, .is_endless = deadline == Deadline::max()});
  }
  const Taking taking(*this);
  for (bool goes_on = deadline != Deadline(); !is_closed();) {
    std::shared_ptr<provider::CompletionQueue> queue = has_news() ? take_raised() : take_ready();
    if (!queue) {
      queue = take_owed();
    }
    if (queue || !goes_on) {
      return queue;
    }
    goes_on = attend(deadline, block);
  }
  return nullptr;
}

std::shared_ptr<provider::CompletionQueue> CompletionChannel::get_event(Deadline deadline) {
  return get_event(
      deadline > Clock::now() ? deadline : Deadline(),
      [deadline](std::span<pollfd> descriptors) { return base::poll_until(descriptors, deadline); });
}

}  // namespace verbena::software
