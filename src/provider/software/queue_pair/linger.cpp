#include "provider/software/queue_pair/linger.hpp"

#include <algorithm>

namespace verbena::software {

using Stage = Link::Closing::Stage;

/// Neither a peer that leaves a copy nor TCP's acknowledgement wakes anybody.
constexpr std::chrono::microseconds longest_pause{5000};

void Linger::start(std::unique_ptr<Link> link, provider::EventHandler handler) noexcept {
  const std::scoped_lock lock(mutex_);
  link_ = std::move(link);
  link_->report_to(key());
  handler_ = std::move(handler);
  advance();
}

void Linger::on_ready() noexcept {
  const std::scoped_lock lock(mutex_);
  advance();
}

void Linger::advance() noexcept {
  if (!link_) {
    return;
  }
  const bool was_settled = std::exchange(closing_, link_->wind_down()).stage >= Stage::lingering;
  const bool is_settled = closing_.stage >= Stage::lingering;
  if (was_settled != is_settled) {
    is_settled ? --device_.unsettled : ++device_.unsettled;
  }
  const pollfd interest = link_->interest();
  if (closing_.stage == Stage::finished) {
    if (interest.fd >= 0) {
      reactor_.unwatch(interest.fd);
    }
    link_.reset();
    reactor_.remove(*this);  // Every caller holds a reference.
  } else {
    if (interest.fd >= 0) {
      reactor_.change(*this, interest.fd, static_cast<std::uint32_t>(interest.events));
    }
    reactor_.set_timer(
        *this, DeviceTimer::deadline,
        closing_.stage == Stage::settling ? base::next_tick(longest_pause) : closing_.deadline);
  }
  if (handler_ && closing_.stage != Stage::confirming) {
    provider::Event event{.type = EventType::disconnected};
    if (closing_.outcome == Errc::unconfirmed) {
      event.error = base::error_from([] { return Error(Errc::unconfirmed, "disconnect"); });
    }
    provider::deliver(std::exchange(handler_, nullptr), std::move(event));
  }
}

Errc Linger::wait() noexcept {
  std::chrono::microseconds pause{100};
  std::unique_lock lock(mutex_);
  for (advance(); closing_.stage < Stage::lingering; advance()) {
    pollfd interest = link_->interest();
    lock.unlock();
    base::poll_until({&interest, 1}, Clock::now() + pause);
    pause = std::min(2 * pause, longest_pause);
    lock.lock();
  }
  return closing_.outcome;
}

bool Linger::has_finished_cleanly() noexcept {
  const std::scoped_lock lock(mutex_);
  return !link_ && closing_.outcome == Errc::none;
}

}  // namespace verbena::software
