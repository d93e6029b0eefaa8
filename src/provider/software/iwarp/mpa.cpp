#include "provider/software/iwarp/mpa.hpp"

#include <algorithm>

namespace verbena::software::iwarp {
namespace {

constexpr std::size_t flags_at = 16;
constexpr std::size_t revision_at = 17;
constexpr std::size_t length_at = 18;
constexpr std::size_t enhanced_size = 4;

constexpr unsigned markers_flag = 0x80;
constexpr unsigned crc_flag = 0x40;
constexpr unsigned rejected_flag = 0x20;
constexpr unsigned enhanced_flag = 0x10;
constexpr unsigned offered_flag = 0x04;
constexpr unsigned accepted_flag = 0x02;

/// Each half of the enhanced header is two flags and a depth.
constexpr unsigned first_flag = 0x8000;
constexpr unsigned second_flag = 0x4000;
constexpr unsigned depth_mask = 0x3fff;

Bytes key_of(Side sender) noexcept {
  const std::string_view key = sender == Side::initiator ? "MPA ID Req Frame" : "MPA ID Rep Frame";
  return std::as_bytes(std::span(key));
}

constexpr unsigned flag_if(bool set, unsigned flag) noexcept { return set ? flag : 0; }

void store_half(std::byte* to, bool first, bool second, unsigned depth) noexcept {
  store(to, static_cast<std::uint16_t>(flag_if(first, first_flag) | flag_if(second, second_flag) | depth));
}

EnhancedHeader decode_enhanced(const std::byte* from) noexcept {
  const unsigned inbound = load<std::uint16_t>(from);
  const unsigned outbound = load<std::uint16_t>(from + 2);
  return {.peer_to_peer = (inbound & first_flag) != 0,
          .ready = {.send = (inbound & second_flag) != 0,
                    .write = (outbound & first_flag) != 0,
                    .read = (outbound & second_flag) != 0},
          .inbound_reads = static_cast<std::uint16_t>(inbound & depth_mask),
          .outbound_reads = static_cast<std::uint16_t>(outbound & depth_mask)};
}

}  // namespace

std::vector<std::byte> MpaFrame::encode() const {
  const std::size_t data_at = header_size + (enhanced ? enhanced_size : 0);
  std::vector<std::byte> bytes(data_at + private_data.size());
  std::ranges::copy(key_of(sender), bytes.begin());
  bytes[flags_at] = static_cast<std::byte>(
      flag_if(markers, markers_flag) | flag_if(crc, crc_flag) | flag_if(rejected, rejected_flag) |
      flag_if(enhanced.has_value(), enhanced_flag) | flag_if(extension_offered, offered_flag) |
      flag_if(extension_accepted, accepted_flag));
  bytes[revision_at] = std::byte{revision};
  store(&bytes[length_at], static_cast<std::uint16_t>(bytes.size() - header_size));
  if (enhanced) {
    store_half(&bytes[header_size], enhanced->peer_to_peer, enhanced->ready.send, enhanced->inbound_reads);
    store_half(&bytes[header_size + 2], enhanced->ready.write, enhanced->ready.read,
               enhanced->outbound_reads);
  }
  std::ranges::copy(private_data, bytes.data() + data_at);
  return bytes;
}

MpaParse parse_mpa_frame(Side sender, Bytes bytes) {
  // Even a part of the key is judged, so that another protocol's short greeting fails at once.
  const Bytes key = key_of(sender);
  const std::size_t known = std::min(bytes.size(), key.size());
  if (!std::ranges::equal(bytes.first(known), key.first(known))) {
    return {.problem = "the peer does not speak iWARP"};
  }
  if (bytes.size() < MpaFrame::header_size) {
    return {};
  }

  const unsigned flags = load<std::uint8_t>(&bytes[flags_at]);
  const auto revision = load<std::uint8_t>(&bytes[revision_at]);
  const std::size_t size = MpaFrame::header_size + load<std::uint16_t>(&bytes[length_at]);
  // In revision 1 the flag is reserved, and so ignored.
  const bool is_enhanced = revision == 2 && (flags & enhanced_flag) != 0;
  const std::size_t data_at = MpaFrame::header_size + (is_enhanced ? enhanced_size : 0);
  if (revision != 1 && revision != 2) {
    return {.problem = "the peer's MPA revision is neither 1 nor 2"};
  }
  if (size > MpaFrame::max_size || size < data_at) {
    return {.problem = "the peer's MPA private data has an impossible length"};
  }
  if (bytes.size() < size) {
    return {.size = size};
  }

  MpaFrame frame{.sender = sender,
                 .revision = revision,
                 .markers = (flags & markers_flag) != 0,
                 .crc = (flags & crc_flag) != 0,
                 .rejected = sender == Side::responder && (flags & rejected_flag) != 0,
                 .extension_offered = (flags & offered_flag) != 0,
                 .extension_accepted = (flags & accepted_flag) != 0,
                 .private_data = {bytes.data() + data_at, bytes.data() + size}};
  if (is_enhanced) {
    frame.enhanced = decode_enhanced(&bytes[MpaFrame::header_size]);
  }
  return {.size = size, .frame = std::move(frame)};
}

}  // namespace verbena::software::iwarp
