#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "verbena/base/address.hpp"

namespace verbena::software {

using Gid = std::array<std::uint8_t, 16>;

/// A host, as InfiniBand's addresses name it. Both are made from its IPv4 address: a GID holds all of it, and
/// a LID its low 14 bits, so LIDs tell the hosts of one /18 apart.
struct Host {
  std::uint32_t address = 0;

  /// The address in VERBENA_NETWORK, or else that of the first interface that is up, or else loopback.
  static Host local();
  /// Whether VERBENA_NETWORK allows other hosts to be reached, and to reach this one.
  static bool is_networked();
  /// Empty for an address that is not of our making.
  static std::optional<Host> from_lid(std::uint16_t lid);
  static std::optional<Host> from_gid(const Gid& gid) noexcept;

  [[nodiscard]] std::uint16_t lid() const noexcept;
  [[nodiscard]] Gid gid() const noexcept;
  [[nodiscard]] SocketAddress with_port(std::uint16_t port) const;
  [[nodiscard]] std::string to_string() const { return with_port(0).host(); }

  auto operator<=>(const Host&) const = default;
};

/// Why `host` is out of reach without the network.
std::string needs_network(const std::string& host);

}  // namespace verbena::software
