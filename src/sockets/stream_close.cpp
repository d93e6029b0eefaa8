// How a Stream ends.

#include "base/errors.hpp"
#include "base/logging.hpp"
#include "sockets/stream.hpp"

namespace verbena::sockets {
namespace {

/// This long after a disconnect, closing a connection id no longer waits for anything.
constexpr std::chrono::milliseconds time_to_wind_down{300};

}  // namespace

void Stream::shutdown(Shutdown which) {
  constexpr std::string_view operation = "shut a socket down";
  const Lock lock(mutex_);
  require_open(operation);
  if (!has_connected()) {
    throw Error(Errc::not_connected, operation);
  }
  if (which != Shutdown::write) {
    input_shut_ = true;
    connection_->discard_input();
  }
  if (which != Shutdown::read) {
    output_shut_ = true;
    connection_->queue_fin(Connection::Fin::shutdown);
  }
  if (has_leader_) {
    connection_->completions().interrupt();
  }
  advance();
}

bool Stream::is_over() const noexcept {
  if (link_down_ || breaking_off_ || connection_->has_failed()) [[unlikely]] {
    return true;
  }
  const bool confirms = connection_->confirms_by_disconnecting();
  if (connection_->protocol().peer_closed()) [[unlikely]] {
    return confirms || !is_open();
  }
  return connection_->has_sent_disconnect() && !confirms;
}

// Where data can still be on its way, closing the id waits for that, and this may be the service's thread or
// a call that must not block. So the id is only disconnected, and is closed by a timer or a blocking close().
void Stream::take_link_down() noexcept {
  if (connection_->completes_early()) {
    id_.disconnect();
    service_->set_timer(token_, Clock::now() + time_to_wind_down);
  } else {
    close_id();
  }
}

void Stream::note_why_it_ended() {
  const std::string operation = "exchange data with " + route_.value().remote.to_string();
  const std::optional<Error> error = connection_->own_error(operation);
  const bool confirmed = connection_->has_sent_disconnect() && !error && !breaking_off_;
  if (!connection_->protocol().peer_closed() && !confirmed) {
    error_ = breaking_off_
                 ? Error(Errc::timed_out, operation, "the linger time ran out before the peer had the data")
                 : error.value_or(Error(Errc::connection_reset, operation,
                                        "the peer went away without closing its socket"));
  }
}

void Stream::end_connection() noexcept {
  if (has_leader_) {
    connection_->completions().interrupt();  // It comes here itself.
    return;
  }
  connection_->drain();
  take_link_down();
  connection_->drain();  // With the link down, this is the last.
  phase_ = Phase::ended;
  try {
    note_why_it_ended();
  } catch (const std::bad_alloc&) {
    if (!connection_->protocol().peer_closed()) {
      error_ = base::out_of_memory_error();
    }
  }
  if (is_open()) {
    return;
  }
  close_result_ = delivery();
  if (close_result_ != Errc::none) {
    base::log(LogLevel::warning, "closed a socket before its peer had all data: {}",
              error_ ? error_->what() : "the peer had closed");
  }
  connection_.reset();
  phase_ = Phase::released;
}

/// Whether the peer of an ended connection got all that was written.
Errc Stream::delivery() const noexcept {
  if (connection_->protocol().peer_closed()) {
    return connection_->has_unsent() ? Errc::disconnected : Errc::none;
  }
  if (!error_ || connection_->has_written_nothing()) {
    return Errc::none;
  }
  // rdma-core says no more once both sides have shut down, and it cannot confirm anything on iWARP.
  const bool completions_tell = !connection_->confirms_by_disconnecting() ||
                                (connection_->protocol().peer_finished() && output_shut_ && !breaking_off_);
  return completions_tell && connection_->is_flushed() ? Errc::none : error_code();
}

void Stream::begin_closing() noexcept {
  mark_closed();
  if (phase_ != Phase::connected) {
    if (phase_ == Phase::ended) {
      close_result_ = delivery();
    } else {
      close_id();
    }
    connection_.reset();
    phase_ = Phase::released;
    return;
  }
  // The peer may be closing too, and waiting for room for its own data.
  connection_->discard_input();
  connection_->completions().interrupt();
}

void Stream::abort() noexcept {
  if (phase_ == Phase::connected) {
    breaking_off_ = true;
    connection_->prepare_abort();
    advance();
  }
}

Result Stream::close() noexcept {
  Lock lock(mutex_);
  if (is_open()) {
    begin_closing();
    const Timeout linger = options_[socket_option::linger];
    deadline_ = linger.deadline();
    if (linger.is_zero()) {
      abort();
    } else if (phase_ == Phase::connected) {
      connection_->queue_fin(Connection::Fin::disconnect);
      advance();
    }
  }
  if (!is_blocking()) {
    if (phase_ == Phase::connected) {
      set_timer(deadline_);
      hand_to_service();
    }
    return close_result_;
  }
  finish_closing(lock);
  return close_result_;
}

void Stream::finish_closing(Lock& lock) noexcept {
  for (Wait wait{deadline_}; phase_ == Phase::connected && await_change(lock, wait);) {
  }
  abort();
  while (phase_ == Phase::connected) {
    sleep_until(lock, Deadline::max());  // For the leader, which has been interrupted.
  }
  // Without the lock, since the service would wait at it, and all other sockets behind the service.
  const ConnectionId id = id_;
  lock.unlock();
  id.close();
  lock.lock();
  close_id();
}

void Stream::reset() noexcept {
  const Lock lock(mutex_);
  if (is_open()) {
    begin_closing();
    abort();
  }
}

}  // namespace verbena::sockets
