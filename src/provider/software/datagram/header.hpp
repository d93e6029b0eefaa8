#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>

#include "provider/software/connect/call.hpp"

namespace verbena::software {

/// What goes before the payload of a datagram: five words, big-endian, and the destination's GID.
struct DatagramHeader {
  static constexpr std::size_t size = 36;
  static constexpr std::uint32_t max_payload = 4096;

  static constexpr std::uint32_t has_immediate = 1;
  static constexpr std::uint32_t is_solicited = 2;
  static constexpr std::uint32_t is_global = 4;  // The receiver gets a routing header.

  std::uint32_t destination = 0;
  std::uint32_t source = 0;
  std::uint32_t key = 0;  // The Q_Key.
  std::uint32_t immediate = 0;
  std::uint32_t flags = 0;
  Gid gid{};

  void encode(std::byte* to) const noexcept {
    to = std::ranges::copy(base::pack(destination, source, key, immediate, flags), to).out;
    std::ranges::copy(std::as_bytes(std::span(gid)), to);
  }
  static std::optional<DatagramHeader> decode(std::span<const std::byte> datagram) noexcept {
    if (datagram.size() < size || datagram.size() > size + max_payload) {
      return std::nullopt;
    }
    DatagramHeader header;
    base::unpack(datagram, header.destination, header.source, header.key, header.immediate, header.flags);
    std::memcpy(header.gid.data(), &datagram[size - header.gid.size()], header.gid.size());
    return header;
  }
};

}  // namespace verbena::software
