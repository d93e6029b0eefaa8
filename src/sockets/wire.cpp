#include "sockets/wire.hpp"

#include <endian.h>

#include <bit>
#include <cstring>

#include "base/errors.hpp"

namespace verbena::sockets {
namespace {

constexpr std::uint8_t protocol_version = 1;
constexpr std::uint8_t flag_big_endian = 0x01;
constexpr std::uint8_t flag_extended = 0x80;

/// Every field is big-endian.
struct EncodedGreeting {
  std::uint8_t version;
  std::uint8_t flags;
  std::uint16_t credits;
  std::uint32_t unused;  // Ends in the size of the direct placement table, which 0 declines.
  Slot table;
  Slot first_buffer;
};

}  // namespace

Slot Slot::in_byte_order(bool big_endian) const noexcept {
  return big_endian ? Slot{htobe64(address), htobe32(key), htobe32(length)}
                    : Slot{htole64(address), htole32(key), htole32(length)};
}

std::array<std::byte, Greeting::encoded_size> Greeting::encode() const noexcept {
  return std::bit_cast<std::array<std::byte, encoded_size>>(EncodedGreeting{
      .version = protocol_version,
      .flags = static_cast<std::uint8_t>((big_endian ? flag_big_endian : 0) | (extended ? flag_extended : 0)),
      .credits = htobe16(credits),
      .unused = 0,
      .table = table.in_byte_order(true),
      .first_buffer = first_buffer.in_byte_order(true)});
}

Greeting Greeting::decode(std::span<const std::byte> bytes) {
  constexpr std::string_view operation = "read the peer's rsocket greeting";
  if (bytes.size() < encoded_size) {
    base::fail(Errc::protocol_error, operation, "the peer is not a socket: its greeting has {} bytes, not {}",
               bytes.size(), encoded_size);
  }
  EncodedGreeting encoded{};
  std::memcpy(&encoded, bytes.data(), encoded_size);
  if (encoded.version != protocol_version) {
    base::fail(Errc::protocol_error, operation, "the peer speaks version {} of rsockets, not {}",
               encoded.version, protocol_version);
  }
  const Greeting greeting{.big_endian = (encoded.flags & flag_big_endian) != 0,
                          .extended = (encoded.flags & flag_extended) != 0,
                          .credits = be16toh(encoded.credits),
                          .table = encoded.table.in_byte_order(true),
                          .first_buffer = encoded.first_buffer.in_byte_order(true)};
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
