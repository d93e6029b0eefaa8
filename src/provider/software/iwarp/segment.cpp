#include "provider/software/iwarp/segment.hpp"

#include <algorithm>

#include "provider/software/iwarp/messages.hpp"
#include "provider/software/iwarp/terminate.hpp"

namespace verbena::software::iwarp {
namespace {

bool has_tagged_bit(const std::byte* header) noexcept {
  return (load<std::uint8_t>(header + 2) & control_bits::tagged) != 0;
}

/// Everything untagged but a Send is one segment, of a size that its type fixes.
bool has_proper_size(const Segment& segment) noexcept {
  switch (segment.type) {
    case MessageType::read_request:
      return segment.last && segment.payload_size == ReadRequest::size;
    case MessageType::immediate:
    case MessageType::immediate_solicited:
      return segment.last && segment.payload_size == ImmediateData::size;
    case MessageType::atomic_request:
      return segment.last && segment.payload_size == AtomicRequest::size;
    case MessageType::atomic_response:
      return segment.last && segment.payload_size == AtomicResponse::size;
    case MessageType::terminate:
      return segment.payload_size >= Terminate::min_size;
    default:
      return true;
  }
}

}  // namespace

std::byte* encode_fpdu(Segment segment, Bytes payload, bool with_crc, std::byte* to) noexcept {
  segment.payload_size = static_cast<std::uint32_t>(payload.size());
  return seal_fpdu(to, std::ranges::copy(payload, encode_header(segment, to)).out, with_crc);
}

std::size_t announced_header_size(const std::byte* from) noexcept {
  const std::size_t size = has_tagged_bit(from) ? tagged_header_size : untagged_header_size;
  return std::min(size, length_field_size + load<std::uint16_t>(from));
}

Fault decode_header(const std::byte* from, Segment& segment) noexcept {
  const std::size_t length = length_field_size + load<std::uint16_t>(from);
  const unsigned ddp = load<std::uint8_t>(from + 2);
  const unsigned rdmap = load<std::uint8_t>(from + 3);
  const bool tagged = has_tagged_bit(from);
  const std::size_t size = tagged ? tagged_header_size : untagged_header_size;
  if (length < size) {
    return Fault::malformed_message;
  }
  if ((ddp & control_bits::ddp_version_mask) != control_bits::ddp_version) {
    return tagged ? Fault::bad_tagged_version : Fault::bad_untagged_version;
  }
  if ((rdmap & control_bits::rdmap_version_mask) != control_bits::rdmap_version) {
    return Fault::bad_rdmap_version;
  }
  const auto type = static_cast<MessageType>(rdmap & control_bits::opcode_mask);
  if (type > MessageType::atomic_response || is_tagged(type) != tagged) {
    return Fault::bad_opcode;
  }
  segment = {.type = type,
             .last = (ddp & control_bits::last) != 0,
             .key = load<std::uint32_t>(from + 4),
             .payload_size = static_cast<std::uint32_t>(length - size)};
  if (tagged) {
    segment.offset = load<std::uint64_t>(from + 8);
    return Fault::none;
  }
  if (load<std::uint32_t>(from + 8) != static_cast<std::uint32_t>(queue_of(type))) {
    return Fault::bad_queue;
  }
  segment.sequence = load<std::uint32_t>(from + 12);
  segment.offset = load<std::uint32_t>(from + 16);
  return has_proper_size(segment) ? Fault::none : Fault::malformed_message;
}

}  // namespace verbena::software::iwarp
