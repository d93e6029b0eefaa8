#pragma once

#include <cstddef>
#include <cstdint>

#include "provider/software/iwarp/crc.hpp"
#include "provider/software/iwarp/fault.hpp"
#include "provider/software/iwarp/wire.hpp"

// One FPDU: MPA's length field, the DDP and RDMAP headers, the payload, padding and the CRC (RFC 5040, 5041
// and 5044). Here "header" means all that comes before the payload, and "trailer" all that follows it.

namespace verbena::software::iwarp {

/// The RDMAP opcode.
enum class MessageType : std::uint8_t {
  write = 0,
  read_request = 1,
  read_response = 2,
  send = 3,
  send_invalidate = 4,
  send_solicited = 5,
  send_solicited_invalidate = 6,
  terminate = 7,
  immediate = 8,
  immediate_solicited = 9,
  atomic_request = 10,
  atomic_response = 11,
};

/// DDP's untagged queues. Each numbers its messages from 1, in each direction.
enum class Queue : std::uint8_t { sends = 0, requests = 1, terminates = 2, atomic_responses = 3 };
inline constexpr std::size_t queue_count = 4;

inline constexpr std::size_t length_field_size = 2;
inline constexpr std::size_t tagged_header_size = 16;
inline constexpr std::size_t untagged_header_size = 20;
inline constexpr std::size_t crc_size = 4;
inline constexpr std::size_t max_trailer_size = 3 + crc_size;
/// The longest FPDU that the length field can describe. siw sends such on loopback.
inline constexpr std::size_t max_received_fpdu_size = length_field_size + 0xffff + max_trailer_size;
/// The most payload in an FPDU of ours. With either header it is within RFC 5044's 64,768 bytes, and it is a
/// multiple of a cache line, so that the segments of an aligned message stay aligned.
inline constexpr std::uint32_t max_sent_payload = 64'704;

constexpr bool is_tagged(MessageType type) noexcept {
  return type == MessageType::write || type == MessageType::read_response;
}

/// Whether it is one of the four kinds of Send.
constexpr bool is_send(MessageType type) noexcept {
  return type >= MessageType::send && type <= MessageType::send_solicited_invalidate;
}

/// For an untagged type.
constexpr Queue queue_of(MessageType type) noexcept {
  switch (type) {
    case MessageType::read_request:
    case MessageType::atomic_request:
      return Queue::requests;
    case MessageType::terminate:
      return Queue::terminates;
    case MessageType::atomic_response:
      return Queue::atomic_responses;
    default:
      return Queue::sends;
  }
}

constexpr std::size_t header_size(MessageType type) noexcept {
  return is_tagged(type) ? tagged_header_size : untagged_header_size;
}

/// Both headers are multiples of four bytes, so the payload alone decides the padding.
constexpr std::size_t padding_size(std::size_t payload_size) noexcept { return (0 - payload_size) % 4; }

constexpr std::size_t trailer_size(std::size_t payload_size) noexcept {
  return padding_size(payload_size) + crc_size;
}

/// What an FPDU's header says.
struct Segment {
  MessageType type = MessageType::write;
  bool last = true;
  std::uint32_t key = 0;       // The STag: the target if tagged, else the one to invalidate.
  std::uint32_t sequence = 0;  // The MSN, if untagged.
  std::uint64_t offset = 0;    // The tagged offset, or else the 32-bit offset within the message.
  std::uint32_t payload_size = 0;

  [[nodiscard]] constexpr std::size_t fpdu_size() const noexcept {
    return header_size(type) + payload_size + trailer_size(payload_size);
  }
  bool operator==(const Segment&) const = default;
};

namespace control_bits {
inline constexpr unsigned tagged = 0x80;
inline constexpr unsigned last = 0x40;
inline constexpr unsigned ddp_version_mask = 0x03;
inline constexpr unsigned ddp_version = 0x01;
inline constexpr unsigned rdmap_version_mask = 0xc0;
inline constexpr unsigned rdmap_version = 0x40;
inline constexpr unsigned opcode_mask = 0x0f;
}  // namespace control_bits

/// Writes header_size() bytes, and returns their end.
inline std::byte* encode_header(const Segment& segment, std::byte* to) noexcept {
  const bool tagged = is_tagged(segment.type);
  const std::size_t size = header_size(segment.type);
  store(to, static_cast<std::uint16_t>(size - length_field_size + segment.payload_size));
  to[2] = static_cast<std::byte>((tagged ? control_bits::tagged : 0U) |
                                 (segment.last ? control_bits::last : 0U) | control_bits::ddp_version);
  to[3] = static_cast<std::byte>(control_bits::rdmap_version | static_cast<unsigned>(segment.type));
  store(to + 4, segment.key);
  if (tagged) {
    store(to + 8, segment.offset);
  } else {
    store(to + 8, static_cast<std::uint32_t>(queue_of(segment.type)));
    store(to + 12, segment.sequence);
    store(to + 16, static_cast<std::uint32_t>(segment.offset));
  }
  return to + size;
}

/// Writes trailer_size() bytes, and returns their end. `crc` has seen the header and the payload, and is null
/// on a connection without CRC.
inline std::byte* encode_trailer(std::size_t payload_size, Crc* crc, std::byte* to) noexcept {
  const std::size_t padding = padding_size(payload_size);
  store(to, std::uint32_t{0});
  if (crc != nullptr && padding != 0) {
    crc->add({to, padding});
  }
  store<std::uint32_t, std::endian::little>(to + padding, crc != nullptr ? crc->value() : 0);
  return to + padding + crc_size;
}

/// Adds the trailer to the header and payload that lie in [`begin`, `end`), and returns the FPDU's end.
inline std::byte* seal_fpdu(const std::byte* begin, std::byte* end, bool with_crc) noexcept {
  const auto size = static_cast<std::size_t>(end - begin);
  Crc crc;
  return encode_trailer(size, with_crc ? &crc.add({begin, size}) : nullptr, end);
}

/// Writes Segment::fpdu_size() bytes, and returns their end. The payload's size overrides the segment's.
std::byte* encode_fpdu(Segment segment, Bytes payload, bool with_crc, std::byte* to) noexcept;

/// How many bytes decode_header() needs, given an FPDU's first four. It never reaches past the FPDU.
std::size_t announced_header_size(const std::byte* from) noexcept;

/// Checks all that a header can get wrong by itself: versions, opcode, queue, and the size that its type has.
Fault decode_header(const std::byte* from, Segment& segment) noexcept;

}  // namespace verbena::software::iwarp
