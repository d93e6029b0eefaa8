#include "verbena/messages/message_channel.hpp"

#include <exception>

#include "messages/channel_core.hpp"

namespace verbena {
namespace {

using detail::ChannelCore;

/// Takes completions until `attempt` gives something other than Errc::queue_full.
template <typename Attempt>
Errc persist(const Endpoint& endpoint, ChannelCore& core, Timeout timeout, WaitMode mode,
             Attempt attempt) noexcept {
  Errc code = core.start();
  if (code != Errc::none) [[unlikely]] {
    return code;
  }
  bool has_deadline = timeout.is_zero();
  while ((code = attempt()) == Errc::queue_full) {
    PollResult polled = endpoint.poll(core.batch());
    if (polled && polled.count() == 0) {
      // The clock is read only when there is nothing else to do.
      timeout = std::exchange(has_deadline, true) ? timeout : Timeout(timeout.deadline());
      polled = endpoint.wait(core.batch(), timeout, mode);
    }
    if (!polled) [[unlikely]] {
      return core.failure() != Errc::none ? core.failure() : polled.code();
    }
    core.handle(core.batch().first(polled.count()));
  }
  return code;
}

}  // namespace

MessageChannel::MessageChannel(const MessageOptions& options)
    : core_(new ChannelCore(*this, options, ChannelCore::Sharing::one_thread)) {}

// The connection has to go before the memory that it uses.
MessageChannel::~MessageChannel() { close(); }

void MessageChannel::on_set_up() { core_->set_up(); }
std::uint32_t MessageChannel::max_send_size() const { return core_->peer_options().max_message_size; }
std::optional<Error> MessageChannel::error() const { return core_->error(); }

Result MessageChannel::send(std::span<const std::byte> message, Timeout timeout, WaitMode mode) noexcept {
  return persist(*this, *core_, timeout, mode, [&] { return core_->try_send(message); });
}

MessageResult MessageChannel::receive(Timeout timeout, WaitMode mode) noexcept {
  const Errc code = persist(*this, *core_, timeout, mode,
                            [this] { return core_->has_message() ? Errc::none : Errc::queue_full; });
  return code == Errc::none ? MessageResult(core_->take_message()) : MessageResult(code);
}

Result MessageChannel::flush(Timeout timeout, WaitMode mode) noexcept {
  return persist(*this, *core_, timeout, mode, [this] { return core_->try_flush(); });
}

ActiveMessageChannel::ActiveMessageChannel(const MessageOptions& options)
    : core_(new ChannelCore(*this, options, ChannelCore::Sharing::any_thread)) {}

ActiveMessageChannel::~ActiveMessageChannel() { close(); }

void ActiveMessageChannel::on_set_up() { core_->set_up(); }
std::uint32_t ActiveMessageChannel::max_send_size() const { return core_->peer_options().max_message_size; }
std::optional<Error> ActiveMessageChannel::error() const { return core_->error(); }

Result ActiveMessageChannel::try_send(std::span<const std::byte> message) noexcept {
  const auto lock = core_->lock();
  const Errc code = core_->start();
  return code != Errc::none ? code : core_->try_send(message);
}

Result ActiveMessageChannel::try_flush() noexcept {
  const auto lock = core_->lock();
  Errc code = core_->start();
  code = code != Errc::none ? code : core_->try_flush();
  return code == Errc::queue_full && core_->health() != Errc::none ? core_->health() : code;
}

void ActiveMessageChannel::on_completion(const WorkCompletion& completion) {
  auto lock = core_->lock();
  if (core_->start() != Errc::none) {
    return;
  }
  core_->handle({&completion, 1});

  // Callbacks run unlocked, since they send and release.
  std::exception_ptr first_exception;
  const auto call = [&](auto&& callback) {
    lock.unlock();
    try {
      callback();
    } catch (...) {
      first_exception = first_exception ? first_exception : std::current_exception();
    }
    lock.lock();
  };
  if (core_->take_writable()) {
    call([this] { on_writable(); });
  }
  while (core_->has_message()) {
    call([this, message = core_->take_message()]() mutable { on_message(std::move(message)); });
  }
  if (first_exception) {
    std::rethrow_exception(first_exception);
  }
}

}  // namespace verbena
