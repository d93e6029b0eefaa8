#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "provider/software/iwarp/wire.hpp"

// The payloads of fixed size. Each decode() takes `size` bytes, as decode_header() has made sure.

namespace verbena::software::iwarp {

/// RFC 5040 section 4.4.
struct ReadRequest {
  static constexpr std::size_t size = 28;

  std::uint32_t sink_key = 0;
  std::uint64_t sink_offset = 0;
  std::uint32_t length = 0;
  std::uint32_t source_key = 0;
  std::uint64_t source_offset = 0;

  [[nodiscard]] std::array<std::byte, size> encode() const noexcept;
  static ReadRequest decode(Bytes payload) noexcept;
  bool operator==(const ReadRequest&) const = default;
};

/// RFC 7306 section 6. Its eight bytes are opaque; the extension gives them this meaning.
struct ImmediateData {
  static constexpr std::size_t size = 8;

  std::uint32_t value = 0;
  std::uint32_t write_length = 0;  // Of the Write that came just before.

  [[nodiscard]] std::array<std::byte, size> encode() const noexcept;
  static ImmediateData decode(Bytes payload) noexcept;
  bool operator==(const ImmediateData&) const = default;
};

/// RFC 7306 section 5.2.1.
struct AtomicRequest {
  static constexpr std::size_t size = 52;
  static constexpr std::uint64_t all_bits = ~std::uint64_t{0};
  enum class Operation : std::uint8_t { fetch_add = 0, compare_swap = 2 };

  Operation operation = Operation::fetch_add;
  std::uint32_t id = 0;
  std::uint32_t key = 0;
  std::uint64_t offset = 0;
  std::uint64_t operand = 0;       // What to add, or to swap in.
  std::uint64_t operand_mask = 0;  // The bits whose carry is dropped, or the bits to swap.
  std::uint64_t compare = 0;
  std::uint64_t compare_mask = all_bits;

  /// What becomes of a word that held `original`.
  [[nodiscard]] std::uint64_t apply(std::uint64_t original) const noexcept;

  [[nodiscard]] std::array<std::byte, size> encode() const noexcept;
  /// Empty for an operation that the RFC does not define.
  static std::optional<AtomicRequest> decode(Bytes payload) noexcept;
  bool operator==(const AtomicRequest&) const = default;
};

/// RFC 7306 section 5.2.2.
struct AtomicResponse {
  static constexpr std::size_t size = 12;

  std::uint32_t id = 0;
  std::uint64_t original = 0;

  [[nodiscard]] std::array<std::byte, size> encode() const noexcept;
  static AtomicResponse decode(Bytes payload) noexcept;
  bool operator==(const AtomicResponse&) const = default;
};

}  // namespace verbena::software::iwarp
