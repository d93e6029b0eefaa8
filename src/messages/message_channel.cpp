#include "verbena/messages/message_channel.hpp"

#include <mutex>
#include <optional>

#include "base/errors.hpp"
#include "base/spinner.hpp"
#include "messages/channel_core.hpp"
#include "messages/service.hpp"

namespace verbena {
namespace {

using detail::ChannelCore;

/// Takes completions for the length of one blocking call, and handles them.
///
/// It spins on the queue itself, so that a completion has no layers to climb on its way back.
class Waiter {
 public:
  Waiter(ChannelCore& core, Timeout timeout, WaitMode mode) noexcept
      : core_(core), spinner_(timeout), mode_(mode) {}

  /// Succeeds once something has happened. What spinning found is left to the caller, in the core's batch.
  [[gnu::always_inline]] PollResult next() noexcept {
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
    const PollResult polled = waiter.next();
    if (!polled) {
      return polled.code();
    }
    core.handle(core.batch().first(polled.count()));
    code = attempt();
  }
  return code;
}

/// One call of a passive channel, off the fast path: `attempt`, until it needs no more completions.
template <typename Attempt>
Errc run_call(ChannelCore& core, Timeout timeout, WaitMode mode, Attempt attempt) noexcept {
  if (core.is_inherited()) {
    return Errc::closed;
  }
  const base::Held held(core.lock());
  core.note_call();
  const Errc code = attempt();
  return code == Errc::queue_full ? retry(core, timeout, mode, attempt) : code;
}

/// Ends a call that has failed with `code` while the device may still use its memory.
Errc take_memory_back(MessageChannel& channel, std::unique_lock<ChannelCore::Lock> held, ChannelCore& core,
                      Errc code) noexcept {
  const bool must_close = core.abandon(code);
  held.unlock();
  return must_close && channel.close() == Errc::peer_stalled ? Errc::peer_stalled : code;
}

[[gnu::always_inline]] inline MessageResult await_message(ChannelCore& core, Timeout timeout,
                                                          WaitMode mode) noexcept {
  Waiter waiter(core, timeout, mode);
  do {
    const PollResult polled = waiter.next();
    if (polled.count() == 1 && core.expects_plain_message()) [[likely]] {
      if (Message message = core.lend_at_once(core.batch().front())) [[likely]] {
        return message;
      }
    }
    core.handle(core.batch().first(polled.count()));
    if (!polled && !core.has_message()) {
      return polled.code();
    }
  } while (!core.has_message());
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

// The connection has to go before the memory that it uses.
MessageChannel::~MessageChannel() {
  close();
  core_->detach();
}

void MessageChannel::on_set_up() { core_->set_up(*this); }
std::uint32_t MessageChannel::max_send_size() const { return core_->peer_options().max_message_size; }

Result MessageChannel::send(std::span<const std::byte> message, Timeout timeout, WaitMode mode) noexcept {
  ChannelCore& core = *core_;
  if (core.is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const base::Held held(core.lock());
  core.note_call();
  const Errc code = core.try_send(message);
  if (code == Errc::queue_full) [[unlikely]] {
    return retry(core, timeout, mode, [&core, message] { return core.try_send(message); });
  }
  return code;
}

MessageResult MessageChannel::receive(Timeout timeout, WaitMode mode) noexcept {
  ChannelCore& core = *core_;
  if (core.is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const base::Held held(core.lock());
  if (const Errc code = core.start(); code != Errc::none) [[unlikely]] {
    return code;
  }
  core.note_call();
  return core.has_message() ? core.take_message() : await_message(core, timeout, mode);
}

Result MessageChannel::flush(Timeout timeout, WaitMode mode) noexcept {
  return run_call(*core_, timeout, mode, [this] { return core_->try_flush(); });
}

MessageResult MessageChannel::receive_into(const Buffer& buffer, std::uint64_t offset, Timeout timeout,
                                           WaitMode mode) noexcept {
  ChannelCore& core = *core_;
  if (core.is_inherited()) {
    return Errc::closed;
  }
  Message message;
  std::unique_lock held(core.lock());
  if (const Errc code = core.start(); code != Errc::none) {
    return code;
  }
  core.set_placing(true);
  core.note_call();
  const auto attempt = [&] { return core.try_receive_into(buffer, offset, message); };
  Errc code = attempt();
  code = code == Errc::queue_full ? retry(core, timeout, mode, attempt) : code;
  if (code != Errc::none && core.has_message()) {
    code = attempt();  // The last completions may come with the news of the end.
  }
  core.set_placing(false);
  if (code != Errc::none && core.is_placing_message()) {
    return take_memory_back(*this, std::move(held), core, code);
  }
  return code == Errc::none ? MessageResult(std::move(message)) : code;
}

Result MessageChannel::post(const SendRequest& request, Timeout timeout, WaitMode mode) noexcept {
  return run_call(*core_, timeout, mode, [&] { return core_->try_post(request); });
}

Result MessageChannel::wait_for_requests(std::size_t at_most, Timeout timeout, WaitMode mode) noexcept {
  return run_call(*core_, timeout, mode,
                  [&] { return core_->requests_under_way() <= at_most ? Errc::none : Errc::queue_full; });
}

AtomicResult MessageChannel::carry_out(const SendRequest& request, Timeout timeout, WaitMode mode) noexcept {
  bool is_posted = false;
  std::uint64_t word = 0;
  const Errc code = run_call(*core_, timeout, mode, [&] {
    if (const Errc refusal = is_posted ? Errc::none : core_->try_post(request); refusal != Errc::none) {
      return refusal;
    }
    is_posted = true;
    word = core_->last_word();
    return core_->try_finish_last();
  });
  return {code != Errc::none && is_posted
              ? take_memory_back(*this, std::unique_lock(core_->lock()), *core_, code)
              : code,
          word};
}

ActiveMessageChannel::ActiveMessageChannel(const MessageOptions& options)
    : core_(ChannelCore::create(*this, options, ChannelCore::Kind::active)) {}

ActiveMessageChannel::~ActiveMessageChannel() {
  close();
  core_->detach();
}

void ActiveMessageChannel::on_set_up() { core_->set_up(*this); }
std::uint32_t ActiveMessageChannel::max_send_size() const { return core_->peer_options().max_message_size; }

Result ActiveMessageChannel::try_send(std::span<const std::byte> message) noexcept {
  if (core_->is_inherited()) [[unlikely]] {
    return Errc::closed;
  }
  const base::Held held(core_->lock());
  return core_->try_send(message);
}

Result ActiveMessageChannel::try_post(const SendRequest& request) noexcept {
  if (core_->is_inherited()) {
    return Errc::closed;
  }
  const base::Held held(core_->lock());
  return core_->try_post(request);
}

void ActiveMessageChannel::abandon_requests() noexcept {
  if (!core_->is_inherited()) {
    const base::Held held(core_->lock());
    core_->abandon(Errc::timed_out);
  }
}

Result ActiveMessageChannel::try_flush() noexcept {
  if (core_->is_inherited()) {
    return Errc::closed;
  }
  const base::Held held(core_->lock());
  const Errc code = core_->try_flush();
  return code == Errc::queue_full && core_->health() != Errc::none ? core_->health() : code;
}

void ActiveMessageChannel::on_completion(const WorkCompletion& completion) {
  std::unique_lock lock(core_->lock());
  if (core_->start() != Errc::none) {
    return;
  }
  core_->handle({&completion, 1});
  if (messages::Service::is_exiting()) [[unlikely]] {
    return;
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
  while (const auto request = core_->take_finished()) {
    call("run on_request_done", [&] { on_request_done(request->id, request->word); });
  }
  if (core_->take_writable()) {
    call("run on_writable", [this] { on_writable(); });
  }
  while (core_->has_message()) {
    call("run on_message",
         [this, message = core_->take_message()]() mutable { on_message(std::move(message)); });
  }
  if (thrown) {
    throw Error(*thrown);
  }
}

}  // namespace verbena
