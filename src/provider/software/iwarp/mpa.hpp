#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "provider/software/iwarp/wire.hpp"

// The MPA Request and Reply (RFC 5044 section 7.1, RFC 6581 section 6).

namespace verbena::software::iwarp {

enum class Side : std::uint8_t { initiator, responder };

/// The kinds of ready-to-receive message: the empty first FPDU that lets the responder speak.
struct ReadyMessages {
  bool send = false;
  bool write = false;
  bool read = false;

  bool operator==(const ReadyMessages&) const = default;
};

/// What revision 2 puts before the private data.
struct EnhancedHeader {
  /// As a depth: the applications settle it themselves.
  static constexpr std::uint16_t not_negotiated = 0x3fff;

  bool peer_to_peer = false;
  ReadyMessages ready{};
  std::uint16_t inbound_reads = 0;   // IRD.
  std::uint16_t outbound_reads = 0;  // ORD.

  bool operator==(const EnhancedHeader&) const = default;
};

/// The initiator's Request, or the responder's Reply.
struct MpaFrame {
  static constexpr std::size_t header_size = 20;
  static constexpr std::size_t max_size = header_size + 512;

  Side sender = Side::initiator;
  std::uint8_t revision = 2;
  bool markers = false;
  bool crc = false;
  bool rejected = false;
  /// Two reserved flags, which the extension takes. It needs two because siw echoes a Request's flags.
  bool extension_offered = false;
  bool extension_accepted = false;
  std::optional<EnhancedHeader> enhanced{};
  std::vector<std::byte> private_data{};

  [[nodiscard]] std::vector<std::byte> encode() const;
  bool operator==(const MpaFrame&) const = default;
};

/// What the first bytes of a stream amount to.
struct MpaParse {
  /// The frame's size, as far as it is known yet. Reading no more than this leaves the FPDUs that may follow.
  std::size_t size = MpaFrame::header_size;
  std::optional<MpaFrame> frame{};  // Once it is whole.
  std::string_view problem{};       // If no more bytes could make it a frame.
};

MpaParse parse_mpa_frame(Side sender, Bytes bytes);

}  // namespace verbena::software::iwarp
