#include "provider/software/iwarp/teardown.hpp"

#include <sys/socket.h>

namespace verbena::software::iwarp {

Link::Closing Teardown::advance() noexcept {
  // How long it waits for a peer that neither takes data nor closes too.
  constexpr std::chrono::seconds longest_silence{10};
  using Stage = Link::Closing::Stage;

  if (socket_.output.flush() && !std::exchange(sent_fin_, true)) {
    ::shutdown(socket_.descriptor.get(), SHUT_WR);
  }
  if (!socket_.input.has_ended()) {
    socket_.input.discard();
  }
  const Deadline now = Clock::now();
  if (const int left = unacknowledged_bytes(socket_.descriptor);
      std::exchange(unacknowledged_, left) != left) {
    given_up_at_ = now + longest_silence;
  }
  if ((socket_.input.has_ended() && socket_.output.is_empty()) || now >= given_up_at_) {
    return {};
  }
  const bool delivered = socket_.output.is_empty() && unacknowledged_ <= 1;  // The FIN counts as one.
  return {.stage = delivered || now >= settled_by_ ? Stage::lingering : Stage::settling,
          .deadline = given_up_at_};
}

}  // namespace verbena::software::iwarp
