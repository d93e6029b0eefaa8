#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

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
    for (const std::uint32_t word : {destination, source, key, immediate, flags}) {
      iwarp::store(std::exchange(to, to + sizeof word), word);
    }
    std::ranges::copy(std::as_bytes(std::span(gid)), to);
  }
  static std::optional<DatagramHeader> decode(std::span<const std::byte> datagram) noexcept {
    if (datagram.size() < size || datagram.size() > size + max_payload) {
      return std::nullopt;
    }
    const auto word = [&](std::size_t index) { return iwarp::load<std::uint32_t>(&datagram[4 * index]); };
    DatagramHeader header{
        .destination = word(0), .source = word(1), .key = word(2), .immediate = word(3), .flags = word(4)};
    std::memcpy(header.gid.data(), &datagram[size - header.gid.size()], header.gid.size());
    return header;
  }
};

}  // namespace verbena::software
