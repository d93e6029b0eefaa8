#include "sockets/wire.hpp"

#include <endian.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace verbena::sockets {
namespace {

constexpr std::uint8_t protocol_version = 1;
constexpr std::uint8_t flag_big_endian = 0x01;
constexpr std::uint8_t flag_mappings = 0x02;
constexpr std::uint8_t flag_extended = 0x80;

constexpr std::uint32_t most_literal = 128;

}  // namespace

std::uint32_t encode_mappings(std::uint32_t count) noexcept {
  return count <= most_literal ? count : most_literal | std::min(count >> 8U, most_literal - 1);
}

std::uint16_t decode_mappings(std::uint32_t word) noexcept {
  const std::uint32_t byte = word & 0xffU;
  return static_cast<std::uint16_t>(byte <= most_literal ? byte : (byte - most_literal) << 8U);
}

Slot Slot::in_byte_order(bool big_endian) const noexcept {
  return big_endian ? Slot{htobe64(address), htobe32(key), htobe32(length)}
                    : Slot{htole64(address), htole32(key), htole32(length)};
}

Mapping Mapping::in_byte_order(bool big_endian) const noexcept {
  return {big_endian ? htobe64(offset) : htole64(offset), memory.in_byte_order(big_endian)};
}

std::array<std::byte, Greeting::encoded_size> Greeting::encode() const noexcept {
  const auto flags =
      static_cast<std::uint8_t>((big_endian ? flag_big_endian : 0) | (mappings != 0 ? flag_mappings : 0) |
                                (extended ? flag_extended : 0));
  return base::pack(protocol_version, flags, credits, encode_mappings(mappings), table.address, table.key,
                    table.length, first_buffer.address, first_buffer.key, first_buffer.length);
}

Greeting Greeting::decode(std::span<const std::byte> bytes) {
  constexpr std::string_view operation = "read the peer's rsocket greeting";
  if (bytes.size() < encoded_size) {
    base::fail(Errc::protocol_error, operation, "the peer is not a socket: its greeting has {} bytes, not {}",
               bytes.size(), encoded_size);
  }
  Greeting greeting;
  std::uint8_t version = 0;
  std::uint8_t flags = 0;
  std::uint32_t mappings = 0;
  base::unpack(bytes, version, flags, greeting.credits, mappings, greeting.table.address, greeting.table.key,
               greeting.table.length, greeting.first_buffer.address, greeting.first_buffer.key,
               greeting.first_buffer.length);
  if (version != protocol_version) {
    base::fail(Errc::protocol_error, operation, "the peer speaks version {} of rsockets, not {}", version,
               protocol_version);
  }
  greeting.big_endian = (flags & flag_big_endian) != 0;
  greeting.extended = (flags & flag_extended) != 0;
  greeting.mappings = (flags & flag_mappings) != 0 ? decode_mappings(mappings) : std::uint16_t{0};
  if (greeting.credits == 0 || greeting.table.length < slot_count) {
    base::fail(Errc::protocol_error, operation,
               "the peer offers {} credits and {} slots, but needs at least 1 and {}", greeting.credits,
               greeting.table.length, slot_count);
  }
  if (greeting.first_buffer.length == 0 || greeting.first_buffer.wraps()) {
    throw Error(Errc::protocol_error, operation,
                "the peer's first buffer is empty, or runs past the end of memory");
  }
  return greeting;
}

}  // namespace verbena::sockets
