#pragma once

#include <cstdint>
#include <optional>

#include "provider/software/iwarp/credits.hpp"
#include "provider/software/iwarp/negotiation.hpp"
#include "provider/software/iwarp/terminate.hpp"
#include "provider/software/queue_pair/link.hpp"

namespace verbena::software::iwarp {

/// What the two directions of an established connection share.
struct Session {
  Engine& engine;
  LinkHost& host;
  Terms terms;
  std::uint32_t max_payload = max_sent_payload;
  /// How often the peer lets a Send of ours be tried again.
  std::uint8_t peer_retries = retry_forever;
  /// How often this side lets a Send of the peer's be.
  std::uint8_t own_retries = retry_forever;
  /// When a Send has waited too long for a receive: one of ours with the extension, and else the peer's.
  Deadline patience_ends = Deadline::max();
  SendCredit send_credit{};
  ReceiveCredit receive_credit{};
  /// What to tell the peer if the engine fails. Empty once the peer has terminated the stream itself.
  std::optional<Terminate> last_words = Terminate{};

  /// Sets patience_ends, and the timer for it.
  void start_patience(std::uint8_t retries) noexcept {
    if (retries < retry_forever) {
      patience_ends = Clock::now() + retries * receiver_not_ready_interval;
      host.set_timer(patience_ends);
    }
  }

  /// Fails the queue pair for something that the peer sent or asked for.
  void refuse(const Terminate& terminate) {
    last_words = terminate;
    engine.fail(Error(Errc::protocol_error, "serve " + host.peer_name(), describe(terminate)));
  }
};

/// Whether a request uses up one of the peer's receives.
constexpr bool needs_receive(detail::SendOpcode opcode) noexcept {
  return detail::is_send(opcode) || detail::has_immediate(opcode);
}

}  // namespace verbena::software::iwarp
