#include "verbena/messages/message_channel.hpp"

#include <mutex>
#include <optional>

#include "base/errors.hpp"
#include "base/spinner.hpp"
#include "messages/channel_core.hpp"

namespace verbena {
namespace {

using detail::ChannelCore;
using messages::Call;
using messages::Cause;

constexpr Result in_forked_child(Call call) noexcept {
  return messages::explained(Errc::closed, call, Cause::inherited);
}

/// Takes completions for the length of one blocking call, and handles them.
///
/// It spins on the queue itself, so that a completion has no layers to climb on its way back.
class Waiter {
 public:
  Waiter(ChannelCore& core, Timeout timeout, WaitMode mode) noexcept
      : core_(core), spinner_(timeout), mode_(mode) {}

  /// Succeeds once something has happened. What spinning found is left to the caller, in the core's batch.
  [[gnu::always_inline]] PollResult next() noexcept {
    if (core_.has_other_waiter()) [[unlikely]] {
      return core_.follow_waiter(spinner_.deadline());
    }
    PollResult result;
    const auto poll = [&] {
      result = core_.queue().poll(core_.batch());
      return !result || result.count() != 0;
    };
    const auto sleep = [&](Deadline until) {
      result = core_.wait(until);
      return result != Errc::timed_out;
    };
    return spinner_.wait(mode_, poll, sleep) ? result : Errc::timed_out;
  }

 private:
  ChannelCore& core_;
  base::Spinner spinner_;
  WaitMode mode_;
};

/// After a call has failed with Errc::queue_full: takes completions until `attempt` gives something else.
template <typename Attempt>
[[gnu::noinline]] Errc retry(ChannelCore& core, Timeout timeout, WaitMode mode, Attempt attempt) noexcept {
  Waiter waiter(core, timeout, mode);
  Errc code = Errc::queue_full;
  while (code == Errc::queue_full) {
    core.unblock_peer();
    const PollResult polled = waiter.next();
    if (!polled) {
      return polled.code();
    }
    core.handle(core.batch().first(polled.count()));
    code = attempt();
  }
  return code;
}

/// One call of an active channel.
template <typename Attempt>
Result try_call(ChannelCore& core, Call call, const SendRequest* request, Attempt attempt) noexcept {
  if (core.is_inherited()) [[unlikely]] {
    return in_forked_child(call);
  }
  const base::Held held(core.lock());
  const Errc code = attempt();
  return code == Errc::none ? Result() : core.explain(code, call, request);
}

/// One call of a passive channel, off the fast path: `attempt`, until it needs no more completions.
template <typename Attempt>
Result run_call(ChannelCore& core, Call call, const SendRequest* request, Timeout timeout, WaitMode mode,
                Attempt attempt) noexcept {
  return try_call(core, call, request, [&] {
    core.note_call();
    const Errc code = attempt();
    return code == Errc::queue_full ? retry(core, timeout, mode, attempt) : code;
  });
}

/// Ends a call that has failed while the device may still use its memory.
Result take_memory_back(MessageChannel& channel, std::unique_lock<ChannelCore::Lock> held, ChannelCore& core,
                        Call call, Result failure) noexcept {
  const bool must_close = core.abandon(failure.code());
  held.unlock();
  if (must_close && channel.close() == Errc::peer_stalled) {
    return messages::explained(Errc::peer_stalled, call, Cause::as_code);
  }
  return failure == Errc::timed_out ? messages::explained(Errc::timed_out, call, Cause::request_given_up)
                                    : failure;
}

[[gnu::always_inline]] inline MessageResult await_message(ChannelCore& core, Timeout timeout,
                                                          WaitMode mode) noexcept {
  Waiter waiter(core, timeout, mode);
  do {
    const PollResult polled = waiter.next();
    if (polled.count() == 1) [[likely]] {
      if (Message message = core.lend_at_once(core.batch().front())) [[likely]] {
        return message;
      }
    }
    core.handle(core.batch().first(polled.count()));
    if (!polled && !core.receiver().has_message()) {
      return MessageResult(core.explain(polled.code(), Call::receive));
    }
  } while (!core.receiver().has_message());
  return core.take_message();
}

}  // namespace

void detail::release_message(ChannelCore& core, std::uint32_t slot) noexcept {
  if (!core.is_inherited()) [[likely]] {
    core.release(slot);
  }
}

MessageChannel::MessageChannel(const MessageOptions& options)
    : core_(ChannelCore::create(*this, options, ChannelCore::Kind::passive)) {}

MessageChannel::~MessageChannel() {
  detail::EndpointCore::of(*this).end(detail::Ending::drop);
  core_->detach();
}

void MessageChannel::on_set_up() { core_->set_up(*this); }
std::uint32_t MessageChannel::max_send_size() const {
  return core_->peer_greeting().options.max_message_size;
}

Result MessageChannel::send(std::span<const std::byte> message, Timeout timeout, WaitMode mode) noexcept {
  ChannelCore& core = *core_;
  if (core.is_inherited()) [[unlikely]] {
    return in_forked_child(Call::send);
  }
  const base::Held held(core.lock());
  core.note_call();
  Errc code = core.try_send(message);
  if (code == Errc::none) [[likely]] {
    return {};
  }
  if (code == Errc::queue_full) {
    code = retry(core, timeout, mode, [&core, message] { return core.try_send(message); });
  }
  return core.explain(code, Call::send);
}

Result MessageChannel::send(std::span<const MessagePiece> pieces, Timeout timeout, WaitMode mode) noexcept {
  const messages::Gather message(pieces);
  return run_call(*core_, Call::send, nullptr, timeout, mode, [&] { return core_->try_send(message); });
}

MessageResult MessageChannel::receive(Timeout timeout, WaitMode mode) noexcept {
  ChannelCore& core = *core_;
  if (core.is_inherited()) [[unlikely]] {
    return MessageResult(in_forked_child(Call::receive));
  }
  const base::Held held(core.lock());
  if (const Errc code = core.start(); code != Errc::none) [[unlikely]] {
    return MessageResult(core.explain(code, Call::receive));
  }
  core.note_call();
  return core.receiver().has_message() ? core.take_message() : await_message(core, timeout, mode);
}

Result MessageChannel::flush(Timeout timeout, WaitMode mode) noexcept {
  ChannelCore& core = *core_;
  return try_call(core, Call::flush, nullptr, [&] {
    const auto attempt = [&core] { return core.try_flush(); };
    core.note_call();
    Errc code = attempt();
    if (code != Errc::queue_full) {
      return code;
    }
    code = retry(core, timeout, mode, attempt);
    if (code == Errc::none || code == Errc::timed_out) {
      return code;
    }
    core.poll_own_queue();  // The connection has ended, but its last completions may show that all had
                            // arrived.
    return attempt() == Errc::none ? Errc::none : code;
  });
}

MessageResult MessageChannel::receive_into(const Buffer& buffer, std::uint64_t offset, Timeout timeout,
                                           WaitMode mode) noexcept {
  ChannelCore& core = *core_;
  if (core.is_inherited()) {
    return MessageResult(in_forked_child(Call::receive));
  }
  Message message;
  std::unique_lock held(core.lock());
  if (const Errc code = core.start(); code != Errc::none) {
    return MessageResult(core.explain(code, Call::receive));
  }
  // A call that must not wait could only give a fetch up, which ends the channel. The pool can wait for it.
  core.receiver().set_placing(!timeout.has_run_out());
  const auto attempt = [&] { return core.try_receive_into(buffer, offset, message); };
  Errc code = attempt();
  code = code == Errc::queue_full ? retry(core, timeout, mode, attempt) : code;
  if (code != Errc::none && core.receiver().has_message()) {
    code = attempt();  // The last completions may come with the news of the end.
  }
  core.receiver().set_placing(false);
  if (code == Errc::none) {
    return message;
  }
  const Result failure = core.explain(code, Call::receive);
  return MessageResult(core.receiver().is_placing_message()
                           ? take_memory_back(*this, std::move(held), core, Call::receive, failure)
                           : failure);
}

Result MessageChannel::post(const SendRequest& request, Timeout timeout, WaitMode mode) noexcept {
  return run_call(*core_, Call::post, &request, timeout, mode, [&] { return core_->try_post(request); });
}

Result MessageChannel::wait_for_requests(std::size_t at_most, Timeout timeout, WaitMode mode) noexcept {
  return run_call(*core_, Call::wait_for_requests, nullptr, timeout, mode, [&] {
    return core_->sender().requests_under_way() <= at_most ? Errc::none : Errc::queue_full;
  });
}

AtomicResult MessageChannel::carry_out(const SendRequest& request, Timeout timeout, WaitMode mode) noexcept {
  const Call call = messages::call_for(request);
  if (timeout.has_run_out()) [[unlikely]] {  // To start it would only be to end the channel.
    return {messages::explained(Errc::timed_out, call, Cause::no_time_left), 0};
  }
  bool is_posted = false;
  std::uint64_t old_value = 0;
  const Result result = run_call(*core_, call, &request, timeout, mode, [&] {
    if (const Errc refusal = is_posted ? Errc::none : core_->try_post(request); refusal != Errc::none) {
      return refusal;
    }
    is_posted = true;
    old_value = core_->sender().last_old_value();
    return core_->sender().finish_last();
  });
  return {!result && is_posted
              ? take_memory_back(*this, std::unique_lock(core_->lock()), *core_, call, result)
              : result,
          old_value};
}

ActiveMessageChannel::ActiveMessageChannel(const MessageOptions& options)
    : core_(ChannelCore::create(*this, options, ChannelCore::Kind::active)) {}

ActiveMessageChannel::~ActiveMessageChannel() {
  detail::EndpointCore::of(*this).end(detail::Ending::drop);
  core_->detach();
}

void ActiveMessageChannel::on_set_up() { core_->set_up(*this); }
std::uint32_t ActiveMessageChannel::max_send_size() const {
  return core_->peer_greeting().options.max_message_size;
}

Result ActiveMessageChannel::try_send(std::span<const std::byte> message) noexcept {
  return try_call(*core_, Call::send, nullptr, [&] { return core_->try_send(message); });
}

Result ActiveMessageChannel::try_send(std::span<const MessagePiece> pieces) noexcept {
  return try_call(*core_, Call::send, nullptr, [&] { return core_->try_send(messages::Gather(pieces)); });
}

Result ActiveMessageChannel::try_post(const SendRequest& request) noexcept {
  return try_call(*core_, Call::post, &request, [&] { return core_->try_post(request); });
}

void ActiveMessageChannel::abandon_requests() noexcept {
  if (!core_->is_inherited()) {
    const base::Held held(core_->lock());
    core_->abandon(Errc::timed_out);
  }
}

Result ActiveMessageChannel::try_flush() noexcept {
  return try_call(*core_, Call::flush, nullptr, [this] {
    const Errc code = core_->try_flush();
    const Errc health = code == Errc::queue_full ? core_->health() : Errc::none;
    // The last completions of a connection that has ended may yet show that all had arrived.
    return health == Errc::none || (!is_closed() && core_->sender().awaits_last_completions()) ? code
                                                                                               : health;
  });
}

void ActiveMessageChannel::on_completion(const WorkCompletion& completion) {
  std::unique_lock lock(core_->lock());
  if (core_->start() != Errc::none) {
    return;
  }
  if (service::is_exiting()) [[unlikely]] {
    return core_->handle({&completion, 1});
  }
  Message first = core_->lend_at_once(completion);
  if (!first) {
    core_->handle({&completion, 1});
  }

  // Callbacks run unlocked, since they send and release. Only one exception can leave, so it tells of all.
  std::optional<Error> thrown;
  const auto call = [&](std::string_view operation, auto&& callback) {
    lock.unlock();
    try {
      callback();
    } catch (...) {
      const Error error = base::current_error(operation);
      thrown = thrown ? Error(thrown->code(), thrown->operation(),
                              fmt::format("{}; and then {}", thrown->cause(), error.what()), thrown->remedy())
                      : error;
    }
    lock.lock();
  };
  while (const auto request = core_->sender().take_finished()) {
    call("run on_request_done", [&] { on_request_done(request->id, request->old_value); });
  }
  if (core_->sender().take_writable()) {
    call("run on_writable", [this] { on_writable(); });
  }
  if (first) {
    call("run on_message", [&] { on_message(std::move(first)); });
  }
  while (core_->receiver().has_message()) {
    call("run on_message",
         [this, message = core_->take_message()]() mutable { on_message(std::move(message)); });
  }
  if (thrown) {
    throw Error(*thrown);
  }
}

}  // namespace verbena
