#pragma once

#include <cstdint>

#include "verbena/base/result.hpp"
#include "verbena/verbs/protection_domain.hpp"
#include "verbena/verbs/work_request.hpp"

// A channel's calls neither throw nor allocate, so a failed one cannot carry text. Its Result carries a Call
// and a Cause, which throw_if_failed() puts into words.

namespace verbena::messages {

enum class Call : std::uint8_t { send = 1, receive, flush, write, read, atomic, post, wait_for_requests };

enum class Cause : std::uint8_t {
  as_code,  // The code's own description says all that is known.

  // Mistakes in the call.
  has_immediate,
  cannot_be_fetched,
  exceeds_remote_buffer,
  inline_with_response,
  bad_result_word,
  bad_opcode,
  bad_buffer,
  memory_gone,
  memory_unregistered,
  memory_of_other_domain,
  memory_not_writable,
  misaligned_word,
  no_time_left,
  exceeds_peers_limit,
  exceeds_buffer,
  exceeds_port_limit,
  exceeds_queue_sizes,
  no_atomics,

  // Why it would have had to wait.
  window_full,
  neither_receives,
  large_messages_unfetched,
  send_queue_full,
  no_message,
  not_yet_delivered,
  requests_under_way,
  request_given_up,

  // Why the channel is not open.
  not_yet_connected,
  closed_here,
  disconnected_here,
  inherited,
  request_refused,
  bad_local_memory,
  peer_request_refused,
  earlier_request_given_up,
  posted_directly,
  other_failure,
};

/// The call that carries `request` out and waits for it.
Call call_for(const SendRequest& request) noexcept;
/// A mistake in a read, write or atomic that the device would accept, only to end the connection for it.
/// Cause::as_code if none can be seen.
Cause fatal_flaw_of(const SendRequest& request, const ProtectionDomain& domain) noexcept;
/// Why `request` got Errc::invalid_argument.
Cause flaw_of(const SendRequest& request, const ProtectionDomain& domain) noexcept;
/// What calls are to say of a connection that ended with `error`.
Cause cause_of(const Error& error) noexcept;

constexpr Result explained(Errc code, Call call, Cause cause) noexcept {
  return {code,
          static_cast<detail::Explanation>(static_cast<unsigned>(call) << 8U | static_cast<unsigned>(cause))};
}

}  // namespace verbena::messages
