#include "provider/software/queue_pair/driver.hpp"

#include <sys/epoll.h>

#include <algorithm>

#include "provider/software/queue_pair/polling_queue.hpp"
#include "provider/software/queue_pair/test_settings.hpp"
#include "provider/software/queues/sleeper.hpp"

namespace verbena::software {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr milliseconds idle_before_trimming{250};
/// A link that keeps finding work gets this many turns before the others have theirs.
constexpr int turns_before_arming = 4;

PollSet* poll_set_of(CompletionQueue& queue) noexcept {
  return &static_cast<PollingQueue&>(queue).poll_set();
}

}  // namespace

Driver::Driver(const provider::QueuePairSetup& setup, std::uint32_t number, Service service)
    : engine_(setup, number, std::move(service)) {
  entries_[0] = {.driver = this, .set = poll_set_of(engine_.send_completions())};
  if (setup.receive_completions != setup.send_completions) {
    entries_[1] = {.driver = this, .set = poll_set_of(engine_.receive_completions())};
  }
}

[[gnu::flatten]] PostResult Driver::post_sends(const detail::SendWr* chain, std::uint32_t count) noexcept {
  if (stamp_.is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const auto post = [this](const detail::SendWr* requests, std::uint32_t all) -> PostResult {
    note_traffic(true);
    if (mode_ != Mode::polled) [[unlikely]] {
      return queue_sends(requests, 0);
    }
    const detail::SendWr* const rest = link_->take_shortcut(requests);
    ++posts_;
    if (rest != nullptr || !engine_.is_ready() || is_poll_due()) [[unlikely]] {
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
  const bool is_done = rest == nullptr && engine_.is_ready() && !is_poll_due();
  return is_done ? PostResult(Errc::none, all) : queue_sends(rest, accepted);
}

PostResult Driver::queue_sends(const detail::SendWr* chain, std::uint32_t accepted) noexcept {
  const PostResult result = engine_.post_sends(chain);
  if (is_running()) [[likely]] {
    // A post renews the lease, so now and then it does what a poll would.
    const bool polls = mode_ == Mode::polled && (lease_.was_checked_since_visit() || is_poll_due());
    lease_.begin_visit();
    guard([&] {
      link_->transmit();
      if (polls) {
        link_->progress();
      }
    });
    lease_.end_visit();
  }
  if (mode_ != Mode::polled || !engine_.is_ready()) [[unlikely]] {
    on_traffic(true);
    settle();
    // Settling reports completions, so a sender's polls would find those, and seldom come for the lease.
    entries_[0].set->ask_for_visit();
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
      note_traffic(link_->progress());
    });
    settle();
  }
}

bool Driver::poll_slowly(PollSet::Entry& entry) noexcept {
  if (mode_ < Mode::listed) {
    entry.linked = false;
    return false;
  }
  if (mode_ == Mode::listed && is_awaited()) {
    return true;
  }
  // The watchdog's timer would cost more than borrowing saves.
  const bool takes_lease =
      mode_ == Mode::listed && (!lease_.is_withheld() || (!link_needs_watchdog_ && lease_.may_be_borrowed()));
  if (takes_lease) {
    note_traffic(true);
    enter(Mode::polled);
  }
  guard([&] {
    const bool moved = link_->progress();
    // The peer takes this end for awake, and would not report what is left over. So the lease needs a turn
    // in which nothing moves, which in a stream is seldom the first.
    for (int turn = 0; moved && takes_lease && mode_ == Mode::polled && link_->progress(); ++turn) {
      if (turn == turns_before_arming && mode_ == Mode::polled) {
        enter(Mode::listed);
      }
    }
    on_traffic(moved);
  });
  settle();
  return true;
}

bool Driver::stop_polling(PollSet::Entry& entry) noexcept {
  const base::Held lock(lock_);
  if (mode_ >= Mode::listed) {
    enter(Mode::watched);
    settle();
  }
  // Settling may have found traffic, and listed it again.
  entry.linked = mode_ >= Mode::listed;
  return entry.linked;
}

std::shared_ptr<Driver> Driver::begin_sleep(pollfd& descriptor) noexcept {
  const base::Held lock(lock_);
  if (mode_ < Mode::polled) {
    settle();  // Its completions are awaited now.
    return nullptr;
  }
  enter(Mode::slept_on);
  sleeper_events_ = POLLIN | POLLOUT;
  settle();
  auto self = mode_ == Mode::slept_on ? weak_from_this().lock() : nullptr;
  if (self) {
    ++sleepers_;
    descriptor = link_->interest();
    sleeper_events_ = descriptor.events;
  }
  return std::static_pointer_cast<Driver>(std::move(self));
}

void Driver::end_sleep(const pollfd& descriptor) noexcept {
  const base::Held lock(lock_);
  sleeper_events_ = POLLIN;
  if (--sleepers_ == 0 && mode_ == Mode::slept_on) {
    enter(Mode::polled);
  }
  if (descriptor.revents != 0 && link_) {
    guard([this] { on_traffic(link_->on_ready()); });
  }
  settle();
}

void Driver::on_ready() noexcept {
  {
    const base::Held lock(lock_);
    if (!link_) {
      return;
    }
    const std::uint64_t served = engine_.requests_served();
    guard([this] { on_traffic(link_->on_ready()); });
    const bool has_served = engine_.requests_served() != served;
    if (!has_served || looks_to_skip_ != 0) {
      looks_to_skip_ -= has_served ? 1 : 0;
      return settle();
    }
    looking_since_ = Clock::now();
  }
  look_again();
}

// One-sided requests come in streams and dialogues, whose next is cheaper to wait for than to be woken by.
// But the thread that this one has displaced may be the one that they wait for, so a look in vain is not
// soon repeated.
void Driver::look_again() noexcept {
  constexpr microseconds least_wait{4};
  constexpr microseconds most_wait{50};
  constexpr microseconds longest_turn{100};
  constexpr std::uint32_t most_skipped = 256;
  const Deadline start = Clock::now();
  for (Deadline latest = start;;) {
    const base::Held lock(lock_);
    if (!is_running() || mode_ >= Mode::polled) {
      return settle();
    }
    const std::uint64_t served = engine_.requests_served();
    guard([this] { on_traffic(link_->progress()); });
    const Deadline now = Clock::now();
    latest = engine_.requests_served() != served ? now : latest;
    // The longer a stream has run, the likelier it is that its sender has only been interrupted.
    const auto wait = std::clamp<Clock::duration>((latest - looking_since_) / 8, least_wait, most_wait);
    if (now - latest > wait || !is_running()) {
      look_backoff_ = latest == start ? std::min((2 * look_backoff_) + 1, most_skipped) : 0;
      looks_to_skip_ = look_backoff_;
      return settle();
    }
    if (now - start > longest_turn) {
      look_backoff_ = 0;
      return reactor_.set_timer(*this, DeviceTimer::resume, now);
    }
  }
}

void Driver::on_timer(base::Reactor::Timer timer) noexcept {
  if (timer == DeviceTimer::lease) {
    return check_lease();
  }
  if (timer == DeviceTimer::watchdog) {
    return check_watchdog();
  }
  if (timer == DeviceTimer::resume) {
    return look_again();
  }
  const base::Held lock(lock_);
  if (timer == DeviceTimer::trim) {
    check_use();
  } else if (timer == DeviceTimer::deadline) {
    on_link_overdue();
  } else if (timer == DeviceTimer::link && link_) {
    link_timer_ = Deadline::max();
    guard([this] { link_->on_timer(); });
  }
  settle();
}

void Driver::wake_by(Deadline deadline) noexcept {
  if (deadline < link_timer_) {
    link_timer_ = deadline;
    reactor_.set_timer(*this, DeviceTimer::link, deadline);
  }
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
  if (!moved || mode_ < Mode::watched) {
    return;
  }
  note_traffic(true);
  if (lease_.is_withheld()) {
    count_withheld_turn();
  }
  note_use();
  const auto has_room = [](const PollSet::Entry& entry) { return entry.set->size() < PollSet::capacity; };
  if (mode_ == Mode::watched && std::ranges::all_of(entries(), has_room)) {
    enter(Mode::listed);
  }
}

void Driver::enter(Mode mode) noexcept {
  const Mode before = std::exchange(mode_, mode);
  if ((before >= Mode::listed) != (mode >= Mode::listed)) {
    for (PollSet::Entry& entry : entries()) {
      mode >= Mode::listed ? entry.set->join(entry) : entry.set->announce_leaving();
    }
  }
  if (mode == Mode::polled) {
    link_->disarm();
    lease_.end_visit();
    const bool is_endless = test_settings().lease_is_endless && peer_reports_stalls_;
    if (!is_endless && !std::exchange(lease_timer_runs_, true)) {
      start_lease_timer(Clock::now());
    }
  }
  update_watchdog();
  if (before >= Mode::polled && mode >= Mode::watched) {
    note_use();
  }
}

void Driver::leave_poll_sets() noexcept {
  for (PollSet::Entry& mine : entries()) {
    mine.set->for_each([&](PollSet::Entry& entry) { return &entry != &mine || stop_polling(entry); });
  }
}

void Driver::note_use() noexcept {
  if (std::exchange(use_, Use::recent) == Use::none) {
    reactor_.set_timer(*this, DeviceTimer::trim, Clock::now() + idle_before_trimming);
  }
}

void Driver::check_use() noexcept {
  const bool may_be_idle = mode_ == Mode::watched || mode_ == Mode::listed;
  if (may_be_idle && use_ == Use::recent) {
    use_ = Use::stale;
    reactor_.set_timer(*this, DeviceTimer::trim, Clock::now() + idle_before_trimming);
    return;
  }
  use_ = Use::none;  // The end of a lease starts this timer again.
  if (may_be_idle) {
    enter(Mode::watched);
    engine_.trim();
    Sleeper::trim();
    guard([this] { link_->trim(); });
  }
}

void Driver::install_link(std::unique_ptr<Link> link) {
  link_ = std::move(link);
  peer_reports_stalls_ = !link_->polls_socket();
  epoll_events_ = EPOLLIN | EPOLLRDHUP;
  try {
    reactor_.watch(*this, link_->interest().fd, epoll_events_);
  } catch (...) {
    std::exchange(link_, nullptr)->stop(Link::Ending::lost);
    throw;
  }
  enter(Mode::watched);
  // The first queue pair of a queue is about to be used. One of thousands may never be.
  on_traffic(entries_[0].set->size() == 0);
}

std::unique_ptr<Link> Driver::release_link() noexcept {
  link_needs_watchdog_ = false;
  enter(Mode::detached);
  link_timer_ = Deadline::max();
  reactor_.set_timer(*this, DeviceTimer::link, link_timer_);
  if (sleepers_ > 0) {
    // Their poll() holds the socket open, which would keep the hang-up from the peer.
    engine_.send_completions().wake();
    engine_.receive_completions().wake();
  }
  return std::move(link_);
}

void Driver::arm_link() {
  for (int turn = 0; mode_ != Mode::lost; ++turn) {
    if (mode_ != Mode::failed && !engine_.is_ready()) {
      enter(Mode::failed);
      on_engine_failed();
    }
    const bool is_left_to_polls = mode_ == Mode::listed && !is_awaited();
    if (mode_ == Mode::polled ||
        link_->arm(is_left_to_polls ? Link::Awaited::work : Link::Awaited::completions)) {
      if (mode_ <= Mode::failed || engine_.is_ready()) {
        return;
      }
    } else if (turn >= turns_before_arming) {
      looking_since_ = Clock::now();
      reactor_.set_timer(*this, DeviceTimer::resume, Clock::now());
      return;
    } else {
      on_traffic(link_->progress());
    }
  }
}

void Driver::update_epoll() noexcept {
  static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT);
  const pollfd interest = link_->interest();
  std::uint32_t others = 0;  // What a poller or sleeper sees to. The hang-up is never among that.
  if (mode_ == Mode::slept_on) {
    others = static_cast<std::uint32_t>(sleeper_events_);
  } else if (mode_ == Mode::polled && link_->polls_socket()) {
    others = EPOLLIN | EPOLLOUT;
  }
  const std::uint32_t events = (static_cast<std::uint32_t>(interest.events) & ~others) | EPOLLRDHUP;
  if (std::exchange(epoll_events_, events) != events) {
    reactor_.change(*this, interest.fd, events);
  }
}

void Driver::settle() noexcept {
  if (!link_) {
    return wait_for_link();
  }
  guard([this] { arm_link(); });
  if (mode_ == Mode::lost) {
    retire_lost_link(std::exchange(loss_, std::nullopt));
    wait_for_link();
  } else {
    update_epoll();
  }
}

}  // namespace verbena::software
