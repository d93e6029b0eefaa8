// How a channel fails or closes, and what its calls and error() then say.

#include "base/errors.hpp"
#include "base/logging.hpp"
#include "messages/channel_core.hpp"

namespace verbena::detail {
namespace {

using messages::Call;
using messages::Cause;

Errc errc_for_calls(const Error& error) noexcept {
  // From a call, timed_out would say that it is worth waiting again.
  return error.code() != Errc::timed_out ? base::errc_of(error, Errc::connection_reset)
                                         : Errc::connection_reset;
}

}  // namespace

void ChannelCore::on_failed(const WorkCompletion& completion) noexcept {
  const bool was_stopped = sender_.ring().is_stopped();
  state_ = State::drained;
  sender_.on_failed(completion.id());
  // A flush has a cause of its own, which the endpoint will report.
  if (completion.status() == CompletionStatus::flushed || !failed_operation_.empty()) {
    return;
  }
  const Error error = base::error_from([&] {
    failed_operation_ = describe_request(completion.id());
    return Error(completion.status(), failed_operation_);
  });
  // A peer may leave at once after either side's goodbye.
  const bool is_expected = !closer_.is_open() || (closer_.is_peer_closing() && !receiver_.has_incomplete());
  if (!was_stopped && !is_expected) {
    fail(error, messages::cause_of(error));
  }
}

std::string ChannelCore::peer_name() const {
  return endpoint_->queues()->id.remote_address().value().to_string();
}

std::string ChannelCore::describe_request(std::uint64_t id) {
  if (const auto* const request = sender_.find_request(id)) {
    return request->describe() + " with " + peer_name();
  }
  if (receiver_.ring().owns(id)) {
    return "receive a message from " + peer_name();
  }
  return ((id & messages::SendRing::fetch_tag) != 0 ? "fetch a large message from " : "send a message to ") +
         peer_name();
}

void ChannelCore::reject(messages::Violation violation) noexcept {
  receiver_.discard_the_rest();
  fail(base::error_from([=] {
         return Error(Errc::protocol_error, "receive a message", fmt::format("the peer {}", violation));
       }),
       Cause::as_code);
}

void ChannelCore::fail(const Error& error, Cause cause) noexcept {
  sender_.ring().stop();
  if (failure_.code == Errc::none) {
    base::log(LogLevel::warning, "{}", error.what());
    failure_ = {.code = errc_for_calls(error), .cause = cause};
    endpoint_->abort(error);
  }
}

bool ChannelCore::abandon(Errc cause) noexcept {
  receiver_.abandon_fetches();
  if (cause == Errc::timed_out && queue_) {
    fail(base::error_from([] {
           return Error(Errc::timed_out, "wait for a request",
                        "it was given up, and only closing the channel takes its memory back");
         }),
         Cause::earlier_request_given_up);
  }
  return cause == Errc::timed_out || state_ != State::drained;
}

Errc ChannelCore::health() noexcept {
  const EndpointState state = endpoint_->state();
  if (state == EndpointState::disconnected) {
    poll_own_queue();
  }
  if (failure_.code != Errc::none || state == EndpointState::connected) {
    return failure_.code;
  }
  if (state == EndpointState::closed) {
    return Errc::closed;
  }
  // The completions that an active channel has yet to get may hold a goodbye. Its last hook follows them.
  return kind_ == Kind::passive || state_ == State::drained ? cause_of_end() : Errc::queue_full;
}

std::optional<Error> ChannelCore::judge_end(std::optional<Error> reported) const noexcept {
  return failure_.code != Errc::none ? std::move(reported)
                                     : closer_.judge(std::move(reported), state_ == State::drained);
}

Errc ChannelCore::cause_of_end() const noexcept {
  const std::optional<Error> cause = judge_end(endpoint_->reported_error());
  return cause ? errc_for_calls(*cause) : Errc::disconnected;
}

std::optional<Error> ChannelCore::final_error(std::optional<Error> reported, bool has_ended) {
  const base::Held held(lock_);
  // The device names a failed request by the id that the channel gave it, which the application never saw.
  if (reported && endpoint_ != nullptr && reported->code().category() == completion_category() &&
      reported->operation().find("request id") != std::string::npos) {
    reported = base::restate(
        *reported, failed_operation_.empty() ? "exchange messages with " + peer_name() : failed_operation_);
  }
  return has_ended ? judge_end(std::move(reported)) : std::move(reported);
}

Cause ChannelCore::why_waiting(Call call) const noexcept {
  if (call == Call::receive) {
    return Cause::no_message;
  }
  if (call == Call::wait_for_requests) {
    return Cause::requests_under_way;
  }
  const bool is_sending = call == Call::send || call == Call::post;
  if (is_sending && receiver_.is_backed_up() && (!sender_.has_credit() || sender_.has_unfetched())) {
    return Cause::neither_receives;
  }
  if (is_sending && !sender_.has_credit()) {
    return Cause::window_full;
  }
  if (call == Call::flush) {
    return sender_.has_unfetched() ? Cause::large_messages_unfetched : Cause::not_yet_delivered;
  }
  return sender_.has_unfetched() && sender_.ring().can_post() ? Cause::large_messages_unfetched
                                                              : Cause::send_queue_full;
}

Cause ChannelCore::why_ended(Errc code) const noexcept {
  if (code == failure_.code) {
    return failure_.cause;
  }
  if (code == Errc::disconnected) {
    return endpoint_->was_asked_to_disconnect() ? Cause::disconnected_here : Cause::as_code;
  }
  const std::optional<Error> error = code == Errc::connection_reset || code == Errc::protocol_error
                                         ? endpoint_->reported_error()
                                         : std::nullopt;
  return error ? messages::cause_of(*error) : Cause::as_code;
}

Result ChannelCore::explain(Errc code, Call call, const SendRequest* request) noexcept {
  const auto cause = [&] {
    switch (code) {
      case Errc::timed_out:
      case Errc::queue_full:
        return why_waiting(call);
      case Errc::invalid_argument:
        return request != nullptr ? messages::flaw_of(*request, sender_.domain()) : Cause::bad_buffer;
      case Errc::message_too_large:
        if (call == Call::receive) {
          return Cause::exceeds_buffer;
        }
        return request == nullptr || request->opcode == Opcode::send ? Cause::exceeds_peers_limit
                                                                     : Cause::exceeds_port_limit;
      case Errc::too_many_elements:
      case Errc::inline_too_large:
        return Cause::exceeds_queue_sizes;
      case Errc::unsupported:
        return Cause::no_atomics;
      case Errc::not_connected:
        return Cause::not_yet_connected;
      case Errc::closed:
        return Cause::closed_here;
      default:
        return why_ended(code);
    }
  };
  return code == Errc::none ? Result() : messages::explained(code, call, cause());
}

void ChannelCore::start_lingering() noexcept {
  const base::Held held(lock_);
  if (endpoint_ == nullptr) {
    return;
  }
  if (waiter_ != std::thread::id()) {
    queue_.interrupt();
  }
  if (closer_.is_open() && start() == Errc::none) {
    closer_.start();
    poll_own_queue();
    linger();
    plan_lingering();
  }
}

// While the process exits there is no disconnect, since that would run the application's hooks.
void ChannelCore::linger() noexcept {
  if (closer_.advance() && !service::is_exiting()) {
    endpoint_->disconnect_now(sender_.has_delivered() ? std::nullopt : std::optional(base::error_from([] {
      return Error(Errc::unconfirmed, "close a message channel",
                   "the peer left before it had the last messages");
    })));
  }
}

/// Returns Protocol::has_finished().
bool ChannelCore::make_progress() noexcept {
  if (endpoint_ == nullptr || start() != Errc::none) {
    return true;
  }
  poll_own_queue();
  linger();
  if (state_ == State::drained) {
    return !sender_.awaits_last_completions();
  }
  return closer_.has_ended() || failure_.code != Errc::none;
}

bool ChannelCore::has_finished() noexcept {
  const base::Held held(lock_);
  return make_progress();
}

bool ChannelCore::has_stalled(Ending ending) noexcept {
  const base::Held held(lock_);
  return closer_.has_stalled(ending);
}

// A caller with a time limit of its own may give up long before the delivery has stalled.
void ChannelCore::give_up() noexcept {
  const base::Held held(lock_);
  if (!closer_.is_lingering()) {
    return;
  }
  const Error error = base::error_from([this] {
    constexpr std::string_view operation = "close a message channel";
    if (closer_.has_stalled(Ending::close)) {
      return Error(Errc::unconfirmed, operation,
                   fmt::format("its last messages made no progress for {} s",
                               closer_.patience(Ending::close).count()));
    }
    return Error(Errc::unconfirmed, operation,
                 state_ == State::drained
                     ? "the peer left before it had the last messages"
                     : "this side closed, and stopped waiting for the peer to take what was under way");
  });
  closer_.give_up();
  endpoint_->disconnect_now(error);
}

bool ChannelCore::is_delivered() noexcept {
  const base::Held held(lock_);
  return sender_.has_delivered();
}

}  // namespace verbena::detail
