#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "provider/software/iwarp/fault.hpp"
#include "provider/software/iwarp/messages.hpp"
#include "provider/software/iwarp/segment.hpp"

namespace verbena::software::iwarp {

/// The last message of a stream that failed (RFC 5040 section 4.8).
struct Terminate {
  static constexpr std::size_t min_size = 4;
  static constexpr std::size_t max_size = min_size + untagged_header_size + ReadRequest::size;

  Fault fault = Fault::local_failure;
  std::optional<Segment> segment{};   // The one at fault.
  std::optional<ReadRequest> read{};  // Its payload, if it was a Read Request.

  /// Returns the part of `bytes` that it filled.
  Bytes encode(std::span<std::byte, max_size> bytes) const noexcept;
  [[nodiscard]] std::vector<std::byte> encode() const {
    std::vector<std::byte> bytes(max_size);
    bytes.resize(encode(std::span<std::byte, max_size>(bytes)).size());
    return bytes;
  }
  /// Takes at least `min_size` bytes, in the RFC's form or in siw's. Attachments that make no sense are
  /// left out, since the fault is worth reporting without them.
  static Terminate decode(Bytes payload) noexcept;
  bool operator==(const Terminate&) const = default;
};

/// Such as "Read Request".
std::string_view name_of(MessageType type) noexcept;

/// Such as "the key is not valid, in a Write of 8 bytes to key 0x2a at 0x1000 (Terminate 1/1/0x00)".
std::string describe(const Terminate& terminate);

}  // namespace verbena::software::iwarp
