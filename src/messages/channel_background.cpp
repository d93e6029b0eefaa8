// What a channel does on the service's thread.
//
// A passive channel works inside the application's calls, but a peer that is closing must not have to wait
// for one. So a channel that has had none for a while is parked: its queue is armed, and the peer's goodbye
// wakes the service. An armed queue is slow to poll, which is why that is not so all the time.

#include "messages/channel_core.hpp"
#include "messages/service.hpp"

namespace verbena::detail {
namespace {

constexpr std::chrono::milliseconds idle_before_parking{100};
constexpr std::chrono::seconds idle_before_trimming{1};

}  // namespace

void ChannelCore::join_service() {
  if (key() == 0) {
    messages::Service::get().add(*this);
  }
}

void ChannelCore::set_timer(Timer timer, Clock::duration delay) noexcept {
  messages::Service::get().set_timer(*this, timer, Clock::now() + delay);
}

void ChannelCore::watch_queue(const Device& device, CompletionQueueOptions& options) {
  join_service();
  options.channel = messages::Service::get().completion_channel(device);
  options.context = key();
  is_watched_ = true;
}

void ChannelCore::unpark() noexcept {
  was_called_.store(true, std::memory_order_relaxed);
  if (is_parked_ && start() == Errc::none) {
    is_parked_ = false;
    // Nothing disarms a queue but an event, so let the next completion be one.
    static_cast<void>(queue_.request_notify(Notify::all));
    set_timer(Timer::park, idle_before_parking);
  } else if (is_parked_) {
    was_called_.store(false, std::memory_order_relaxed);
  }
  fetch_offers();
}

void ChannelCore::serve_parked() noexcept {
  if (!is_parked_ || endpoint_ == nullptr || waiter_ != std::thread::id() || is_drained_) {
    return;
  }
  if (endpoint_->state() == EndpointState::connecting) {
    return set_timer(Timer::park, idle_before_parking);
  }
  // Armed before it is polled, and again if what came calls for more.
  for (bool is_armed = false; start() == Errc::none && !is_armed;) {
    const auto needs_all = [this] { return peer_said_goodbye_ || !offered_.empty(); };
    const bool for_all = needs_all();
    static_cast<void>(queue_.request_notify(for_all ? Notify::all : Notify::solicited));
    poll_own_queue();
    is_armed = for_all || !needs_all();
  }
}

void ChannelCore::poll_own_queue() noexcept {
  // A waiter on this thread is running a hook of a threadless group, and has no completion in hand.
  const bool is_free = waiter_ == std::thread::id() || waiter_ == std::this_thread::get_id();
  if (kind_ == Kind::passive && is_free) {
    for (PollResult polled; (polled = queue_.poll(batch_)).count() != 0;) {
      handle(batch().first(polled.count()));
    }
  }
}

void ChannelCore::give_back(messages::RegionPool& pool, MemoryRegion region) noexcept {
  pool.give_back(std::move(region));
  pools_were_used_ = true;
  if (!std::exchange(will_trim_, true)) {
    set_timer(Timer::trim, idle_before_trimming);
  }
}

void ChannelCore::on_ready() {
  const base::Held held(lock_);
  serve_parked();
}

void ChannelCore::on_timer(base::Reactor::Timer timer) {
  // Without the lock, which a busy caller would have to win back.
  if (timer == Timer::park && was_called_.exchange(false, std::memory_order_relaxed)) {
    return set_timer(Timer::park, idle_before_parking);
  }
  if (timer == Timer::trim && pools_were_used_.exchange(false)) {
    return set_timer(Timer::trim, idle_before_trimming);
  }
  const base::Held held(lock_);
  if (timer == Timer::park) {
    was_called_.store(false, std::memory_order_relaxed);
    is_parked_ = true;
    serve_parked();
  } else if (timer == Timer::trim) {
    will_trim_ = false;
    incoming_pool_->clear();
    outgoing_pool_->clear();
  } else {
    on_linger_timer();
  }
}

}  // namespace verbena::detail
