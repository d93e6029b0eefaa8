#include "provider/software/iwarp/terminate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

namespace verbena::software::iwarp {
namespace {

/// The header control bits, which say what follows the first four bytes.
struct Attachments {
  unsigned length;
  unsigned header;
  unsigned read;
};
constexpr Attachments rfc_attachments{.length = 0x80, .header = 0x40, .read = 0x20};
/// On a little-endian host siw's bit fields come out in reverse, and so do its layer and error type.
constexpr Attachments siw_attachments{.length = 0x01, .header = 0x02, .read = 0x04};

constexpr std::array<std::pair<Fault, std::string_view>, 33> fault_texts{{
    {Fault::local_failure, "the queue pair failed"},
    {Fault::invalid_source_key, "the key is not valid"},
    {Fault::source_out_of_bounds, "the range lies outside the region"},
    {Fault::access_denied, "the region does not grant that access"},
    {Fault::source_of_another_stream, "the key belongs to another protection domain"},
    {Fault::source_wraps, "the range wraps around"},
    {Fault::cannot_invalidate, "the key cannot be invalidated"},
    {Fault::protection_failure, "the memory is protected"},
    {Fault::bad_rdmap_version, "the RDMAP version is not 1"},
    {Fault::bad_opcode, "the opcode is unexpected"},
    {Fault::broken_stream, "the request cannot be served"},
    {Fault::broken_device, "the device failed"},
    {Fault::invalidation_failed, "the key cannot be invalidated"},
    {Fault::malformed_message, "the message is malformed"},
    {Fault::placement_failure, "the data could not be placed"},
    {Fault::invalid_target_key, "the key is not valid"},
    {Fault::target_out_of_bounds, "the range lies outside the region"},
    {Fault::target_of_another_stream, "the key belongs to another protection domain"},
    {Fault::target_wraps, "the range wraps around"},
    {Fault::bad_tagged_version, "the DDP version is not 1"},
    {Fault::bad_queue, "the queue number is wrong"},
    {Fault::no_receive, "no receive that fits was posted"},
    {Fault::bad_sequence_number, "the message is out of sequence"},
    {Fault::bad_message_offset, "the segment is out of sequence"},
    {Fault::message_too_long, "the message is longer than the receive"},
    {Fault::bad_untagged_version, "the DDP version is not 1"},
    {Fault::connection_lost, "the TCP connection was lost"},
    {Fault::bad_crc, "the CRC is wrong"},
    {Fault::marker_mismatch, "a marker is wrong"},
    {Fault::bad_handshake, "the MPA handshake is not valid"},
    {Fault::framing_failure, "the MPA layer failed"},
    {Fault::insufficient_read_depth, "the read depth is more than can be served"},
    {Fault::no_matching_ready_message, "no kind of ready-to-receive message suits both sides"},
}};

std::string_view text_of(Fault fault) noexcept {
  const auto* found = std::ranges::find(fault_texts, fault, &std::pair<Fault, std::string_view>::first);
  return found != fault_texts.end() ? found->second : "an error that the RFCs do not list";
}

std::string culprit_of(const Terminate& terminate) {
  if (const auto& read = terminate.read) {
    return fmt::format(", in a Read Request for {} bytes from key {:#x} at {:#x}", read->length,
                       read->source_key, read->source_offset);
  }
  const auto& segment = terminate.segment;
  if (!segment) {
    return {};
  }
  if (is_tagged(segment->type)) {
    return fmt::format(", in a {} to key {:#x} at {:#x}", name_of(segment->type), segment->key,
                       segment->offset);
  }
  return fmt::format(", in {} number {}", name_of(segment->type), segment->sequence);
}

/// Takes an attached header off the front of `rest`.
std::optional<Segment> take_segment(Bytes& rest, bool length_omits_header) noexcept {
  if (rest.size() < tagged_header_size) {
    return std::nullopt;
  }
  const bool tagged = (load<std::uint8_t>(&rest[2]) & control_bits::tagged) != 0;
  const std::size_t size = tagged ? tagged_header_size : untagged_header_size;
  if (rest.size() < size) {
    return std::nullopt;
  }
  std::array<std::byte, untagged_header_size> header{};
  std::ranges::copy(rest.first(size), header.begin());
  rest = rest.subspan(size);
  if (length_omits_header) {
    store(header.data(),
          static_cast<std::uint16_t>(load<std::uint16_t>(header.data()) + size - length_field_size));
  }
  Segment segment;
  return decode_header(header.data(), segment) == Fault::none ? std::optional(segment) : std::nullopt;
}

}  // namespace

Bytes Terminate::encode(std::span<std::byte, max_size> bytes) const noexcept {
  std::byte* end = bytes.data() + min_size;
  unsigned attached = 0;
  if (segment) {
    attached |= rfc_attachments.length | rfc_attachments.header;
    end = encode_header(*segment, end);
  }
  if (read) {
    attached |= rfc_attachments.read;
    end = std::ranges::copy(read->encode(), end).out;
  }
  store(bytes.data(), static_cast<std::uint16_t>(fault));
  bytes[2] = static_cast<std::byte>(attached);
  bytes[3] = {};
  return {bytes.data(), end};
}

Terminate Terminate::decode(Bytes payload) noexcept {
  const unsigned attached = load<std::uint8_t>(&payload[2]);
  const auto code = load<std::uint16_t>(payload.data());
  const bool is_siw =
      (attached & (siw_attachments.length | siw_attachments.header | siw_attachments.read)) != 0;
  const Attachments& bits = is_siw ? siw_attachments : rfc_attachments;
  const unsigned swapped = unsigned{std::rotl(load<std::uint8_t>(payload.data()), 4)} << 8U | (code & 0xffU);

  Terminate terminate{.fault = static_cast<Fault>(is_siw ? swapped : code)};
  Bytes rest = payload.subspan(min_size);
  if ((attached & bits.header) != 0) {
    terminate.segment = take_segment(rest, is_siw);
  }
  if ((attached & bits.read) != 0 && rest.size() >= ReadRequest::size) {
    terminate.read = ReadRequest::decode(rest);
  }
  return terminate;
}

std::string_view name_of(MessageType type) noexcept {
  constexpr std::array<std::string_view, 12> names{
      "Write", "Read Request", "Read Response",  "Send",           "Send",           "Send",
      "Send",  "Terminate",    "Immediate Data", "Immediate Data", "Atomic Request", "Atomic Response"};
  return names[static_cast<std::size_t>(type)];
}

std::string describe(const Terminate& terminate) {
  const auto code = static_cast<unsigned>(terminate.fault);
  return fmt::format("{}{} (Terminate {}/{}/{:#04x})", text_of(terminate.fault), culprit_of(terminate),
                     code >> 12U, code >> 8U & 0xfU, code & 0xffU);
}

}  // namespace verbena::software::iwarp
