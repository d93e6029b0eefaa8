#include "provider/software/queue_pair/driver.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <cstdlib>

#include "base/immortal.hpp"
#include "base/logging.hpp"

namespace verbena::software {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds lease_period{1};
/// Each check may take the poller's core, so a thread that has polled through this many is checked less
/// often.
constexpr std::uint32_t renewals_before_trust = 16;
constexpr milliseconds trusted_lease_period{4};
/// A polled connection that has been silent for this long makes way for the others of its queue.
constexpr milliseconds idle_before_unseating{10};
constexpr milliseconds idle_before_trimming{250};
/// A link that keeps finding work gets this many turns before the others have theirs.
constexpr int turns_before_arming = 4;

/// Tests set VERBENA_POLLING_LEASE=forever, so that no timer can hide a lost wake-up.
bool lease_is_endless() noexcept {
  struct Lease {
    const char* setting = std::getenv("VERBENA_POLLING_LEASE");  // NOLINT(concurrency-mt-unsafe): read once.
    bool endless = setting != nullptr && std::string_view(setting) == "forever";
  };
  return base::immortal<Lease>().endless;
}

/// On whole periods, so that the leases of all connections share one wake-up.
Deadline next_lease_check(Deadline now, milliseconds period) noexcept {
  return Deadline((now.time_since_epoch() + period / 2) / period * period + period);
}

auto in_a_set(std::array<PolledSet::Seat, 2>& seats) noexcept {
  return std::span(seats).first(seats[0].set == nullptr ? 0 : (seats[1].set == nullptr ? 1 : 2));
}

}  // namespace

[[gnu::flatten]] PostResult Driver::post_sends(const detail::SendWr* chain, std::uint32_t count) noexcept {
  if (stamp_.is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const auto post = [this](const detail::SendWr* requests, std::uint32_t all) -> PostResult {
    note_traffic(true);
    if (!steady_) [[unlikely]] {
      return queue_sends(requests, 0);
    }
    const detail::SendWr* const rest = link_->take_shortcut(requests);
    if (rest != nullptr || !engine_->is_ready()) [[unlikely]] {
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
  for (bool moved = accepted != 0; moved && rest != nullptr && engine_->is_ready();) {
    const detail::SendWr* const left = link_->take_shortcut(rest);
    for (moved = rest != left; rest != left; rest = rest->next) {
      ++accepted;
    }
  }
  return rest == nullptr && engine_->is_ready() ? PostResult(Errc::none, all) : queue_sends(rest, accepted);
}

PostResult Driver::queue_sends(const detail::SendWr* chain, std::uint32_t accepted) noexcept {
  const PostResult result = engine_->post_sends(chain);
  if (engine_->is_ready()) [[likely]] {
    guard([this] { link_->transmit(); });
  }
  if (!steady_ || !engine_->is_ready()) [[unlikely]] {
    take_seats();
    settle();
  }
  return {result.code(), accepted + result.accepted()};
}

[[gnu::flatten]] PostResult Driver::post_receives(const detail::ReceiveWr* chain) noexcept {
  if (stamp_.is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const base::Held lock(lock_);
  const PostResult result = engine_->post_receives(chain);
  if (engine_->is_ready()) [[likely]] {
    guard([this] { link_->on_receives_posted(); });
    settle_unless_steady();
  }
  return result;
}

void Driver::on_shared_receives_posted() noexcept {
  const base::Held lock(lock_);
  if (engine_->is_ready()) {
    // Run the link now, so that the connections that have waited longest get the receives.
    guard([this] {
      link_->on_receives_posted();
      note_traffic(running_ && link_->progress());
    });
    settle();
  }
}

bool Driver::poll_slowly(PolledSet::Seat& seat) noexcept {
  if (!seated_) {
    seat.linked = false;
    return false;
  }
  if (!polled_) {
    if (engine_->send_completions().is_awaited() || engine_->receive_completions().is_awaited()) {
      return true;
    }
    polled_ = true;
    note_traffic(true);
    if (sleepers_ == 0) {
      link_->disarm();
    }
    start_lease();
  }
  lease_renewed_.store(true, std::memory_order_relaxed);
  guard([this] { note_traffic(link_->progress()); });
  settle();
  return true;
}

bool Driver::stop_polling(PolledSet::Seat& seat) noexcept {
  const base::Held lock(lock_);
  if (polled_) {
    polled_ = false;
    settle();
  }
  give_up_seats();
  seat.linked = false;
  return false;
}

std::shared_ptr<Driver> Driver::begin_sleep(pollfd& descriptor) noexcept {
  const base::Held lock(lock_);
  if (!polled_) {
    return nullptr;
  }
  ++sleepers_;
  sleeper_watches_output_ = true;
  settle();
  const Link::Interest interest = running_ ? link_->interest() : Link::Interest{.input = false};
  sleeper_watches_output_ = interest.output;
  descriptor = {.fd = running_ ? link_->descriptor() : -1,
                .events = static_cast<short>((interest.input ? POLLIN : 0) | (interest.output ? POLLOUT : 0)),
                .revents = 0};
  return std::static_pointer_cast<Driver>(shared_from_this());
}

void Driver::end_sleep(const pollfd& descriptor) noexcept {
  const base::Held lock(lock_);
  --sleepers_;
  sleeper_watches_output_ = false;
  if (polled_) {
    if (sleepers_ == 0) {
      link_->disarm();
    }
    lease_renewed_.store(true, std::memory_order_relaxed);
    start_lease();
  }
  if (descriptor.revents != 0 && running_) {
    serve_descriptor();
  }
  settle();
}

void Driver::serve_descriptor() noexcept {
  guard([this] {
    if (link_->on_ready()) {
      note_traffic(true);
      take_seats();
    }
  });
}

void Driver::on_ready() noexcept {
  const base::Held lock(lock_);
  if (link_) {
    serve_descriptor();
    settle();
  }
}

void Driver::on_timer(base::Reactor::Timer timer) noexcept {
  if (timer == DeviceTimer::lease) {
    check_lease();
    return;
  }
  const base::Held lock(lock_);
  if (timer == DeviceTimer::trim) {
    trim_if_idle();
  } else if (timer == DeviceTimer::link && link_) {
    guard([this] { link_->on_timer(); });
  }
  settle();
}

void Driver::take_seats() noexcept {
  used_since_trim_check_ = true;
  const auto has_room = [](const PolledSet::Seat& seat) { return seat.set->size() < PolledSet::capacity; };
  if (running_ && !seated_ && std::ranges::all_of(in_a_set(seats_), has_room)) {
    seated_ = true;
    for (PolledSet::Seat& seat : in_a_set(seats_)) {
      seat.set->join(seat);
    }
  }
}

void Driver::give_up_seats() noexcept {
  polled_ = false;
  steady_ = false;
  if (std::exchange(seated_, false)) {
    for (const PolledSet::Seat& seat : in_a_set(seats_)) {
      seat.set->announce_leaving();
    }
  }
}

void Driver::leave_polled_sets() noexcept {
  for (PolledSet::Seat& mine : in_a_set(seats_)) {
    mine.set->for_each([&](PolledSet::Seat& seat) { return &seat != &mine || stop_polling(seat); });
  }
}

void Driver::start_lease() noexcept {
  used_since_trim_check_ = true;
  if (!lease_is_endless() && !std::exchange(lease_running_, true)) {
    reactor_.set_timer(*this, DeviceTimer::lease, next_lease_check(Clock::now(), lease_period));
  }
}

void Driver::check_lease() noexcept {
  const Deadline now = Clock::now();
  if (had_traffic_.exchange(false, std::memory_order_relaxed)) {
    latest_traffic_ = now;
  }
  const bool in_the_way =
      now - latest_traffic_ > idle_before_unseating &&
      std::ranges::any_of(in_a_set(seats_), [](const PolledSet::Seat& seat) { return seat.set->size() > 1; });
  if (lease_renewed_.exchange(false, std::memory_order_relaxed) && !in_the_way) {
    renewals_ = std::min(renewals_ + 1, renewals_before_trust);
    const milliseconds period = renewals_ == renewals_before_trust ? trusted_lease_period : lease_period;
    reactor_.set_timer(*this, DeviceTimer::lease, next_lease_check(now, period));
    return;
  }
  renewals_ = 0;
  const base::Held lock(lock_);
  lease_running_ = false;
  if (in_the_way) {
    give_up_seats();
  } else if (sleepers_ == 0) {
    polled_ = false;  // Otherwise the sleeper holds the lease, and starts this timer again when it wakes.
  }
  settle();
}

void Driver::trim_if_idle() noexcept {
  trim_scheduled_ = false;
  if (running_ && !polled_ && !used_since_trim_check_) {
    give_up_seats();
    engine_->trim();
    link_->trim();
  }
}

void Driver::install_engine(std::unique_ptr<Engine> engine) noexcept {
  engine_ = std::move(engine);
  seats_[0] = {.driver = this, .set = &engine_->send_completions().polled_set()};
  if (&engine_->receive_completions() != &engine_->send_completions()) {
    seats_[1] = {.driver = this, .set = &engine_->receive_completions().polled_set()};
  }
}

void Driver::install_link(std::unique_ptr<Link> link) {
  reactor_.add(*this);
  try {
    reactor_.watch(*this, link->descriptor(), EPOLLIN | EPOLLRDHUP);
  } catch (...) {
    reactor_.remove(*this);
    throw;
  }
  epoll_events_ = EPOLLIN | EPOLLRDHUP;
  link_ = std::move(link);
  link_finished_ = false;
}

void Driver::start_running() noexcept {
  running_ = true;
  // The first connection of a queue is about to be used. One of thousands may never be.
  if (seats_[0].set->size() == 0) {
    take_seats();
  }
}

void Driver::stop_running() noexcept {
  running_ = false;
  give_up_seats();
}

void Driver::finish_link() noexcept {
  link_finished_ = true;
  steady_ = false;
}

void Driver::abandon_link() noexcept {
  try {
    on_link_error(base::current_error("run a connection"));
  } catch (...) {
    base::log(LogLevel::error, "a connection ended, and there was no memory left to report it");
  }
  stop_running();
  if (engine_) {
    engine_->end(std::nullopt);
  }
  if (!link_ || !link_->outlives_error()) {
    finish_link();
  }
}

void Driver::report_engine_failure() {
  if (running_ && engine_->state() == QueuePairState::error && !std::exchange(failure_reported_, true)) {
    on_engine_error(engine_->error() ? *engine_->error() : base::out_of_memory_error());
  }
}

void Driver::arm_link() {
  for (int turn = 0; running_; ++turn) {
    if (!failure_reported_ && engine_->state() == QueuePairState::error) {
      report_engine_failure();
      link_->on_engine_failed();
    } else if ((polled_ && sleepers_ == 0) || link_->arm()) {
      if (failure_reported_ || engine_->state() != QueuePairState::error) {
        return;
      }
    } else if (turn >= turns_before_arming) {
      reactor_.set_timer(*this, DeviceTimer::resume, Clock::now());
      return;
    } else if (link_->progress()) {
      note_traffic(true);
      take_seats();
    }
  }
}

void Driver::update_epoll() noexcept {
  const Link::Interest interest = link_->interest();
  // Even while it is polled, the background thread is the one to see the peer hang up.
  std::uint32_t events = interest.input ? EPOLLRDHUP | (polled_ ? 0U : EPOLLIN) : 0U;
  if (interest.output && (!polled_ || (sleepers_ > 0 && !sleeper_watches_output_))) {
    events |= EPOLLOUT;
  }
  if (std::exchange(epoll_events_, events) != events) {
    reactor_.change(*this, link_->descriptor(), events);
  }
}

void Driver::drop_link() noexcept {
  stop_running();
  reactor_.unwatch(link_->descriptor());
  link_.reset();
  reactor_.remove(*this);
  if (sleepers_ > 0) {
    // Their poll() holds the socket open, which would keep the hang-up from the peer.
    engine_->send_completions().wake();
    engine_->receive_completions().wake();
  }
}

void Driver::settle() noexcept {
  if (!link_) {
    return;
  }
  if (!link_finished_) {
    guard([this] { arm_link(); });
  }
  if (link_finished_) {
    drop_link();
    return;
  }
  update_epoll();
  steady_ = polled_ && sleepers_ == 0 && engine_->is_ready();
  if (running_ && !polled_ && used_since_trim_check_ && !std::exchange(trim_scheduled_, true)) {
    used_since_trim_check_ = false;
    reactor_.set_timer(*this, DeviceTimer::trim, Clock::now() + idle_before_trimming);
  }
}

}  // namespace verbena::software
