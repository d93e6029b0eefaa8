#include "provider/software/queue_pair/driver.hpp"

#include <linux/filter.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/errors.hpp"
#include "base/kernel.hpp"
#include "base/logging.hpp"
#include "base/spinner.hpp"
#include "provider/software/queue_pair/polling_queue.hpp"

namespace verbena::software {

Driver::Driver(const provider::QueuePairSetup& setup, std::uint32_t number, Service service)
    : reactor_(DeviceCore::of(setup.domain->device()).reactor()), engine_(setup, number, std::move(service)) {
  entries_[0] = {.driver = this, .queue = &static_cast<PollingQueue&>(engine_.receive_completions())};
  if (setup.receive_completions != setup.send_completions) {
    entries_[1] = {.driver = this, .queue = &static_cast<PollingQueue&>(engine_.send_completions())};
  }
  order_ = entries().back().queue->causal_order();
}

void Driver::join_poll_sets() {
  for (PollSet::Entry& entry : entries()) {
    entry.queue->add(entry);
  }
}

void Driver::leave_poll_sets() noexcept {
  for (PollSet::Entry& entry : entries()) {
    entry.queue->remove(entry);
  }
}

[[gnu::flatten]] PostResult Driver::post_sends(const detail::SendWr* chain, std::uint32_t count) noexcept {
  if (stamp_.is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const auto post = [this](const detail::SendWr* requests, std::uint32_t all) -> PostResult {
    note_traffic();
    if (mode_ != Mode::polled) [[unlikely]] {
      return queue_sends(requests, 0);
    }
    const detail::SendWr* const rest = link_->take_shortcut(requests);
    if (rest != nullptr || !engine_.is_ready()) [[unlikely]] {
      return post_the_rest(rest, all);
    }
    return {Errc::none, all};
  };
  return lock_.hold_for(post, chain, count);
}

PostResult Driver::post_the_rest(const detail::SendWr* rest, std::uint32_t all) noexcept {
  std::uint32_t accepted = all;
  for (const detail::SendWr* request = rest; request != nullptr; request = request->next) {
    --accepted;
  }
  for (bool moved = accepted != 0; moved && rest != nullptr && engine_.is_ready();) {
    const detail::SendWr* const left = link_->take_shortcut(rest);
    for (moved = rest != left; rest != left; rest = rest->next) {
      ++accepted;
    }
  }
  return rest == nullptr && engine_.is_ready() ? PostResult(Errc::none, all) : queue_sends(rest, accepted);
}

PostResult Driver::queue_sends(const detail::SendWr* chain, std::uint32_t accepted) noexcept {
  const PostResult result = engine_.post_sends(chain);
  if (is_running()) [[likely]] {
    guard([this] { link_->transmit(); });
  }
  if (mode_ != Mode::polled || !engine_.is_ready() || !is_established_) [[unlikely]] {
    on_traffic(true);
    settle();
    // Settling reports completions, so a sender's polls would find those, and seldom come for the link.
    entries().back().queue->ask_for_visit();
  }
  return {result.code(), accepted + result.accepted()};
}

[[gnu::flatten]] PostResult Driver::post_receives(const detail::ReceiveWr* chain) noexcept {
  if (stamp_.is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const auto post = [this](const detail::ReceiveWr* receives) -> PostResult {
    if (mode_ != Mode::polled || !engine_.post_one_receive(receives)) [[unlikely]] {
      return queue_receives(receives);
    }
    guard([this] { link_->on_receives_posted(); });
    settle_unless_polled();
    return {Errc::none, 1};
  };
  return lock_.hold_for(post, chain);
}

[[gnu::flatten]] PostResult Driver::queue_receives(const detail::ReceiveWr* chain) noexcept {
  const PostResult result = engine_.post_receives(chain);
  if (is_running()) [[likely]] {
    guard([this] { link_->on_receives_posted(); });
    settle_unless_polled();
  }
  return result;
}

void Driver::on_shared_receives_posted() noexcept {
  const base::Held lock(lock_);
  if (is_running()) {
    // Run the link now, so that the queue pairs that have waited longest get the receives.
    guard([this] {
      link_->on_receives_posted();
      on_traffic(link_->progress());
    });
    settle();
  }
}

void Driver::run_for_application() noexcept {
  guard([this] { on_traffic(link_->progress()); });
  was_visited_.store(needs_ticks(), std::memory_order_relaxed);
}

bool Driver::poll_slowly(PollSet::Entry& entry) noexcept {
  if (place_ == Place::listed) {
    if (may_be_polled()) {
      enter(Mode::polled);
    }
    run_for_application();
    settle();
  }
  return stays_linked(entry);
}

bool Driver::expect_wait(PollSet::Entry& entry) noexcept {
  const base::Held lock(lock_);
  if (mode_ == Mode::polled) {
    link_->expect_arming();
  }
  return stays_linked(entry);
}

bool Driver::prepare_for_wait(PollSet::Entry& entry, SocketWatch* watch) noexcept {
  const base::Held lock(lock_);
  if (place_ != Place::listed) {
    return stays_linked(entry);
  }
  const bool had_traffic = (traffic_.fetch_and(since_tick, std::memory_order_relaxed) & since_wait) != 0;
  waits_in_vain_ = had_traffic ? 0 : waits_in_vain_ + 1;
  enter(Mode::armed);
  if (waits_in_vain_ >= tuning::waits_before_parking && most_listed() > 1) {
    move_to(Place::parked);
  } else if (watch != nullptr && link_->polls_socket()) {
    watch->driver = std::static_pointer_cast<Driver>(weak_from_this().lock());
    watch->socket = link_->interest().fd;
    socket_.sleepers += watch->driver ? 1U : 0U;
  }
  settle();
  return stays_linked(entry);
}

bool Driver::end_wait(PollSet::Entry& entry) noexcept {
  const base::Held lock(lock_);
  if (place_ == Place::listed) {
    if (may_be_polled()) {
      enter(Mode::polled);  // The thread is about to poll.
    }
    settle();
  }
  return stays_linked(entry);
}

void Driver::end_watch() noexcept {
  const base::Held lock(lock_);
  --socket_.sleepers;
  if (place_ != Place::listed) {  // Otherwise end_wait() follows, and spares the device thread a change.
    settle();
  }
}

void Driver::on_ring(Waker::Kind kind) noexcept {
  const base::Held lock(lock_);
  if (link_) {
    link_->on_ring(kind);
    run_for_application();
    settle();
  } else if (unplugged_) {
    unplugged_->on_ring(kind);
  }
}

void Driver::on_input() noexcept {
  const base::Held lock(lock_);
  if (link_) {
    run_for_application();
    settle();
  }
}

void Driver::on_ready() noexcept {
  if (serve_in_background()) {
    look_again();
  }
}

// The lock is let go between looks, since the application may be about to answer what it has been written.
void Driver::look_again() noexcept {
  const Deadline end_of_turn = Clock::now() + tuning::turn_of_looking_again;
  for (base::Spinner spinner(forever);;) {
    const bool may_spin = spinner.keep_spinning();
    const base::Held lock(lock_);
    if (!may_spin || mode_ != Mode::armed || !engine_.is_ready()) {
      spinner.end_wait();
      return settle();
    }
    const std::uint64_t served = engine_.requests_served();
    guard([this] { on_traffic(link_->look_again()); });
    if (engine_.requests_served() != served) {
      spinner.end_wait();
      spinner = base::Spinner(forever);
      if (Clock::now() >= end_of_turn) {
        // Arming in between would send the peer's next requests the slow way.
        return reactor_.set_timer(*this, DeviceTimer::look_again, Clock::now());
      }
    }
  }
}

/// Returns whether it has served one-sided requests, and left settling to look_again().
bool Driver::serve_in_background() noexcept {
  const base::Held lock(lock_);
  if (!link_) {
    return false;
  }
  const std::uint64_t served = engine_.requests_served();
  guard([this] {
    // A peer has no other reason to wake this thread for a link that is polled.
    if (mode_ == Mode::polled && !link_->polls_socket()) {
      enter(Mode::armed);
    }
    on_traffic(link_->on_ready());
  });
  if (engine_.requests_served() != served && mode_ == Mode::armed && engine_.is_ready()) {
    return true;
  }
  settle();
  return false;
}

void Driver::wake_by(Deadline deadline) noexcept {
  if (deadline < link_timer_) {
    link_timer_ = deadline;
    reactor_.set_timer(*this, DeviceTimer::link, deadline);
  }
}

void Driver::resume_by(Deadline deadline) noexcept {
  if (deadline < resume_timer_) {
    resume_timer_ = deadline;
    reactor_.set_timer(*this, DeviceTimer::resume, deadline);
  }
}

void Driver::on_timer(base::Reactor::Timer timer) noexcept {
  if (timer == DeviceTimer::tick) {
    return on_tick();
  }
  if (timer == DeviceTimer::look_again) {
    return look_again();
  }
  if (timer == DeviceTimer::ready) {
    return on_ready();
  }
  const base::Held lock(lock_);
  if (timer == DeviceTimer::deadline) {
    on_link_overdue();
  } else if (timer == DeviceTimer::link && link_) {
    link_timer_ = Deadline::max();
    guard([this] { link_->on_timer(); });
  } else if (timer == DeviceTimer::resume) {
    // An instrument may call ahead of the timer, which then stays set.
    resume_timer_ = resume_timer_ <= Clock::now() ? Deadline::max() : resume_timer_;
    engine_.release_completions(Engine::Release::due);
    if (is_running()) {
      guard([this] { link_->transmit(); });  // The gate may have held a request until now.
    }
  }
  settle();
}

void Driver::on_link_lost(std::optional<Error> error) noexcept {
  if (mode_ != Mode::lost) {
    if (mode_ != Mode::failed && !engine_.is_ready()) {
      on_engine_failed();
    }
    enter(Mode::lost);
    loss_ = std::move(error);
  }
}

void Driver::lose_link_to_exception() noexcept { on_link_lost(base::current_error("run a connection")); }

void Driver::on_traffic(bool moved) noexcept {
  if (moved && mode_ >= Mode::armed) {
    note_traffic();
    if (place_ != Place::listed) {
      const bool has_room =
          most_listed() < (link_->polls_socket() ? tuning::most_visited_with_sockets : tuning::most_visited);
      move_to(has_room ? Place::listed : Place::parked);
    }
    if (needs_ticks()) {
      keep_ticking();
    } else if (pace_ == Pace::stopped) {
      plan_trimming();
    }
  }
}

void Driver::enter(Mode mode) noexcept {
  const Mode before = std::exchange(mode_, mode);
  if (mode < Mode::armed) {
    move_to(Place::unlisted);
  } else if (mode == Mode::polled && before != mode) {
    link_->disarm();
    was_visited_.store(true, std::memory_order_relaxed);
    keep_ticking();
  }
}

void Driver::install_link(std::unique_ptr<Link> link) {
  link_ = std::move(link);
  socket_ = {.device_events = EPOLLIN | EPOLLRDHUP, .sleepers = socket_.sleepers};
  link_->report_to(key());
  try {
    if (link_->polls_socket()) {
      reactor_.watch(*this, link_->interest().fd, socket_.device_events);
    }
  } catch (...) {
    is_established_ = false;
    std::exchange(link_, nullptr)->stop(Link::Ending::lost);
    throw;
  }
  enter(Mode::armed);
  // The first queue pair of a queue is about to be used. One of thousands may never be.
  on_traffic(most_listed() == 0);
}

void Driver::stop_link(Link::Ending ending) noexcept {
  leave_wait_set();  // Stopping may read what has made a channel's descriptor readable.
  link_->stop(ending);
}

std::unique_ptr<Link> Driver::release_link() noexcept {
  has_work_in_hand_.store(false, std::memory_order_relaxed);
  is_established_ = false;
  enter(Mode::detached);
  update_owing();
  set_withholding(false);
  leave_wait_set();
  link_timer_ = Deadline::max();
  reactor_.set_timer(*this, DeviceTimer::link, link_timer_);
  pace_ = Pace::stopped;
  reactor_.set_timer(*this, DeviceTimer::tick, Deadline::max());
  is_tick_short_.store(false);
  if (socket_.sleepers > 0) {
    // Their poll() holds the socket open, which would keep the hang-up from the peer.
    engine_.send_completions().wake();
    engine_.receive_completions().wake();
  }
  return std::move(link_);
}

void Driver::unplug(bool silences) noexcept {
  link_->disarm();
  if (link_->polls_socket()) {
    // A hang-up cannot be masked, but in this way it is reported only once.
    reactor_.change(*this, link_->interest().fd, socket_.device_events = EPOLLET);
  }
  if (link_->polls_socket() && silences) {
    sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
    const sock_fprog filter{.len = 1, .filter = &drop_all};
    if (kernel::setsockopt(link_->interest().fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) != 0) {
      base::log(LogLevel::warning,
                "a peer will not notice the partition: the kernel refuses a socket filter");
    }
  }
  was_established_ = is_established_;
  unplugged_ = release_link();
}

void Driver::plug_in() noexcept {
  if (unplugged_) {
    link_ = std::move(unplugged_);
    if (const int unused = 0; link_->polls_socket()) {
      kernel::setsockopt(link_->interest().fd, SOL_SOCKET, SO_DETACH_FILTER, &unused, sizeof unused);
    }
    is_established_ = was_established_;
    enter(Mode::armed);
    set_work_in_hand(true);
    wake_by(Clock::now());
    reactor_.set_timer(*this, DeviceTimer::ready, Deadline());
  }
}

void Driver::settle() noexcept {
  if (!link_) {
    return wait_for_link();
  }
  guard([this] { arm_link(); });
  update_owing();
  if (mode_ == Mode::lost) {
    retire_lost_link(std::exchange(loss_, std::nullopt));
  } else if (link_->polls_socket()) {
    route_socket();
  }
  if (!is_established_) {
    wait_for_link();
  }
}

}  // namespace verbena::software
