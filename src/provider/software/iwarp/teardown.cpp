#include "provider/software/iwarp/teardown.hpp"

#include <sys/socket.h>

#include "base/kernel.hpp"
#include "provider/software/iwarp/extension.hpp"

namespace verbena::software::iwarp {

Link::Closing Teardown::advance() noexcept {
  // How long it waits for a peer that neither takes data nor closes too.
  constexpr std::chrono::seconds longest_silence{10};
  using Stage = Link::Closing::Stage;
  using State = DeliveryCheck::State;

  const State state = check_ ? check_->advance() : State::confirmed;
  if (state >= State::confirmed) {
    outcome_ = state == State::failed ? Errc::unconfirmed : outcome_;
    check_.reset();
  }
  const bool may_end = state != State::awaiting_response;
  if (may_end && std::exchange(owes_goodbye_, false)) {
    socket_.output.append_fpdu(Notice{.kind = Notice::Kind::goodbye}.encode(), {}, with_crc_);
  }
  if (socket_.output.flush() && may_end && !std::exchange(sent_fin_, true)) {
    kernel::shutdown(socket_.descriptor.get(), SHUT_WR);
  }
  if (!check_ && !socket_.input.has_ended()) {
    socket_.input.discard();
  }
  const Deadline now = Clock::now();
  if (const int left = unacknowledged_bytes(socket_.descriptor);
      std::exchange(unacknowledged_, left) != left) {
    given_up_at_ = now + longest_silence;
  }
  if ((socket_.input.has_ended() && socket_.output.is_empty()) || now >= given_up_at_) {
    return {.outcome = check_ ? Errc::unconfirmed : outcome_};
  }
  const bool delivered = socket_.output.is_empty() && unacknowledged_ <= 1;  // The FIN counts as one.
  const Stage stage = delivered || now >= settled_by_ ? Stage::lingering : Stage::settling;
  return {.stage = check_ ? Stage::confirming : stage, .outcome = outcome_, .deadline = given_up_at_};
}

}  // namespace verbena::software::iwarp
