#pragma once

#include <cstdint>

namespace verbena::software::iwarp {

/// Why a stream is terminated, as on the wire: layer and error type in the high byte, then the error code.
/// From RFC 5040 section 7.2, RFC 5041 section 7.2, RFC 5044 section 8 and RFC 6581 section 8.
enum class Fault : std::uint16_t {
  local_failure = 0x0000,

  // RDMAP protection: the source of a Read, or the target of an atomic.
  invalid_source_key = 0x0100,
  source_out_of_bounds = 0x0101,
  access_denied = 0x0102,
  source_of_another_stream = 0x0103,
  source_wraps = 0x0104,
  cannot_invalidate = 0x0109,
  protection_failure = 0x01ff,

  // RDMAP operation.
  bad_rdmap_version = 0x0205,
  bad_opcode = 0x0206,
  broken_stream = 0x0207,
  broken_device = 0x0208,
  invalidation_failed = 0x0209,
  malformed_message = 0x02ff,

  placement_failure = 0x1000,

  // DDP tagged: the target of a Write or a Read Response.
  invalid_target_key = 0x1100,
  target_out_of_bounds = 0x1101,
  target_of_another_stream = 0x1102,
  target_wraps = 0x1103,
  bad_tagged_version = 0x1104,

  // DDP untagged.
  bad_queue = 0x1201,
  no_receive = 0x1202,
  bad_sequence_number = 0x1203,
  bad_message_offset = 0x1204,
  message_too_long = 0x1205,
  bad_untagged_version = 0x1206,

  // MPA.
  connection_lost = 0x2001,
  bad_crc = 0x2002,
  marker_mismatch = 0x2003,
  bad_handshake = 0x2004,
  framing_failure = 0x2005,
  insufficient_read_depth = 0x2006,
  no_matching_ready_message = 0x2007,

  /// No layer has this number.
  none = 0xffff,
};

}  // namespace verbena::software::iwarp
