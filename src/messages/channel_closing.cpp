// How a channel ends: it says goodbye, and lingers until the peer has all that was accepted.

#include <algorithm>

#include "base/errors.hpp"
#include "messages/channel_core.hpp"
#include "messages/service.hpp"

namespace verbena::detail {
namespace {

// How long lingering goes on with no completion. A large message shows no progress until it is whole.
constexpr std::chrono::seconds linger_for_goodbye{2};
constexpr std::chrono::seconds linger_for_messages{10};
constexpr std::uint64_t slowest_bytes_per_second = 100'000;
constexpr std::chrono::seconds longest_linger{180};

constexpr std::chrono::milliseconds linger_poll_interval{5};

/// Whether it says only that the peer has gone.
bool is_reset(const Error& error) noexcept {
  return error.code() == Errc::connection_reset || error.code() == CompletionStatus::retry_exceeded;
}

}  // namespace

bool ChannelCore::has_delivered() const noexcept {
  return !started_ || (offered_.empty() && sends_->is_confirmed(last_write_) &&
                       (peer_has_all_ || credits_ == peer_.window || sends_->is_confirmed(last_message_)));
}

Clock::duration ChannelCore::linger_time() const noexcept {
  if (has_delivered()) {
    return linger_for_goodbye;
  }
  const std::uint64_t bytes =
      offered_bytes_ + request_bytes_ + std::uint64_t{peer_.window - credits_} * small_size_;
  return std::min(linger_for_messages + std::chrono::seconds(bytes / slowest_bytes_per_second),
                  longest_linger);
}

void ChannelCore::start_lingering() noexcept {
  const base::Held held(lock_);
  if (endpoint_ == nullptr) {
    return;
  }
  if (waiter_ != std::thread::id()) {
    queue_.interrupt();
  }
  if (stage_ != Stage::open || start() != Errc::none) {
    return;
  }
  stage_ = Stage::lingering;
  refuses_sends_ = true;
  owed_ = 0;
  last_progress_ = Clock::now();
  on_linger_timer();
}

void ChannelCore::on_linger_timer() noexcept {
  if (endpoint_ != nullptr && stage_ == Stage::lingering) {
    poll_own_queue();
    linger();
    set_timer(Timer::linger, linger_poll_interval);
  }
}

void ChannelCore::send_goodbye() noexcept {
  const std::uint32_t unspent = peer_credits_;
  owed_ = options_.window - unspent;
  sends_->solicit_next_frame();
  broken_ = send_frame(messages::FrameKind::goodbye, {}) != Errc::none;
  peer_credits_ = unspent;
  last_report_ = sends_->posted();
  owes_goodbye_ = false;
}

void ChannelCore::linger() noexcept {
  if (stage_ != Stage::lingering) {
    return;
  }
  if (owes_goodbye_ && !broken_ && sends_->has_room()) {
    send_goodbye();
  }
  // A peer that is closing too fetches nothing more.
  const bool awaits_peer = !broken_ && (owes_goodbye_ || confirm_sends() == Errc::queue_full ||
                                        (!offered_.empty() && !peer_said_goodbye_));
  if (awaits_peer && Clock::now() < last_progress_ + linger_time()) {
    return;
  }
  stage_ = Stage::ended;
  if (messages::Service::is_exiting()) {
    return;  // A disconnect would run hooks.
  }
  endpoint_->disconnect_now(has_delivered() ? std::nullopt : std::optional(base::error_from([&] {
    return Error(Errc::unconfirmed, "close a message channel",
                 awaits_peer ? fmt::format("its last messages made no progress for {} s",
                                           std::chrono::ceil<std::chrono::seconds>(linger_time()).count())
                             : "the peer left before it had the last messages");
  })));
}

bool ChannelCore::has_finished() noexcept {
  const base::Held held(lock_);
  if (endpoint_ == nullptr || start() != Errc::none) {
    return true;
  }
  poll_own_queue();
  linger();
  return stage_ == Stage::ended || is_drained_ || failure_ != Errc::none;
}

void ChannelCore::finish_lingering() noexcept {
  std::unique_lock held(lock_);
  const auto endpoint =
      stage_ == Stage::lingering && endpoint_ != nullptr ? endpoint_->shared_from_this() : nullptr;
  held.unlock();
  if (endpoint) {
    endpoint->finish_lingering(*this);
  }
}

bool ChannelCore::is_delivered() noexcept {
  const base::Held held(lock_);
  return has_delivered();
}

// The device cannot tell: an adapter disconnects in good order for a process that has died, and one that
// exits after its goodbye may leave with a reset.
std::optional<Error> ChannelCore::judge_end(std::optional<Error> reported) const noexcept {
  const bool is_orderly = peer_said_goodbye_ && (stage_ == Stage::open ? incomplete_ == 0 : has_delivered());
  if (reported) {
    const bool is_harmless =
        reported->code() == Errc::unconfirmed ? has_delivered() : is_orderly && is_reset(*reported);
    return is_harmless && failure_ == Errc::none ? std::nullopt : std::move(reported);
  }
  if (is_orderly || stage_ != Stage::open || !owes_goodbye_ || !is_drained_) {
    return std::nullopt;
  }
  return base::error_from([this] {
    return Error(Errc::connection_reset, "receive a message",
                 peer_said_goodbye_ ? "the peer left before its last messages were fetched"
                                    : "the peer left without closing its channel",
                 "see whether its process has died");
  });
}

std::optional<Error> ChannelCore::final_error(std::optional<Error> reported) {
  const base::Held held(lock_);
  return judge_end(std::move(reported));
}

void ChannelCore::detach() noexcept {
  if (is_inherited()) {
    return;
  }
  std::unique_lock held(lock_);
  endpoint_ = nullptr;
  broken_ = true;
  const bool is_unused = loans_ == 0;
  held.unlock();
  if (is_unused) {
    leave_service();
  }
}

void ChannelCore::leave_service() noexcept {
  if (key() != 0) {
    messages::Service::get().remove(*this);
  }
}

}  // namespace verbena::detail
