// How a Stream moves data, and who drives it.

#include <algorithm>
#include <cstdlib>

#include "base/immortal.hpp"
#include "base/tuning.hpp"
#include "sockets/librdmacm.hpp"
#include "sockets/stream.hpp"

namespace verbena::sockets {
namespace {

/// Tests turn the ticks off, so that none can hide a lost wake-up.
bool has_ticks() noexcept {
  struct Setting {
    const char* text = std::getenv("VERBENA_POLLING_LEASE");  // NOLINT(concurrency-mt-unsafe): read once.
    bool has_ticks = text == nullptr || !std::string_view(text).starts_with("forever");
  };
  return base::immortal<Setting>().has_ticks;
}

IoResult out_of_time(Stream::Amount amount, bool blocking, std::size_t done) noexcept {
  const bool failed = amount == Stream::Amount::all || (blocking && done == 0);
  return {failed ? Errc::timed_out : Errc::none, done};
}

}  // namespace

Errc Stream::error_code() const noexcept {
  return error_ ? base::errc_of(*error_, Errc::connection_reset) : Errc::connection_reset;
}

Errc Stream::why_unconnected() const noexcept {
  return !is_open() ? Errc::closed : (phase_ == Phase::failed ? error_code() : Errc::not_connected);
}

Errc Stream::read_error() const noexcept {
  if (!is_open() || !has_connected()) [[unlikely]] {
    return why_unconnected();
  }
  if (connection_->discards_input() || connection_->protocol().peer_finished()) [[unlikely]] {
    return Errc::disconnected;
  }
  return phase_ == Phase::ended ? error_code() : Errc::none;
}

Errc Stream::write_error() const noexcept {
  if (!is_open() || !has_connected()) [[unlikely]] {
    return why_unconnected();
  }
  if (connection_->has_queued_fin()) [[unlikely]] {
    return Errc::closed;
  }
  if (connection_->protocol().peer_closing()) [[unlikely]] {
    return Errc::disconnected;
  }
  return phase_ == Phase::ended ? error_code() : Errc::none;
}

std::size_t Stream::take(std::span<std::byte> buffer) noexcept {
  std::size_t count = 0;
  while (count < buffer.size() && connection_->unread() != 0) {
    const Connection::Taken taken = connection_->take(buffer.subspan(count));
    count += taken.count;
    if (taken.freed_buffer) [[unlikely]] {
      advance();  // The peer fills that buffer again while this side copies from the next.
    }
  }
  return count;
}

IoResult Stream::read(std::span<std::byte> buffer, Timeout timeout, Amount amount) noexcept {
  return read_into(BufferCursor(buffer), timeout, amount);
}

IoResult Stream::read(std::span<const std::span<std::byte>> buffers, Timeout timeout,
                      Amount amount) noexcept {
  return read_into(BufferCursor<std::byte>(buffers), timeout, amount);
}

IoResult Stream::read_into(BufferCursor<std::byte> rest, Timeout timeout, Amount amount) noexcept {
  const bool blocking = is_blocking();
  Wait wait{blocking ? timeout : Clock::duration::zero()};
  Lock lock(mutex_);
  while (is_open() && has_connected()) {
    if (connection_->unread() != 0 && !connection_->discards_input()) {
      rest.feed([&](std::span<std::byte> buffer) { return take(buffer); });
    }
    if (rest.empty()) {
      return {Errc::none, rest.done()};
    }
    if (rest.next_slice()) [[unlikely]] {
      if (!yield(wait, rest.done())) {
        return out_of_time(amount, blocking, rest.done());
      }
      continue;
    }
    if ((amount == Amount::some && rest.done() != 0) || read_error() != Errc::none) {
      break;
    }
    if (!await_change(lock, wait)) {
      return out_of_time(amount, blocking, rest.done());
    }
  }
  return {amount == Amount::some && rest.done() != 0 ? Errc::none : read_error(), rest.done()};
}

IoResult Stream::write(std::span<const std::byte> bytes, Timeout timeout, Amount amount) noexcept {
  Lock lock(mutex_);
  if (write_error() == Errc::none && connection_->send_inline(bytes)) [[likely]] {
    advance();
    return {Errc::none, bytes.size()};
  }
  return write_from(lock, BufferCursor(bytes), timeout, amount);
}

IoResult Stream::write(std::span<const std::span<const std::byte>> buffers, Timeout timeout,
                       Amount amount) noexcept {
  Lock lock(mutex_);
  return write_from(lock, BufferCursor<const std::byte>(buffers), timeout, amount);
}

IoResult Stream::write_from(Lock& lock, BufferCursor<const std::byte> rest, Timeout timeout,
                            Amount amount) noexcept {
  const bool blocking = is_blocking();
  Wait wait{blocking ? timeout : Clock::duration::zero()};
  while (true) {
    // A write polls only when it is held up: the room or the credit that it needs may have come already.
    if (phase_ == Phase::connected && connection_->would_block(rest.front_size())) [[unlikely]] {
      drive();
    }
    if (const Errc code = write_error(); code != Errc::none) [[unlikely]] {
      return {code, rest.done()};
    }
    rest.feed(
        [&](std::span<const std::byte> bytes) { return connection_->put(bytes, !rest.is_at_last_buffer()); });
    advance();
    if (connection_->has_unsent()) {
      drive();
    }
    if (rest.empty() || (amount == Amount::some && rest.done() != 0)) {
      return {Errc::none, rest.done()};
    }
    const bool in_time = rest.next_slice() ? yield(wait, rest.done())
                                           : write_error() != Errc::none || connection_->space() != 0 ||
                                                 await_change(lock, wait);
    if (!in_time) {
      return out_of_time(amount, blocking, rest.done());
    }
  }
}

std::size_t Stream::available() noexcept {
  const Lock lock(mutex_);
  drive();
  if (phase_ == Phase::connected) {
    connection_->wake_peer(true);
  }
  return is_open() && has_connected() && !connection_->discards_input() ? connection_->unread() : 0;
}

Interest Stream::readiness() const noexcept {
  if (!is_open() || (!has_connected() && phase_ != Phase::failed)) {
    return Interest::none;
  }
  Interest ready = connect_reported_ ? Interest::none : Interest::connect;
  if (read_error() != Errc::none) [[unlikely]] {
    ready |= Interest::read | end_of_input | (write_error() != Errc::none ? hang_up : Interest::none);
  } else if (connection_->unread() != 0) {
    ready |= Interest::read;
  }
  if (write_error() != Errc::none || connection_->is_writable()) {
    ready |= Interest::write;
  }
  return ready;
}

void Stream::on_option_changed() noexcept {
  if (connection_) {
    connection_->set_no_delay(options_[socket_option::no_delay]);
  }
  if (phase_ == Phase::connected) {
    advance();
  }
}

bool Stream::await_change(Lock& lock, Wait& wait) noexcept {
  const bool first = !std::exchange(wait.begun, true);
  if (wait.timeout.is_zero()) {
    if (first) {
      drive();
    } else {
      wake_peer();
    }
    return first;
  }
  const Deadline deadline = wait.timeout.deadline();
  wait.timeout = deadline;
  if (!first && deadline != Deadline::max() && Clock::now() >= deadline) {
    return false;
  }
  if (can_poll()) [[likely]] {
    lead(lock, deadline);
    return true;
  }
  wake_peer();
  return sleep_until(lock, deadline);
}

bool Stream::yield(Wait& wait, std::size_t done) noexcept {
  const bool never_waits = wait.timeout.is_zero();
  if (!never_waits) {
    wait.timeout = wait.timeout.deadline();
  }
  mutex_.yield();
  // A call that does not wait moves what the buffers hold, and does not race a peer that keeps up.
  const int buffers =
      options_[socket_option::send_buffer_size] + options_[socket_option::receive_buffer_size];
  return never_waits ? done <= static_cast<std::size_t>(buffers) : Clock::now() < wait.timeout.deadline();
}

void Stream::lead(Lock& lock, Timeout timeout) noexcept {
  Connection& connection = *connection_;  // It is not released while there is a leader.
  connection.repost_early();
  if (connection.has_failed()) [[unlikely]] {
    advance();
    return;
  }
  if (connection.should_wake_peer()) [[unlikely]] {
    timeout = std::min(timeout.deadline(), Clock::now() + base::tuning::wait_before_waking_peer);
  }
  has_leader_ = true;
  leader_ = std::this_thread::get_id();
  lock.unlock();
  const PollResult polled = connection.completions().wait(connection.batch(), timeout);
  lock.lock();
  has_leader_ = false;
  note_polling();
  connection.apply(polled);
  if (polled.code() == Errc::timed_out) [[unlikely]] {
    connection.wake_peer();
  }
  if (must_rearm_ || polled.count() == connection.batch().size()) [[unlikely]] {
    take_back_from_service();
  } else {
    advance();
  }
}

void Stream::drive() noexcept {
  if (can_poll()) {
    note_polling();
    if (connection_->drain() || connection_->has_failed()) {
      advance();
    }
  }
}

bool Stream::advance() noexcept {
  trim_ = trim_ == Trim::idle ? Trim::active : trim_;
  if (phase_ == Phase::connected) [[likely]] {
    connection_->transmit();
    if (is_over()) [[unlikely]] {
      end_connection();
      return announce();
    }
    if (trim_ == Trim::unplanned && connection_->has_large_buffers()) [[unlikely]] {
      plan_trimming();
    }
    if (connection_->is_stalled()) [[unlikely]] {
      resolve_stall();
    }
  }
  return announce();
}

void Stream::resolve_stall() noexcept {
  if (is_with_service_) {
    connection_->wake_peer();
  } else if (connection_->report_blocked()) {
    keep_ticking();
  } else {
    hand_to_service();
  }
}

void Stream::wake_peer() noexcept {
  if (phase_ == Phase::connected) {
    connection_->wake_peer();
  }
}

void Stream::arm(Notify which) noexcept {
  must_rearm_ = false;
  if ((which == Notify::all || connection_->protocol().peer().extended) &&
      !connection_->completions().request_notify(which)) {
    ending_ = std::max(ending_, Ending::link_down);
  }
  connection_->drain();
  advance();
}

void Stream::note_polling() noexcept {
  polled_.store(true, std::memory_order_relaxed);
  if (!connection_->protocol().peer().extended) [[unlikely]] {
    keep_ticking();
  }
}

void Stream::keep_ticking() noexcept {
  if (!is_with_service_ && !std::exchange(ticking_, true)) {
    schedule_tick();
  }
}

void Stream::hand_to_service() noexcept {
  if (can_poll() && !is_with_service_) {
    is_with_service_ = true;
    polled_.store(false, std::memory_order_relaxed);
    arm(Notify::all);
  }
  wake_peer();
}

void Stream::take_back_from_service() noexcept {
  is_with_service_ = false;
  note_polling();
  arm(Notify::solicited);
}

void Stream::on_completion_event() {
  const Lock lock(mutex_);
  if (!can_poll()) {
    must_rearm_ = true;
    return;
  }
  if (!is_with_service_) {
    arm(Notify::solicited);
    return;
  }
  connection_->drain();
  const bool woke = advance();
  // If a call is about to take over, arming for all would put this thread in its way.
  if (phase_ == Phase::connected && !is_parked_on_service() &&
      (woke || (is_open() && polled_.load(std::memory_order_relaxed)))) {
    take_back_from_service();
  } else {
    is_with_service_ = false;
    hand_to_service();
  }
}

// What it cannot give back yet waits for a completion, which the service then hears of.
void Stream::plan_trimming() noexcept {
  if (is_open() && (!is_with_service_ || connection_->can_trim())) {
    trim_ = Trim::idle;
    set_timer(TimerName::trim, Clock::now() + base::tuning::idle_before_trimming);
  }
}

void Stream::trim() noexcept {
  if (can_poll()) {
    connection_->drain();
  }
  connection_->trim();
  if (connection_->has_large_buffers()) {
    hand_to_service();
  }
  advance();
}

void Stream::schedule_tick() noexcept {
  if (has_ticks()) {
    set_timer(TimerName::tick, base::next_tick(base::tuning::absence));
  }
}

void Stream::set_timer(TimerName name, Deadline deadline) noexcept {
  service::Service::get().set_timer(id_context_, name, deadline);
}

void Stream::on_timer(base::Reactor::Timer timer) {
  // A busy connection never meets this thread at its lock.
  if (timer == TimerName::tick && polled_.exchange(false, std::memory_order_relaxed)) {
    schedule_tick();
    return;
  }
  const Lock lock(mutex_);
  if (phase_ != Phase::connected) {
    return;
  }
  switch (TimerName{timer.index}) {
    case TimerName::tick:
      ticking_ = false;  // A leader that is asleep starts the ticks again when it wakes.
      if (connection_->is_stalled() || !connection_->protocol().peer().extended) {
        hand_to_service();
      }
      break;
    case TimerName::trim:
      if (trim_ == Trim::idle && is_open()) {
        trim();
      }
      trim_ = Trim::unplanned;
      break;
    case TimerName::first_message:
      if (connection_->awaits_client()) {
        connection_->stop_awaiting_client();
        advance();
      }
      break;
    case TimerName::linger:
      on_linger_timer();
      break;
  }
  if (phase_ == Phase::connected && trim_ == Trim::unplanned && connection_->has_large_buffers()) {
    plan_trimming();
  }
}

}  // namespace verbena::sockets
