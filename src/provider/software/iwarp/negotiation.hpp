#pragma once

#include <cstdint>
#include <optional>

#include "provider/software/iwarp/fault.hpp"
#include "provider/software/iwarp/mpa.hpp"
#include "provider/software/iwarp/segment.hpp"

// What to put in an MPA frame, and what two frames come to (RFC 5044 section 7.1, RFC 6581 section 9).

namespace verbena::software::iwarp {

/// The most reads and atomics of a peer's that one connection holds, whatever depth was agreed: siw
/// rounds its depth up, and revision 1 agrees on none.
inline constexpr std::uint16_t max_inbound_reads = 128;

/// What one side brings to a handshake.
struct Preferences {
  bool crc = true;
  bool extension = true;
  std::uint16_t inbound_reads = 0;
  std::uint16_t outbound_reads = 0;
  Bytes private_data{};
};

/// What a handshake settled, as one side sees it.
struct Terms {
  bool crc = true;
  /// Both flags say that the peer is verbena. Its hello has yet to confirm that.
  bool extension = false;
  /// The empty message with which the initiator begins, if the set-up is peer to peer.
  std::optional<MessageType> ready{};
  std::uint16_t outbound_reads = 0;

  bool operator==(const Terms&) const = default;
};

/// Revision 1 is for a responder that has hung up on revision 2.
MpaFrame make_request(const Preferences& preferences, std::uint8_t revision);

/// The Reply that accepts `request`, which asks for no markers.
MpaFrame make_reply(const MpaFrame& request, const Preferences& preferences);

MpaFrame make_rejection(const MpaFrame& request, Bytes private_data);

/// Why an initiator cannot go on after a Reply that accepts its Request, or Fault::none.
Fault check_reply(const MpaFrame& request, const MpaFrame& reply) noexcept;

/// The terms for `side`, which had `preferences`.
Terms settle(Side side, const Preferences& preferences, const MpaFrame& request,
             const MpaFrame& reply) noexcept;

}  // namespace verbena::software::iwarp
