#pragma once

#include <chrono>
#include <cstdint>

#include "verbena/base/timeout.hpp"
#include "verbena/cm/connection_options.hpp"
#include "verbena/verbs/device.hpp"

namespace verbena::software {

inline constexpr std::uint32_t psn_mask = 0xffffff;

/// What one end of a path has been set to, and the other must agree with. No link has packets, so these are
/// compared as a link is made. The PSNs that an end then tells its peer are the first of that link.
struct PathTerms {
  std::uint32_t first_expected_psn = 0;
  std::uint32_t first_sent_psn = 0;
  std::uint32_t mtu = 0;  ///< 0 for an end that no program has set up by hand, which agrees with any.
  std::uint32_t responder_resources = 0;  ///< Only `verbena run --check` holds the peer to it.
};

/// The pause before a send that has found no receive is tried again, unless the receiver asks for another.
inline constexpr std::chrono::microseconds usual_receiver_not_ready_delay{20'000};

/// What a queue pair must know before it can send, and serve its peer.
struct SendTerms {
  Capabilities capabilities{};
  std::uint32_t initiator_depth = 0;
  /// How often a send that finds no receive is tried again.
  std::uint8_t receiver_not_ready_retries = retry_forever;
  /// The pause between the tries of a send of the peer's.
  std::chrono::microseconds receiver_not_ready_delay = usual_receiver_not_ready_delay;
  /// Whether it has resources for the peer's reads and atomics.
  bool responds = true;
  /// How long a request waits for a link, or for a host that has fallen silent.
  Timeout link_timeout = forever;
  /// Whether a request whose peer has failed or gone waits for that timeout too, as on InfiniBand, where
  /// nothing tells the sender. Otherwise it fails at once, as on iWARP.
  bool retries_in_vain = false;
  /// How long an adapter would try a request that gets no answer.
  Timeout retry_time = forever;
  /// How long a link may be cut off before its keepalive would give the peer up.
  Timeout longest_silence = forever;
  PathTerms path{};
};

/// SendTerms::retry_time, from the `timeout` and `retry_cnt` of the verbs.
inline std::chrono::nanoseconds retry_time(std::uint8_t timeout, std::uint8_t retries) noexcept {
  constexpr std::chrono::nanoseconds unit{4096};
  return unit * (std::int64_t{1} << timeout) * (retries + 1);
}

/// When a send that has just found no receive has used up its retries.
inline Deadline receiver_not_ready_deadline(std::uint32_t retries, std::chrono::microseconds delay) noexcept {
  return retries >= retry_forever ? Deadline::max() : Clock::now() + retries * delay;
}

}  // namespace verbena::software
