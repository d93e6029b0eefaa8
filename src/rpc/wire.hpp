#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.hpp"

// What RPC clients and servers say to each other; docs/contributors/protocols.md has the table.

namespace verbena::rpc {

enum class Kind : std::uint8_t { request, reply, failure, unknown_method };

/// The start of every message. An answer has the method and the id of its request.
struct Header {
  static constexpr std::size_t size = 16;
  /// "RP" and the version, above the byte for the kind.
  static constexpr std::uint32_t magic = 0x52'50'01'00;

  Kind kind = Kind::request;
  std::uint32_t method = 0;
  std::uint64_t id = 0;

  static std::optional<Header> decode(std::span<const std::byte> message) noexcept {
    if (message.size() < size) {
      return std::nullopt;
    }
    Header header;
    std::uint32_t tag = 0;
    base::unpack(message, tag, header.method, header.id);
    if ((tag ^ magic) > static_cast<std::uint32_t>(Kind::unknown_method)) {
      return std::nullopt;
    }
    header.kind = static_cast<Kind>(tag ^ magic);
    return header;
  }

  /// Replaces `message` with this header and `body`.
  void encode(std::span<const std::byte> body, std::vector<std::byte>& message) const {
    message.resize(size + body.size());
    const auto fields = base::pack(magic | static_cast<std::uint32_t>(kind), method, id);
    std::ranges::copy(body, std::ranges::copy(fields, message.begin()).out);
  }
};

/// Frees the memory of a message that has left, unless it is small enough to keep for the next.
inline void trim(std::vector<std::byte>& message) noexcept {
  constexpr std::size_t most_kept = 8192;
  if (message.capacity() > most_kept) {
    message = std::vector<std::byte>();
  }
}

}  // namespace verbena::rpc
