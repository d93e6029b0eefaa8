#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "verbena/verbs/slice.hpp"

namespace verbena {

std::array<std::byte, RemoteBuffer::encoded_size> RemoteBuffer::encode() const noexcept {
  return base::pack(address, key, length);
}

RemoteBuffer RemoteBuffer::decode(std::span<const std::byte> bytes) {
  if (bytes.size() < encoded_size) {
    base::fail(Errc::invalid_argument, "decode a remote buffer", "it takes {} bytes, but there are {}",
               encoded_size, bytes.size());
  }
  RemoteBuffer decoded{};
  base::unpack(bytes, decoded.address, decoded.key, decoded.length);
  return decoded;
}

}  // namespace verbena
