#include "verbena/messages/message_channel.hpp"

#include <optional>

#include "base/errors.hpp"
#include "base/spinner.hpp"
#include "messages/channel_core.hpp"

namespace verbena {
namespace {

using detail::ChannelCore;

/// Brings completions into a started core's batch, for the length of one blocking call.
///
/// It spins on the queue itself, so that a completion has no layers to climb on its way back.
class Waiter {
 public:
  Waiter(const Endpoint& endpoint, ChannelCore& core, Timeout timeout, WaitMode mode) noexcept
      : endpoint_(endpoint),
        queue_(endpoint.completion_queue()),
        core_(core),
        spinner_(timeout),
        mode_(mode),
        may_block_(!timeout.is_zero()) {}

  /// At least one completion, or why there is none.
  [[gnu::always_inline]] PollResult next() noexcept {
    PollResult polled = queue_.poll(core_.batch());
    if (is_empty(polled) && may_block_ && mode_ != WaitMode::sleep) {
      if (std::exchange(has_spun_, true)) {
        spinner_ = base::Spinner(spinner_.deadline());
      }
      while (is_empty(polled) && spinner_.keep_spinning()) {
        polled = queue_.poll(core_.batch());
      }
    }
    return polled && polled.count() != 0 ? polled : wait();
  }

 private:
  static bool is_empty(PollResult polled) noexcept { return polled && polled.count() == 0; }

  [[gnu::noinline]] PollResult wait() noexcept {
    const PollResult waited =
        endpoint_.wait(core_.batch(), may_block_ ? Timeout(spinner_.deadline()) : Clock::duration::zero(),
                       mode_ == WaitMode::spin ? WaitMode::spin : WaitMode::sleep);
    return !waited && core_.failure() != Errc::none ? core_.failure() : waited;
  }

  const Endpoint& endpoint_;
  const CompletionQueue& queue_;
  ChannelCore& core_;
  base::Spinner spinner_;
  WaitMode mode_;
  bool may_block_;
  bool has_spun_ = false;
};

/// After a call has failed with Errc::queue_full: takes completions until `attempt` gives something else.
template <typename Attempt>
[[gnu::noinline]] Errc persist(const Endpoint& endpoint, ChannelCore& core, Timeout timeout, WaitMode mode,
                               Attempt attempt) noexcept {
  Waiter waiter(endpoint, core, timeout, mode);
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

[[gnu::always_inline]] inline MessageResult await_message(const Endpoint& endpoint, ChannelCore& core,
                                                          Timeout timeout, WaitMode mode) noexcept {
  Waiter waiter(endpoint, core, timeout, mode);
  do {
    const bool expects_plain_message = core.expects_plain_message();
    const PollResult polled = waiter.next();
    if (polled.count() == 1 && expects_plain_message) [[likely]] {
      if (Message message = core.lend_at_once(core.batch().front())) [[likely]] {
        return message;
      }
    }
    if (!polled) {
      return polled.code();
    }
    core.handle(core.batch().first(polled.count()));
  } while (!core.has_message());
  return core.take_message();
}

}  // namespace

MessageChannel::MessageChannel(const MessageOptions& options)
    : core_(new ChannelCore(*this, options, ChannelCore::Sharing::one_thread)) {}

// The connection has to go before the memory that it uses.
MessageChannel::~MessageChannel() { close(); }

void MessageChannel::on_set_up() { core_->set_up(); }
std::uint32_t MessageChannel::max_send_size() const { return core_->peer_options().max_message_size; }

Result MessageChannel::send(std::span<const std::byte> message, Timeout timeout, WaitMode mode) noexcept {
  ChannelCore& core = *core_;
  const Errc code = core.try_send(message);
  if (code == Errc::queue_full) [[unlikely]] {
    return persist(*this, core, timeout, mode, [&core, message] { return core.try_send(message); });
  }
  return code;
}

MessageResult MessageChannel::receive(Timeout timeout, WaitMode mode) noexcept {
  if (const Errc code = core_->start(); code != Errc::none) [[unlikely]] {
    return code;
  }
  return core_->has_message() ? core_->take_message() : await_message(*this, *core_, timeout, mode);
}

Result MessageChannel::flush(Timeout timeout, WaitMode mode) noexcept {
  const auto attempt = [this] { return core_->try_flush(); };
  const Errc code = attempt();
  return code == Errc::queue_full ? persist(*this, *core_, timeout, mode, attempt) : code;
}

ActiveMessageChannel::ActiveMessageChannel(const MessageOptions& options)
    : core_(new ChannelCore(*this, options, ChannelCore::Sharing::any_thread)) {}

ActiveMessageChannel::~ActiveMessageChannel() { close(); }

void ActiveMessageChannel::on_set_up() { core_->set_up(); }
std::uint32_t ActiveMessageChannel::max_send_size() const { return core_->peer_options().max_message_size; }

Result ActiveMessageChannel::try_send(std::span<const std::byte> message) noexcept {
  const auto lock = core_->lock();
  return core_->try_send(message);
}

Result ActiveMessageChannel::try_flush() noexcept {
  const auto lock = core_->lock();
  const Errc code = core_->try_flush();
  return code == Errc::queue_full && core_->health() != Errc::none ? core_->health() : code;
}

void ActiveMessageChannel::on_completion(const WorkCompletion& completion) {
  auto lock = core_->lock();
  if (core_->start() != Errc::none) {
    return;
  }
  core_->handle({&completion, 1});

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
