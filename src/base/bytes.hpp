#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace verbena::base {

/// Swaps between host order and `order`.
template <std::endian order, std::unsigned_integral Integer>
constexpr Integer reorder(Integer value) noexcept {
  if constexpr (order == std::endian::native || sizeof(Integer) == 1) {
    return value;
  } else if constexpr (sizeof(Integer) == 2) {
    return __builtin_bswap16(value);
  } else if constexpr (sizeof(Integer) == 4) {
    return __builtin_bswap32(value);
  } else {
    return __builtin_bswap64(value);
  }
}

/// Reads a field at any alignment.
template <std::unsigned_integral Integer, std::endian order = std::endian::big>
Integer load(const std::byte* from) noexcept {
  Integer value;
  std::memcpy(&value, from, sizeof value);
  return reorder<order>(value);
}

/// Writes a field at any alignment.
template <std::unsigned_integral Integer, std::endian order = std::endian::big>
void store(std::byte* to, Integer value) noexcept {
  value = reorder<order>(value);
  std::memcpy(to, &value, sizeof value);
}

/// Lays `fields` out one after another, big-endian.
template <std::unsigned_integral... Fields>
std::array<std::byte, (sizeof(Fields) + ...)> pack(Fields... fields) noexcept {
  std::array<std::byte, (sizeof(Fields) + ...)> bytes{};
  std::byte* to = bytes.data();
  ((store(to, fields), to += sizeof fields), ...);
  return bytes;
}

/// The reverse of pack().
template <std::unsigned_integral... Fields>
void unpack(std::span<const std::byte> bytes, Fields&... fields) noexcept {
  const std::byte* from = bytes.data();
  ((fields = load<Fields>(from), from += sizeof fields), ...);
}

}  // namespace verbena::base
