#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "provider/software/session/host.hpp"

namespace verbena::software {

/// The first 40 bytes of a datagram's receive. They hold InfiniBand's global routing header, which has the
/// layout of IPv6's. For RoCE v2 over IPv4, their second half holds that header instead.
struct RoutingHeader {
  static constexpr std::size_t size = 40;

  Gid source{};
  Gid destination{};
  std::uint32_t flow_label = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;
  bool is_over_udp = false;

  [[nodiscard]] std::array<std::byte, size> encode(std::size_t payload_size) const noexcept;
  static RoutingHeader decode(const std::byte* bytes) noexcept;
};

}  // namespace verbena::software
