// What a channel does on the service's thread, and while the process exits.
//
// A passive channel works inside the application's calls, but a peer that is closing must not have to wait
// for one. So its queue is always armed for solicited messages, which costs a poll nothing, and the peer's
// goodbye wakes the service. The queue of an active or threadless group belongs to that group.

#include <algorithm>

#include "base/tuning.hpp"
#include "messages/channel_core.hpp"

namespace verbena::detail {
namespace {

using base::tuning::idle_before_trimming;

/// A goodbye can overtake the news that the connection is up. It is then looked at again after this long.
constexpr std::chrono::milliseconds wait_for_connection{5};

// A lingering channel polls, and does so less often the longer its peer has been silent.
constexpr std::chrono::milliseconds shortest_linger_poll{5};
constexpr std::chrono::milliseconds longest_linger_poll{500};

/// How long an exit waits for a group's thread that is stuck in one of the application's callbacks.
constexpr std::chrono::seconds patience_for_callback{10};

}  // namespace

void ChannelCore::join_service() {
  if (key() == 0) {
    service::Service::get().add(*this);
  }
}

void ChannelCore::leave_service() noexcept {
  if (key() != 0) {
    service::Service::get().remove(*this);
  }
}

void ChannelCore::set_timer(Timer timer, Clock::duration delay) noexcept {
  service::Service::get().set_timer(*this, timer, Clock::now() + delay);
}

void ChannelCore::watch_queue(const Device& device, CompletionQueueOptions& options) {
  join_service();
  options.channel = service::Service::get().completion_channel(device);
  options.context = key();
  const base::Held held(lock_);
  is_watched_ = true;
}

/// Arms the queue, and handles what is in it.
void ChannelCore::attend(Notify at_least) noexcept {
  if (!is_watched_ || endpoint_ == nullptr || state_ == State::drained) {
    return;
  }
  if (waiter_ != std::thread::id()) {
    has_missed_event_ = true;
  } else if (endpoint_->state() == EndpointState::connecting) {
    set_timer(Timer::attend, wait_for_connection);
  } else if (start() == Errc::none) {
    static_cast<void>(queue_.request_notify(closer_.is_peer_closing() ? Notify::all : at_least));
    poll_own_queue();
  }
}

void ChannelCore::on_completion_event() {
  const base::Held held(lock_);
  attend();
}

void ChannelCore::plan_trimming() noexcept {
  has_moved_bulk_.store(true, std::memory_order_relaxed);
  if (std::exchange(trim_, Trim::planned) != Trim::planned) {
    set_timer(Timer::trim, idle_before_trimming);
  }
}

void ChannelCore::trim() noexcept {
  attend();
  receiver_.trim();
  sender_.trim();
  trim_ = sender_.holds_memory() ? Trim::awaits_completion : Trim::unplanned;
  if (trim_ == Trim::awaits_completion) {
    attend(Notify::all);
  }
}

void ChannelCore::on_timer(base::Reactor::Timer timer) {
  if (timer == Timer::linger) {
    return on_linger_timer();
  }
  if (timer == Timer::trim && has_moved_bulk_.exchange(false, std::memory_order_relaxed)) {
    return set_timer(Timer::trim, idle_before_trimming);
  }
  const base::Held held(lock_);
  timer == Timer::trim ? trim() : attend();
}

void ChannelCore::plan_lingering() noexcept {
  set_timer(Timer::linger,
            std::clamp<Clock::duration>(closer_.idle_time() / 4, shortest_linger_poll, longest_linger_poll));
}

void ChannelCore::on_linger_timer() noexcept {
  std::unique_lock held(lock_);
  if (const std::shared_ptr<EndpointCore> endpoint = background_endpoint_) {
    held.unlock();
    endpoint->feed_protocol();
    held.lock();
  }
  if (!make_progress()) {
    return plan_lingering();
  }
  held.unlock();
  end_background_delivery();
}

bool ChannelCore::continue_in_background() noexcept {
  const base::Held held(lock_);
  if (closer_.is_lingering() && !background_endpoint_) {
    background_endpoint_ = endpoint_->shared_from_this();
    plan_lingering();
  }
  return background_endpoint_ != nullptr;
}

void ChannelCore::end_background_delivery() noexcept {
  std::unique_lock held(lock_);
  // It may be the last reference, so it is dropped without the lock.
  const std::shared_ptr<EndpointCore> endpoint = std::exchange(background_endpoint_, nullptr);
  if (!endpoint) {
    return;
  }
  closer_.give_up();
  sender_.ring().stop();
  endpoint_ = is_detached_ ? nullptr : endpoint_;
  const bool was_last_use = is_unused();
  held.unlock();

  // The rings have to outlive the connection that uses their memory.
  const ConnectionId& id = endpoint->queues()->id;
  if (!service::close_in_background(id, [self = shared_from_this()](Result /*closed*/) {})) {
    id.close();
  }
  if (was_last_use) {
    leave_service();
  }
}

void ChannelCore::detach() noexcept {
  if (is_inherited()) {
    return;
  }
  std::unique_lock held(lock_);
  is_detached_ = true;
  if (background_endpoint_) {
    return;
  }
  endpoint_ = nullptr;
  if (queue_) {
    sender_.ring().stop();
  }
  const bool was_last_use = is_unused();
  held.unlock();
  if (was_last_use) {
    leave_service();
  }
}

std::shared_ptr<EndpointCore> ChannelCore::shared_endpoint() noexcept {
  const base::Held held(lock_);
  return endpoint_ != nullptr ? endpoint_->shared_from_this() : nullptr;
}

bool ChannelCore::is_ready_for_exit(Deadline exit_began) noexcept {
  const std::shared_ptr<EndpointCore> endpoint = shared_endpoint();
  if (!endpoint) {
    return true;
  }
  start_lingering();
  // Without its completions, the channel would never learn that the peer has everything.
  last_fed_ = endpoint->feed_protocol() ? Clock::now() : std::max(last_fed_, exit_began);
  return has_finished() || endpoint->has_lost_connection() ||
         Clock::now() - last_fed_ > patience_for_callback;
}

std::string ChannelCore::describe_undelivered() {
  const base::Held held(lock_);
  return "a channel's messages to " + (endpoint_ != nullptr ? peer_name() : "its peer");
}

}  // namespace verbena::detail
