// How this side ends a connection. With a Protocol it lingers first. It waits by polling, since the
// completion that is awaited may go to any of several threads, or none may be free to take it.

#include "base/thread.hpp"
#include "endpoints/completion_worker.hpp"
#include "endpoints/endpoint_core.hpp"

namespace verbena::detail {

std::shared_ptr<Protocol> EndpointCore::started_protocol() const noexcept {
  return was_connected_ && !stamp_.is_inherited() ? protocol() : nullptr;
}

bool EndpointCore::prepare_to_linger() noexcept {
  const std::shared_ptr<Endpoint> endpoint = endpoint_.lock();
  return !endpoint || endpoint->prepare_to_linger();
}

void EndpointCore::disconnect() {
  give_up(Errc::closed, "this side gave up");
  if (state() != EndpointState::connected) {
    return;
  }
  asked_to_disconnect_ = true;
  if (const auto protocol = started_protocol()) {
    prepare_to_linger();
    protocol->start_lingering();
  } else {
    disconnect_now(std::nullopt);
  }
}

void EndpointCore::disconnect_now(const std::optional<Error>& reason) noexcept {
  const std::scoped_lock lock(mutex_);
  if (reason) {
    error_ = first_error().value_or(*reason);
  }
  try {
    if (cause_ == Errc::none) {
      id_.disconnect();
    }
  } catch (const Error& error) {  // The application has closed the id itself.
    base::log(LogLevel::warning, "{}", error.what());
  }
}

void EndpointCore::defer_close(const std::optional<Error>& reason) noexcept {
  const std::scoped_lock lock(mutex_);
  if (reason) {
    error_ = first_error().value_or(*reason);
  }
  if (state_ == EndpointState::connected) {
    is_close_deferred_ = true;
    move_to(EndpointState::closed);
  }
}

void EndpointCore::abort(const Error& reason) noexcept {
  defer_close(reason);
  disconnect_now(std::nullopt);
}

bool EndpointCore::start_lingering(Protocol& protocol, const std::optional<Error>& reason) noexcept {
  const bool may_wait = prepare_to_linger();
  defer_close(reason);
  if (is_close_deferred_) {
    protocol.start_lingering();
  }
  // A callback would hold up the very thread that brings the completions, or one that this one waits for. A
  // group that is closed will bring no more by itself, so then there is no later time to wait.
  return group_->is_closed() ||
         (may_wait && (current_queues().use != QueueUse::dispatched || !EventLoop::is_inside_any()));
}

void EndpointCore::start_close() noexcept {
  if (const auto protocol = started_protocol()) {
    start_lingering(*protocol, std::nullopt);
  } else if (state() == EndpointState::connected) {
    defer_close(std::nullopt);
    disconnect_now(std::nullopt);
  }
}

void EndpointCore::finish_delivery(Ending ending) noexcept {
  if (const auto protocol = started_protocol(); protocol && start_lingering(*protocol, std::nullopt)) {
    await_delivery(*protocol, ending);
  }
}

bool EndpointCore::feed_protocol() noexcept {
  const std::shared_ptr<CompletionWorker> worker = worker_.lock();
  if (!worker) {
    return true;
  }
  if (!worker->has_thread()) {
    return group_->loop().run_between_rounds([&] { worker->feed_protocols(); });
  }
  if (worker->is_this_thread()) {
    worker->feed_protocols();
    return true;
  }
  return worker->is_responsive();
}

void EndpointCore::await_delivery(Protocol& protocol, Ending ending) noexcept {
  EventLoop& loop = group_->loop();
  const bool is_in_open_group = current_queues().use == QueueUse::dispatched && !group_->is_closed();
  const auto is_over = [&] { return ended_by_ != Errc::none || protocol.has_finished(); };
  base::poll_with_backoff(Deadline::max(), [&] {
    if (is_in_open_group && loop.is_threadless()) {
      loop.progress_for_library();
    } else {
      feed_protocol();
    }
    return is_over() || protocol.has_stalled(ending);
  });
  if (is_over()) {
    return;
  }
  if (ending == Ending::close) {
    protocol.give_up();
  } else if (!is_in_open_group) {  // An open active group keeps the endpoint, and delivers by itself.
    leave_to_background(protocol);
  }
}

void EndpointCore::leave_to_background(Protocol& protocol) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    background_worker_ = worker_.lock();
  }
  if (protocol.continue_in_background()) {
    is_in_background_ = true;
    close_now(std::nullopt);
  }
}

Errc EndpointCore::end(Ending ending, const std::optional<Error>& reason) noexcept {
  if (stamp_.is_inherited()) {
    return Errc::none;
  }
  const auto protocol = started_protocol();
  if (!protocol || is_in_background_) {
    return close_now(reason);
  }
  const auto self = shared_from_this();  // A callback may drop the endpoint meanwhile.
  if (start_lingering(*protocol, reason)) {
    await_delivery(*protocol, ending);
  }
  if (is_close_deferred_ && !protocol->has_finished()) {
    return protocol->is_delivered() ? Errc::none : Errc::unconfirmed;
  }
  await_last_completions(*protocol);
  return close_now(std::nullopt);
}

Errc EndpointCore::close_now(const std::optional<Error>& reason) noexcept {
  bool was_unconfirmed = false;
  {
    const std::scoped_lock lock(mutex_);
    if (state_ == EndpointState::connecting) {
      error_ = reason ? *reason : base::error_from([this] {
        return Error(Errc::closed, operation_, "the endpoint was closed");
      });
    } else if (reason) {
      error_ = first_error().value_or(*reason);
    }
    if (cause_ == Errc::none) {
      cause_ = Errc::closed;
    }
    was_unconfirmed = cause_ == Errc::unconfirmed;
    is_close_deferred_ = false;
    move_to(EndpointState::closed);
  }
  // Every caller goes through all of this, so that none returns before the memory is safe.
  Errc result = is_in_background_ ? Errc::unconfirmed : id_.close().code();
  conclude();
  if (result == Errc::none || result == Errc::unconfirmed) {
    const auto protocol = started_protocol();
    const bool is_delivered = protocol ? protocol->is_delivered() : result == Errc::none && !was_unconfirmed;
    result = is_delivered ? Errc::none : Errc::unconfirmed;
  }
  if (group_) {
    group_->remove(key_, result);
  }
  return result;
}

// Another thread may be about to take them, and they tell how the peer left.
void EndpointCore::await_last_completions(Protocol& protocol) const noexcept {
  constexpr std::chrono::seconds longest_wait{1};
  const bool may_wait =
      !is_in_background_ && (current_queues().use != QueueUse::dispatched ||
                             !(group_->loop().is_threadless() || EventLoop::is_inside_any()));
  base::poll_with_backoff(may_wait ? Clock::now() + longest_wait : Deadline(),
                          [&] { return protocol.has_finished(); });
}

std::optional<Error> EndpointCore::error() const {
  const auto protocol = started_protocol();
  if (!protocol) {
    return reported_error();
  }
  const bool has_ended = ended_by_ != Errc::none;
  if (!has_ended && !reported_error()) {
    return std::nullopt;
  }
  await_last_completions(*protocol);
  return protocol->final_error(reported_error(), has_ended);
}

}  // namespace verbena::detail
