#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "verbena/verbs/memory_options.hpp"
#include "verbena/verbs/slice.hpp"

// What RPC clients and servers say to each other; docs/contributors/protocols.md has the table.

namespace verbena::rpc {

enum class Kind : std::uint8_t { request, reply, failure, unknown_method, request_with_loan };

/// Memory that a client lends with a request, and what the server may do with it.
struct Loan {
  RemoteBuffer buffer{};
  Access access = Access::none;
};

/// The start of every message. An answer has the method and the id of its request.
struct Header {
  static constexpr std::size_t least_size = 16;
  static constexpr std::size_t size_with_loan = 40;
  /// "RP" and the version, above the byte for the kind.
  static constexpr std::uint32_t magic = 0x52'50'01'00;
  using Bytes = std::array<std::byte, size_with_loan>;

  Kind kind = Kind::request;
  std::uint32_t method = 0;
  std::uint64_t id = 0;
  Loan loan{};

  [[nodiscard]] bool is_request() const noexcept {
    return kind == Kind::request || kind == Kind::request_with_loan;
  }
  [[nodiscard]] std::size_t size() const noexcept {
    return kind == Kind::request_with_loan ? size_with_loan : least_size;
  }

  static std::optional<Header> decode(std::span<const std::byte> message) noexcept {
    if (message.size() < least_size) {
      return std::nullopt;
    }
    Header header;
    std::uint32_t tag = 0;
    base::unpack(message, tag, header.method, header.id);
    header.kind = static_cast<Kind>(tag ^ magic);
    if ((tag ^ magic) > static_cast<std::uint32_t>(Kind::request_with_loan) ||
        message.size() < header.size()) {
      return std::nullopt;
    }
    if (header.kind == Kind::request_with_loan) {
      RemoteBuffer& buffer = header.loan.buffer;
      std::uint32_t access = 0;
      base::unpack(message.subspan(least_size), buffer.address, buffer.key, buffer.length, access);
      header.loan.access = static_cast<Access>(access);
    }
    return header;
  }

  /// Returns the part of `room` that it has filled.
  std::span<const std::byte> encode(Bytes& room) const noexcept {
    std::ranges::copy(base::pack(magic | static_cast<std::uint32_t>(kind), method, id), room.begin());
    if (kind == Kind::request_with_loan) {
      std::ranges::copy(base::pack(loan.buffer.address, loan.buffer.key, loan.buffer.length,
                                   static_cast<std::uint32_t>(loan.access)),
                        room.begin() + least_size);
    }
    return std::span(room).first(size());
  }

  /// Replaces `message` with this header and `body`.
  void encode(std::span<const std::byte> body, std::vector<std::byte>& message) const {
    Bytes room;
    message.resize(size() + body.size());
    std::ranges::copy(body, std::ranges::copy(encode(room), message.begin()).out);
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
