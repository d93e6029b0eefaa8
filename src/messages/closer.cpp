#include "messages/closer.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "service/service.hpp"

namespace verbena::messages {
namespace {

/// With no message at stake, the goodbye alone is not worth a long wait.
constexpr std::chrono::seconds patience_for_goodbye{2};
constexpr std::chrono::seconds patience_of_close{10};
constexpr std::chrono::seconds longest_patience{180};
/// A large message shows no progress until it is whole, so it gets the time that it takes at this rate.
constexpr std::uint64_t slowest_bytes_per_second = 100'000;

}  // namespace

bool is_reset(const Error& error) noexcept {
  return error.code() == Errc::connection_reset || error.code() == CompletionStatus::retry_exceeded;
}

void Closer::on_goodbye() noexcept {
  peer_ = Peer::closing;
  sender_.close();
  receiver_.stop_granting();
}

void Closer::start() noexcept {
  state_ = State::goodbye_due;
  sender_.close();
  receiver_.stop_granting();
  note_progress();
}

bool Closer::advance() noexcept {
  if (state_ == State::goodbye_due && sender_.ring().can_post()) {
    sender_.send_goodbye();
    state_ = State::goodbye_sent;
  }
  if (!is_lingering() || awaits_peer()) {
    return false;
  }
  state_ = State::ended;
  return true;
}

bool Closer::awaits_peer() noexcept {
  if (sender_.ring().is_stopped()) {
    return sender_.awaits_last_completions();
  }
  // A peer that is closing too fetches nothing more.
  const bool is_unfinished = state_ == State::goodbye_due || sender_.confirm() == Errc::queue_full ||
                             (sender_.has_unfetched() && !is_peer_closing());
  return is_unfinished && (!sender_.has_delivered() || idle_time() < patience_for_goodbye);
}

std::chrono::seconds Closer::patience(detail::Ending ending) const noexcept {
  const std::chrono::seconds for_bytes(sender_.bytes_under_way() / slowest_bytes_per_second);
  return ending == detail::Ending::close
             ? std::min(patience_of_close + for_bytes, longest_patience)
             : std::min(service::destructor_patience + for_bytes, patience_of_close);
}

// Once a destructor has returned, the application may free the memory of its requests. So they cannot be left
// to the background.
bool Closer::has_stalled(detail::Ending ending) const noexcept {
  return is_lingering() && idle_time() >= patience(ending) &&
         (ending == detail::Ending::close || !sender_.uses_application_memory());
}

// The device alone cannot tell. An adapter disconnects in good order for a process that has died, and a
// process that exits after its goodbye may leave with a reset.
std::optional<Error> Closer::judge(std::optional<Error> reported, bool is_drained) const noexcept {
  const bool is_orderly =
      is_peer_closing() && (is_open() ? !receiver_.has_incomplete() : sender_.has_delivered());
  if (reported) {
    const bool is_harmless =
        reported->code() == Errc::unconfirmed ? sender_.has_delivered() : is_orderly && is_reset(*reported);
    return is_harmless ? std::nullopt : std::move(reported);
  }
  if (is_orderly || !is_open() || !is_drained) {
    return std::nullopt;
  }
  return base::error_from([this] {
    return Error(Errc::connection_reset, "receive a message",
                 is_peer_closing() ? "the peer left before its last messages were fetched"
                                   : "the peer left without closing its channel in good order",
                 "see whether its process has died, or has given up a delivery");
  });
}

}  // namespace verbena::messages
