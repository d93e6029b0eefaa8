#include <endian.h>

#include <bit>
#include <cstring>

#include "base/errors.hpp"
#include "verbena/verbs/slice.hpp"

namespace verbena {
namespace {

struct [[gnu::packed]] EncodedRemoteBuffer {
  std::uint64_t address;
  std::uint32_t key;
  std::uint64_t length;
};

}  // namespace

std::array<std::byte, RemoteBuffer::encoded_size> RemoteBuffer::encode() const noexcept {
  return std::bit_cast<std::array<std::byte, encoded_size>>(
      EncodedRemoteBuffer{.address = htobe64(address), .key = htobe32(key), .length = htobe64(length)});
}

RemoteBuffer RemoteBuffer::decode(std::span<const std::byte> bytes) {
  if (bytes.size() < encoded_size) {
    base::fail(Errc::invalid_argument, "decode a remote buffer", "it takes {} bytes, but there are {}",
               encoded_size, bytes.size());
  }
  EncodedRemoteBuffer encoded{};
  std::memcpy(&encoded, bytes.data(), encoded_size);
  return {
      .address = be64toh(encoded.address), .key = be32toh(encoded.key), .length = be64toh(encoded.length)};
}

}  // namespace verbena
