// The one call of ISA-L that the device makes. Other processors than x86-64 keep to that library.

#ifdef __x86_64__

#include <isa-l/crc.h>
#include <nmmintrin.h>

#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"

namespace verbena::dropin {
namespace {

using CrcInput = std::span<const std::byte>;

constexpr std::uint32_t polynomial = 0x82f63b78;  // Castagnoli's, with x^0 in the top bit.
constexpr std::size_t lane_size = 512;

constexpr std::uint32_t times_x(std::uint32_t value) noexcept {
  return (value >> 1U) ^ ((value & 1U) != 0 ? polynomial : 0);
}

/// For each byte of a CRC, what it becomes after `zeros` bytes of zeros.
template <std::size_t zeros>
constexpr auto advance_table = [] {
  std::array<std::uint32_t, 32> of_bit{};
  std::uint32_t power = 1U << 31U;
  for (std::size_t step = 0; step < 8 * zeros; ++step) {
    power = times_x(power);
  }
  for (std::size_t bit = of_bit.size(); bit-- > 0; power = times_x(power)) {
    of_bit[bit] = power;
  }
  std::array<std::array<std::uint32_t, 256>, 4> table{};
  for (std::size_t place = 0; place < table.size(); ++place) {
    for (unsigned value = 1; value < 256; ++value) {
      const auto lowest = static_cast<std::size_t>(std::countr_zero(value));
      table[place][value] = table[place][value & (value - 1)] ^ of_bit[(8 * place) + lowest];
    }
  }
  return table;
}();

std::uint64_t skip_lane(std::uint64_t crc) noexcept {
  const auto& table = advance_table<lane_size>;
  return table[0][crc & 0xffU] ^ table[1][(crc >> 8U) & 0xffU] ^ table[2][(crc >> 16U) & 0xffU] ^
         table[3][(crc >> 24U) & 0xffU];
}

std::uint32_t add_bytes(std::uint32_t crc, CrcInput bytes) noexcept {
  for (const std::byte one : bytes) {
    crc = (crc >> 8U) ^ advance_table<1>[0][(crc ^ std::to_integer<unsigned>(one)) & 0xffU];
  }
  return crc;
}

// The instruction takes three cycles, and one can start in each. So three lanes run side by side.
[[gnu::target("sse4.2")]] std::uint32_t add_words(std::uint64_t crc, CrcInput bytes) noexcept {
  constexpr std::size_t word = sizeof(std::uint64_t);
  constexpr auto load = base::load<std::uint64_t, std::endian::little>;
  for (; bytes.size() >= 3 * lane_size; bytes = bytes.subspan(3 * lane_size)) {
    std::uint64_t second = 0;
    std::uint64_t third = 0;
    for (std::size_t at = 0; at < lane_size; at += word) {
      crc = _mm_crc32_u64(crc, load(&bytes[at]));
      second = _mm_crc32_u64(second, load(&bytes[lane_size + at]));
      third = _mm_crc32_u64(third, load(&bytes[(2 * lane_size) + at]));
    }
    crc = skip_lane(skip_lane(crc) ^ second) ^ third;
  }
  for (; bytes.size() >= word; bytes = bytes.subspan(word)) {
    crc = _mm_crc32_u64(crc, load(bytes.data()));
  }
  return add_bytes(static_cast<std::uint32_t>(crc), bytes);
}

}  // namespace
}  // namespace verbena::dropin

// NOLINTNEXTLINE(readability-non-const-parameter): that is how ISA-L declares it.
unsigned crc32_iscsi(unsigned char* data, int size, unsigned crc) {
  const std::span bytes = std::as_bytes(std::span(data, static_cast<std::size_t>(size)));
  return __builtin_cpu_supports("sse4.2") ? verbena::dropin::add_words(crc, bytes)
                                          : verbena::dropin::add_bytes(crc, bytes);
}

#endif
