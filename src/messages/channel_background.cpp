// What a channel does on the service's thread, and while the process exits.
//
// A passive channel works inside the application's calls, but a peer that is closing must not have to wait
// for one. So a channel that has had no call for a while is parked: its queue is armed, and the peer's
// goodbye wakes the service. An armed queue is slow to poll, which is why it is not armed all the time. The
// queue of an active or threadless group belongs to that group, and is never parked.

#include <algorithm>

#include "messages/channel_core.hpp"

namespace verbena::detail {
namespace {

constexpr std::chrono::milliseconds idle_before_parking{100};
constexpr std::chrono::seconds idle_before_trimming{1};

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
  attendance_ = Attendance::calls;
}

void ChannelCore::unpark() noexcept {
  const bool is_started = start() == Errc::none;
  was_called_.store(is_started, std::memory_order_relaxed);
  if (!is_started) {
    return;
  }
  if (attendance_ == Attendance::parked) {
    attendance_ = Attendance::calls;
    // Nothing disarms a queue but an event, so let the next completion be one.
    static_cast<void>(queue_.request_notify(Notify::all));
    set_timer(Timer::park, idle_before_parking);
  }
  fetch_large_messages();
}

void ChannelCore::serve_parked() noexcept {
  if (attendance_ != Attendance::parked || endpoint_ == nullptr || waiter_ != std::thread::id() ||
      state_ == State::drained) {
    return;
  }
  if (endpoint_->state() == EndpointState::connecting) {
    return set_timer(Timer::park, idle_before_parking);
  }
  // The queue is armed before it is polled, so that nothing slips between. If the poll brings a goodbye,
  // every completion matters from then on, and it is armed once more.
  const auto needs_all = [this] { return closer_.is_peer_closing() || sender_.has_unfetched(); };
  for (bool is_armed = false; start() == Errc::none && !is_armed;) {
    const bool for_all = needs_all();
    static_cast<void>(queue_.request_notify(for_all ? Notify::all : Notify::solicited));
    poll_own_queue();
    is_armed = for_all || !needs_all();
  }
}

void ChannelCore::on_completion_event() {
  const base::Held held(lock_);
  serve_parked();
}

void ChannelCore::plan_trimming() noexcept {
  pools_were_used_ = true;
  if (!std::exchange(will_trim_, true)) {
    set_timer(Timer::trim, idle_before_trimming);
  }
}

void ChannelCore::on_timer(base::Reactor::Timer timer) {
  if (timer == Timer::linger) {
    return on_linger_timer();
  }
  if (timer == Timer::park && was_called_.exchange(false, std::memory_order_relaxed)) {
    return set_timer(Timer::park, idle_before_parking);
  }
  if (timer == Timer::trim && pools_were_used_.exchange(false)) {
    return set_timer(Timer::trim, idle_before_trimming);
  }
  const base::Held held(lock_);
  if (timer == Timer::park) {
    was_called_.store(false, std::memory_order_relaxed);
    attendance_ = Attendance::parked;
    serve_parked();
  } else {
    will_trim_ = false;
    receiver_.trim();
    sender_.trim();
  }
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
