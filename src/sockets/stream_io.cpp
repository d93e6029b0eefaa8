// How a Stream moves data, and who drives it.

#include <algorithm>

#include "sockets/stream.hpp"

namespace verbena::sockets {
namespace {

/// How long a connection is idle before it gives its large rings back.
constexpr std::chrono::milliseconds idle_before_trimming{500};
/// How long a server waits for the client to speak first. rdma-core's is silent until its first call.
constexpr std::chrono::milliseconds first_message_timeout{500};

}  // namespace

Errc Stream::error_code() const noexcept {
  const bool is_errc = error_ && error_->code().category() == error_category();
  return is_errc ? static_cast<Errc>(error_->code().value()) : Errc::connection_reset;
}

Errc Stream::why_unconnected() const noexcept {
  return !is_open() ? Errc::closed : (phase_ == Phase::failed ? error_code() : Errc::not_connected);
}

Errc Stream::read_error() const noexcept {
  if (!is_open() || !has_connected()) [[unlikely]] {
    return why_unconnected();
  }
  if (input_shut_ || connection_->protocol().peer_finished()) [[unlikely]] {
    return Errc::disconnected;
  }
  return phase_ == Phase::ended ? error_code() : Errc::none;
}

Errc Stream::write_error() const noexcept {
  if (!is_open() || !has_connected()) [[unlikely]] {
    return why_unconnected();
  }
  if (output_shut_) [[unlikely]] {
    return Errc::closed;
  }
  if (connection_->protocol().peer_closed()) [[unlikely]] {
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
    if (connection_->unread() != 0 && !input_shut_) {
      rest.feed([&](std::span<std::byte> buffer) { return take(buffer); });
    }
    if (rest.empty() || (amount == Amount::some && rest.done() != 0)) {
      return {Errc::none, rest.done()};
    }
    if (read_error() != Errc::none) {
      break;
    }
    if (!await_change(lock, wait)) {
      return {blocking || amount == Amount::all ? Errc::timed_out : Errc::none, rest.done()};
    }
  }
  return {read_error(), rest.done()};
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
    if (write_error() == Errc::none && connection_->space() == 0 && !await_change(lock, wait)) {
      return {blocking || amount == Amount::all ? Errc::timed_out : Errc::none, rest.done()};
    }
  }
}

std::size_t Stream::available() noexcept {
  const Lock lock(mutex_);
  drive();
  return is_open() && has_connected() && !input_shut_ ? connection_->unread() : 0;
}

Interest Stream::readiness() const noexcept {
  if (!is_open() || (!has_connected() && phase_ != Phase::failed)) {
    return Interest::none;
  }
  Interest ready = connect_reported_ ? Interest::none : Interest::connect;
  if (read_error() != Errc::none || connection_->unread() != 0) {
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
  Connection& connection = *connection_;  // It is not released while there is a leader.
  connection.repost_early();
  if (connection.has_failed()) [[unlikely]] {
    advance();
    return;
  }
  has_leader_ = true;
  lock.unlock();
  const PollResult polled = connection.completions().wait(connection.batch(), timeout);
  lock.lock();
  has_leader_ = false;
  note_polling();
  connection.apply(polled);
  advance();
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
  idle_ = false;
  if (phase_ == Phase::connected) [[likely]] {
    connection_->transmit();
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

void Stream::hand_to_service() noexcept {
  if (can_poll() && !armed_) {
    armed_ = true;
    polled_.store(false, std::memory_order_relaxed);
    link_down_ = link_down_ || !connection_->completions().request_notify();
    connection_->drain();
    advance();
  }
}

void Stream::on_completion_event() {
  const Lock lock(mutex_);
  armed_ = false;
  if (!can_poll()) {
    return;
  }
  connection_->drain();
  const bool woke = advance();
  // If a call is about to take over, arming again would put this thread in its way. But a selector that is
  // still parked polls no more, and would hear nothing until the ticks ran out.
  if (phase_ == Phase::connected && !is_parked() && (woke || polled_.load(std::memory_order_relaxed))) {
    note_polling();
  } else {
    hand_to_service();
  }
}

bool Stream::on_tick() {
  // A busy connection never meets this thread at its lock.
  if (polled_.exchange(false, std::memory_order_relaxed)) {
    return true;
  }
  const Lock lock(mutex_);
  ticking_ = false;  // A leader that is asleep starts the ticks again when it wakes.
  hand_to_service();
  plan_trimming();
  return false;
}

void Stream::plan_trimming() noexcept {
  if (!trim_planned_ && is_open() && phase_ == Phase::connected && connection_->can_trim()) {
    trim_planned_ = true;
    idle_ = true;
    set_timer(Clock::now() + idle_before_trimming);
  }
}

void Stream::set_timer(Deadline deadline) noexcept {
  if (connection_->awaits_client()) {
    deadline = std::min(deadline, Clock::now() + first_message_timeout);
  }
  service_->set_timer(token_, deadline);
}

void Stream::on_timer() {
  const Lock lock(mutex_);
  if (phase_ == Phase::connected && connection_->awaits_client()) {
    connection_->stop_awaiting_client();
    advance();
  }
  if (phase_ != Phase::connected) {
    close_id();  // end_connection() left it open.
    return;
  }
  if (!is_open()) {
    if (Clock::now() >= deadline_) {
      abort();
    } else {
      set_timer(deadline_);
    }
    return;
  }
  trim_planned_ = false;
  if (idle_) {
    connection_->trim();
  }
  plan_trimming();
}

}  // namespace verbena::sockets
