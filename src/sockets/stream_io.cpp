// How a Stream moves data, and who drives it.

#include <algorithm>

#include "sockets/stream.hpp"

namespace verbena::sockets {
namespace {

/// How long a connection is idle before it gives its large rings back.
constexpr std::chrono::milliseconds idle_before_trimming{500};
/// How long a server waits for the client to speak first. rdma-core's is silent until its first call.
constexpr std::chrono::milliseconds patience_for_client{500};

}  // namespace

Errc Stream::error_code() const noexcept {
  const bool is_errc = error_ && error_->code().category() == error_category();
  return is_errc ? static_cast<Errc>(error_->code().value()) : Errc::connection_reset;
}

Errc Stream::why_unconnected() const noexcept {
  return !is_open() ? Errc::closed : (phase_ == Phase::failed ? error_code() : Errc::not_connected);
}

Errc Stream::read_obstacle() const noexcept {
  if (!is_open() || !has_connected()) [[unlikely]] {
    return why_unconnected();
  }
  if (input_shut_ || conduit_->protocol().peer_finished()) [[unlikely]] {
    return Errc::disconnected;
  }
  return phase_ == Phase::ended ? error_code() : Errc::none;
}

Errc Stream::write_obstacle() const noexcept {
  if (!is_open() || !has_connected()) [[unlikely]] {
    return why_unconnected();
  }
  if (output_shut_) [[unlikely]] {
    return Errc::closed;
  }
  if (conduit_->protocol().peer_closed()) [[unlikely]] {
    return Errc::disconnected;
  }
  return phase_ == Phase::ended ? error_code() : Errc::none;
}

std::size_t Stream::take(std::span<std::byte> buffer) noexcept {
  std::size_t count = 0;
  while (count < buffer.size() && conduit_->unread() != 0) {
    const Conduit::Taken taken = conduit_->take(buffer.subspan(count));
    count += taken.count;
    if (taken.freed_buffer) [[unlikely]] {
      settle();  // The peer fills that buffer again while this side copies from the next.
    }
  }
  return count;
}

IoResult Stream::read(std::span<std::byte> buffer, Timeout timeout, Amount amount) noexcept {
  return read_into(Remainder(buffer), timeout, amount);
}

IoResult Stream::read(std::span<const std::span<std::byte>> buffers, Timeout timeout,
                      Amount amount) noexcept {
  return read_into(Remainder<std::byte>(buffers), timeout, amount);
}

IoResult Stream::read_into(Remainder<std::byte> rest, Timeout timeout, Amount amount) noexcept {
  const bool blocking = is_blocking();
  Wait wait{blocking ? timeout : Clock::duration::zero()};
  Lock lock(mutex_);
  while (is_open() && has_connected()) {
    if (conduit_->unread() != 0 && !input_shut_) {
      rest.feed([&](std::span<std::byte> buffer) { return take(buffer); });
    }
    if (rest.empty() || (amount == Amount::some && rest.done() != 0)) {
      return {Errc::none, rest.done()};
    }
    if (read_obstacle() != Errc::none) {
      break;
    }
    if (!await_change(lock, wait)) {
      return {blocking || amount == Amount::all ? Errc::timed_out : Errc::none, rest.done()};
    }
  }
  return {read_obstacle(), rest.done()};
}

IoResult Stream::write(std::span<const std::byte> bytes, Timeout timeout, Amount amount) noexcept {
  Lock lock(mutex_);
  if (write_obstacle() == Errc::none && conduit_->send_inline(bytes)) [[likely]] {
    settle();
    return {Errc::none, bytes.size()};
  }
  return write_from(lock, Remainder(bytes), timeout, amount);
}

IoResult Stream::write(std::span<const std::span<const std::byte>> buffers, Timeout timeout,
                       Amount amount) noexcept {
  Lock lock(mutex_);
  return write_from(lock, Remainder<const std::byte>(buffers), timeout, amount);
}

IoResult Stream::write_from(Lock& lock, Remainder<const std::byte> rest, Timeout timeout,
                            Amount amount) noexcept {
  const bool blocking = is_blocking();
  Wait wait{blocking ? timeout : Clock::duration::zero()};
  while (true) {
    // A write polls only when it is held up: the room or the credit that it needs may have come already.
    if (phase_ == Phase::connected && conduit_->would_hold_up(rest.front_size())) [[unlikely]] {
      drive();
    }
    if (const Errc obstacle = write_obstacle(); obstacle != Errc::none) [[unlikely]] {
      return {obstacle, rest.done()};
    }
    rest.feed(
        [&](std::span<const std::byte> bytes) { return conduit_->put(bytes, !rest.is_at_last_buffer()); });
    settle();
    if (conduit_->has_unsent()) {
      drive();
    }
    if (rest.empty() || (amount == Amount::some && rest.done() != 0)) {
      return {Errc::none, rest.done()};
    }
    if (write_obstacle() == Errc::none && conduit_->space() == 0 && !await_change(lock, wait)) {
      return {blocking || amount == Amount::all ? Errc::timed_out : Errc::none, rest.done()};
    }
  }
}

std::size_t Stream::available() noexcept {
  const Lock lock(mutex_);
  drive();
  return is_open() && has_connected() && !input_shut_ ? conduit_->unread() : 0;
}

Interest Stream::readiness() const noexcept {
  if (!is_open() || (!has_connected() && phase_ != Phase::failed)) {
    return Interest::none;
  }
  Interest ready = connect_reported_ ? Interest::none : Interest::connect;
  if (read_obstacle() != Errc::none || conduit_->unread() != 0) {
    ready |= Interest::read;
  }
  if (write_obstacle() != Errc::none || conduit_->is_writable()) {
    ready |= Interest::write;
  }
  return ready;
}

void Stream::on_option_changed() noexcept {
  if (conduit_) {
    conduit_->set_no_delay(options_[socket_option::no_delay]);
  }
  if (phase_ == Phase::connected) {
    settle();
  }
}

bool Stream::await_change(Lock& lock, Wait& wait) noexcept {
  const bool first = !std::exchange(wait.begun, true);
  if (wait.timeout.is_zero()) {
    if (first) {
      drive();
    }
    return first;
  }
  const Deadline deadline = wait.timeout.deadline();
  wait.timeout = deadline;
  if (!first && deadline != Deadline::max() && Clock::now() >= deadline) {
    return false;
  }
  if (can_poll() && !armed_) [[likely]] {
    lead(lock, deadline);
    return true;
  }
  if (first) {
    drive();  // The service may not have got to what is there.
    return true;
  }
  return sleep_until(lock, deadline);
}

void Stream::lead(Lock& lock, Timeout timeout) noexcept {
  Conduit& conduit = *conduit_;  // It is not released while there is a leader.
  conduit.use_idle_moment();
  if (conduit.has_failed()) [[unlikely]] {
    settle();
    return;
  }
  has_leader_ = true;
  lock.unlock();
  const PollResult polled = conduit.completions().wait(conduit.batch(), timeout);
  lock.lock();
  has_leader_ = false;
  note_polling();
  conduit.apply(polled);
  settle();
}

void Stream::drive() noexcept {
  if (can_poll()) {
    note_polling();
    if (conduit_->drain() || conduit_->has_failed()) {
      settle();
    }
  }
}

bool Stream::settle() noexcept {
  idle_ = false;
  if (phase_ == Phase::connected) [[likely]] {
    conduit_->transmit();
    if (is_over()) [[unlikely]] {
      end_connection();
    } else if (!ticking_ && !trim_planned_) [[unlikely]] {
      plan_trimming();
    }
  }
  return announce();
}

void Stream::note_polling() noexcept {
  polled_.store(true, std::memory_order_relaxed);
  if (!ticking_ && !armed_) [[unlikely]] {
    ticking_ = true;
    service_->start_ticks(token_);
  }
}

void Stream::hand_over() noexcept {
  if (can_poll() && !armed_) {
    armed_ = true;
    polled_.store(false, std::memory_order_relaxed);
    link_down_ = link_down_ || !conduit_->completions().request_notify();
    conduit_->drain();
    settle();
  }
}

void Stream::on_completion_event() {
  const Lock lock(mutex_);
  armed_ = false;
  if (!can_poll()) {
    return;
  }
  conduit_->drain();
  const bool woke = settle();
  // If a call is about to take over, arming again would put this thread in its way. But a selector that is
  // still parked polls no more, and would hear nothing until the ticks ran out.
  if (phase_ == Phase::connected && !is_parked() && (woke || polled_.load(std::memory_order_relaxed))) {
    note_polling();
  } else {
    hand_over();
  }
}

bool Stream::on_tick() {
  // A busy connection never meets this thread at its lock.
  if (polled_.exchange(false, std::memory_order_relaxed)) {
    return true;
  }
  const Lock lock(mutex_);
  ticking_ = false;  // A leader that is asleep starts the ticks again when it wakes.
  hand_over();
  plan_trimming();
  return false;
}

void Stream::plan_trimming() noexcept {
  if (!trim_planned_ && is_open() && phase_ == Phase::connected && conduit_->can_trim()) {
    trim_planned_ = true;
    idle_ = true;
    set_timer(Clock::now() + idle_before_trimming);
  }
}

void Stream::set_timer(Deadline deadline) noexcept {
  if (conduit_->awaits_client()) {
    deadline = std::min(deadline, Clock::now() + patience_for_client);
  }
  service_->set_timer(token_, deadline);
}

void Stream::on_timer() {
  const Lock lock(mutex_);
  if (phase_ == Phase::connected && conduit_->awaits_client()) {
    conduit_->stop_awaiting_client();
    settle();
  }
  if (phase_ != Phase::connected) {
    close_id();  // end_connection() left it open.
    return;
  }
  if (!is_open()) {
    if (Clock::now() >= deadline_) {
      break_off();
    } else {
      set_timer(deadline_);
    }
    return;
  }
  trim_planned_ = false;
  if (idle_) {
    conduit_->trim();
  }
  plan_trimming();
}

}  // namespace verbena::sockets
