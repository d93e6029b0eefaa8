// How a Stream ends.

#include "base/errors.hpp"
#include "base/logging.hpp"
#include "sockets/stream.hpp"

namespace verbena::sockets {

void Stream::require_connected(std::string_view operation) const {
  require_open(operation);
  if (!has_connected()) {
    throw Error(Errc::not_connected, operation);
  }
}

void Stream::shutdown(Shutdown which) {
  const Lock lock(mutex_);
  require_connected("shut a socket down");
  if (which != Shutdown::write) {
    connection_->discard_input();
  }
  if (which != Shutdown::read) {
    connection_->queue_fin(Connection::Fin::shutdown);
  }
  if (has_leader_) {
    connection_->completions().interrupt();
  }
  advance();
}

bool Stream::is_over() const noexcept {
  if (ending_ != Ending::none || connection_->has_failed()) [[unlikely]] {
    return true;
  }
  const bool confirms = connection_->confirms_by_disconnecting();
  if (connection_->protocol().peer_closed()) [[unlikely]] {
    return confirms || !is_open();
  }
  return connection_->has_sent_disconnect() && !confirms;
}

void Stream::close_id_in_background() noexcept {
  const auto then = [self = shared<Stream>(), id = id_](Result result) {
    const Lock lock(self->mutex_);
    if (self->id_ == id) {
      self->on_id_closed(result);
    }
  };
  if (!service::close_in_background(id_, then)) {
    on_id_closed(id_.close());
  }
}

void Stream::on_id_closed(Result result) noexcept {
  if (close_result_ == Errc::unconfirmed && result.code() != Errc::unconfirmed) {
    close_result_ = Errc::none;
  }
  close_id();
  release();
  announce();
}

void Stream::note_why_it_ended() {
  const std::string operation = "exchange data with " + route_.value().remote.to_string();
  const std::optional<Error> error = connection_->own_error(operation);
  const bool aborted = ending_ == Ending::aborted;
  const bool confirmed = connection_->has_sent_disconnect() && !error && !aborted;
  if (!connection_->protocol().peer_closed() && !confirmed) {
    error_ = aborted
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
  // A stock peer on iWARP confirms nothing, which leaves that to the close of the id.
  const bool id_confirms = !connection_->confirms_delivery() && !connection_->protocol().peer().extended &&
                           ending_ == Ending::none && connection_->has_sent_disconnect() &&
                           !connection_->protocol().peer_closed() && !connection_->has_written_nothing();
  // On iWARP, the close of an id that is aborted may wait for the data that it has left.
  if (connection_->confirms_delivery() && (ending_ != Ending::aborted || !connection_->is_iwarp())) {
    close_id();
  } else if (!id_confirms) {
    id_.disconnect();
  }
  connection_->drain();  // With the link down, this is the last.
  if (!id_) {
    connection_->on_all_reported();
  }
  phase_ = Phase::ended;
  try {
    note_why_it_ended();
  } catch (const std::bad_alloc&) {
    if (!connection_->protocol().peer_closed()) {
      error_ = base::out_of_memory_error();
    }
  }
  if (!is_open()) {
    close_result_ = id_confirms ? Errc::unconfirmed : delivery();
  }
  if (id_) {
    close_id_in_background();
  } else {
    release();
  }
}

/// Whether the peer of an ended connection got all that was written.
Errc Stream::delivery() const noexcept {
  const Protocol& protocol = connection_->protocol();
  if (protocol.peer_closing()) {
    return connection_->has_unsent() || protocol.peer_missed_data() ? Errc::disconnected : Errc::none;
  }
  if (!error_ || connection_->has_written_nothing()) {
    return Errc::none;
  }
  // rdma-core says no more once both sides have shut down.
  const bool completions_tell =
      connection_->confirms_delivery() || (!protocol.peer().extended && protocol.peer_finished() &&
                                           connection_->has_queued_fin() && ending_ != Ending::aborted);
  return completions_tell && connection_->is_flushed() ? Errc::none : error_code();
}

/// Frees the buffers, once both the socket and its id are closed.
void Stream::release() noexcept {
  if (is_open() || id_) {
    return;
  }
  if (close_result_ != Errc::none) {
    base::log(LogLevel::warning, "closed a socket before its peer had all data: {}",
              error_ ? std::string_view(error_->what()) : to_string(close_result_));
  }
  connection_.reset();
  phase_ = Phase::released;
}

void Stream::begin_closing(Timeout linger) noexcept {
  deadline_ = linger.deadline();
  drive();  // What has arrived by now did not cross the close.
  mark_closed();
  if (connection_) {
    connection_->unmap_all();
  }
  if (phase_ != Phase::connected) {
    if (phase_ == Phase::ended) {
      close_result_ = delivery();
    } else {
      close_id();
    }
    release();
    return;
  }
  // The peer may be closing too, and waiting for room for its own data.
  connection_->discard_input();
  connection_->completions().interrupt();
  if (linger.is_zero()) {
    abort();
    return;
  }
  connection_->queue_closing();
  connection_->queue_fin(Connection::Fin::disconnect);
  advance();
}

void Stream::abort() noexcept {
  if (phase_ == Phase::connected) {
    ending_ = Ending::aborted;
    connection_->prepare_abort();
    advance();
  }
}

Result Stream::close() noexcept {
  Lock lock(mutex_);
  if (is_open()) {
    begin_closing(options_[socket_option::linger]);
  }
  const bool blocking = is_blocking();
  if (blocking) {
    finish_closing(lock);
  } else {
    close_in_background();
  }
  if (close_result_ == Errc::unconfirmed && id_) {
    return blocking ? Errc::timed_out : Errc::none;
  }
  return close_result_;
}

void Stream::drop() noexcept {
  Lock lock(mutex_);
  if (!is_open()) {
    return;
  }
  if (options_.is_linger_set() || !is_blocking()) {
    lock.unlock();
    static_cast<void>(close());
    return;
  }
  begin_closing(options_[socket_option::linger]);
  // It waits for as long as requests keep completing, so that the process may end in any way once it returns.
  for (std::optional<std::uint32_t> completed;
       phase_ == Phase::connected && completed != connection_->sends_completed();) {
    completed = connection_->sends_completed();
    for (Wait wait{service::destructor_patience}; phase_ == Phase::connected && await_change(lock, wait);) {
    }
  }
  close_in_background();
  while (phase_ == Phase::ended && sleep_until(lock, deadline_)) {
  }
}

void Stream::close_in_background() noexcept {
  if (phase_ == Phase::connected) {
    set_timer(TimerName::linger, deadline_);
    hand_to_service();
  }
}

/// Whether a close that cannot report a loss may end at its deadline.
bool Stream::may_give_up() const noexcept {
  return options_.is_linger_set() || phase_ != Phase::connected || !connection_->has_data_at_stake();
}

void Stream::on_linger_timer() noexcept {
  if (may_give_up()) {
    abort();
  } else {
    set_timer(TimerName::linger, Clock::now() + options_[socket_option::linger]);
  }
}

void Stream::finish_closing(Lock& lock) noexcept {
  for (Wait wait{deadline_}; phase_ == Phase::connected && await_change(lock, wait);) {
  }
  abort();
  while (phase_ == Phase::connected) {
    sleep_until(lock, Deadline::max());  // For the leader, which has been interrupted.
  }
  while (phase_ == Phase::ended && sleep_until(lock, deadline_)) {
  }
}

void Stream::reset() noexcept {
  const Lock lock(mutex_);
  if (is_open()) {
    begin_closing(Clock::duration::zero());
  }
}

// If a signal handler has called exit(), the call that it interrupted never lets go of the lock or the queue.
// The lock that this returns is then empty.
Stream::Lock Stream::lock_during_exit() noexcept {
  Lock lock(mutex_, std::chrono::seconds(1));
  return lock && (!has_leader_ || leader_ != std::this_thread::get_id()) ? std::move(lock) : Lock();
}

// An open socket stays open, since other threads may be in its calls and would not expect them to fail.
bool Stream::is_ready_for_exit(Deadline began) noexcept {
  const Lock lock = lock_during_exit();
  if (!lock) {
    return true;
  }
  drive();
  wake_peer();
  if (!is_open()) {
    return phase_ == Phase::released || (may_give_up() && Clock::now() >= deadline_);
  }
  if (phase_ != Phase::connected || connection_->flush()) {
    return true;
  }
  advance();
  return may_give_up() && std::chrono::floor<std::chrono::milliseconds>(Clock::now() - began) >=
                              options_[socket_option::linger];
}

// The peer may be exiting too, or be this very process, and be waiting for room that no read will ever make.
void Stream::on_exit_held_up() noexcept {
  const Lock lock = lock_during_exit();
  if (lock && is_open() && phase_ == Phase::connected && connection_->protocol().incoming.is_full() &&
      !connection_->has_queued_closing()) {
    connection_->queue_closing();
    advance();
  }
}

std::string Stream::describe_undelivered() {
  const Lock lock = lock_during_exit();
  return "a socket's data to " + (lock && route_ ? route_->remote.to_string() : "its peer");
}

}  // namespace verbena::sockets
