#pragma once

#include <cstdint>
#include <optional>

#include "provider/software/iwarp/credits.hpp"
#include "provider/software/iwarp/negotiation.hpp"
#include "provider/software/iwarp/receipts.hpp"
#include "provider/software/iwarp/terminate.hpp"
#include "provider/software/queue_pair/link.hpp"

namespace verbena::software::iwarp {

/// What the two directions of an established connection share.
struct Session {
  Engine& engine;
  LinkHost& host;
  Terms terms;
  std::uint32_t max_payload = max_sent_payload;
  /// How often this side lets a Send of the peer's be tried again.
  std::uint8_t own_retries = retry_forever;
  /// When a Send has waited too long for a receive: one of ours with the extension, and else the peer's.
  Deadline retry_deadline = Deadline::max();
  SendCredit send_credit{};
  ReceiveCredit receive_credit{};
  Receipts receipts{};
  /// What to tell the peer if the engine fails. Empty once the peer has terminated the stream itself.
  std::optional<Terminate> terminate = Terminate{};

  /// Sets retry_deadline, and the timer for it.
  void start_retry_timer(std::uint8_t retries, std::chrono::microseconds delay) noexcept {
    retry_deadline = receiver_not_ready_deadline(retries, delay);
    host.wake_by(retry_deadline);
  }

  /// Fails the queue pair for something that the peer sent or asked for.
  void refuse(const Terminate& reason) {
    terminate = reason;
    engine.fail(reason.fault >= Fault::connection_lost ? Failure::Cause::broken_link
                                                       : Failure::Cause::refused_request,
                Error(Errc::protocol_error, "serve " + engine.peer_name(), describe(reason)));
  }

  /// refuse() for a request that the terms of the path rule out, with words that name them.
  void refuse_for_terms(const Terminate& reason, Access needed, std::uint64_t length) {
    terminate = reason;
    engine.fail(Failure::Cause::refused_request, Error(Errc::protocol_error, "serve " + engine.peer_name(),
                                                       engine.explain_terms(needed, length)));
  }

  /// refuse() for memory that the peer may not use in that way, with words that name the key and the range.
  void refuse_access(const Terminate& reason, std::uint32_t key, std::uint64_t address, std::uint64_t length,
                     Access needed) {
    terminate = reason;
    engine.tell(happening::Denied{engine, {address, static_cast<std::uint32_t>(length), key}});
    engine.fail(Failure::Cause::refused_access,
                Error(Errc::protocol_error, "serve " + engine.peer_name(),
                      describe(reason) + ": " + engine.explain_target(key, address, length, needed)));
  }
};

}  // namespace verbena::software::iwarp
