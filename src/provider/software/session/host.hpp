#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "verbena/base/address.hpp"

namespace verbena::software {

using Gid = std::array<std::uint8_t, 16>;

/// A host, by one of its IP addresses. Its InfiniBand addresses are made from that: a GID holds all of it,
/// and a LID its low 14 bits, so LIDs tell the hosts of one /18 apart.
struct Host {
  Gid address{};  ///< IPv6, or IPv4 in its mapped form.

  static Host of(const SocketAddress& address) noexcept;
  /// Empty for a GID that holds no IP address.
  static std::optional<Host> from_gid(const Gid& gid) noexcept;
  /// The host of this one's /18 that has `lid`. Empty for a LID that is not of our making.
  [[nodiscard]] std::optional<Host> neighbour(std::uint16_t lid) const noexcept;

  [[nodiscard]] bool is_ipv4() const noexcept;
  [[nodiscard]] std::uint16_t lid() const noexcept;
  /// Each of a host's devices has its own, up to 64 of them.
  [[nodiscard]] Gid gid(std::uint8_t device = 0) const noexcept;
  [[nodiscard]] SocketAddress with_port(std::uint16_t port) const;
  [[nodiscard]] std::string to_string() const { return with_port(0).host(); }

  auto operator<=>(const Host&) const = default;
};

/// A queue pair, anywhere. Numbers are unique within a network namespace.
struct QueuePairAddress {
  std::uint32_t number = 0;
  Host host{};

  auto operator<=>(const QueuePairAddress&) const = default;
};

/// Where a device stands, and how far its queue pairs reach by their addresses.
struct Network {
  enum class Reach : std::uint8_t {
    this_host,
    any_host,          ///< It listens on every address.
    any_through_host,  ///< It listens on `host` alone.
  };

  Host host{};
  Reach reach = Reach::this_host;

  /// On the address of the first interface that is up, or else on loopback.
  static Network closed();
  /// As VERBENA_NETWORK says.
  static Network from_environment();

  [[nodiscard]] bool is_open() const noexcept { return reach != Reach::this_host; }
  [[nodiscard]] bool is_confined() const noexcept { return reach == Reach::any_through_host; }
  /// Devices that were each given a loopback address act as hosts of their own, for those who want to try
  /// tcp.
  [[nodiscard]] bool keeps_apart(const Host& other) const {
    return is_confined() && other != host && host.with_port(0).is_loopback() &&
           other.with_port(0).is_loopback();
  }
};

/// Whether `address` is one of this network namespace's.
bool is_own_address(const SocketAddress& address) noexcept;

bool is_multicast(const SocketAddress& address) noexcept;

/// Why `host` is out of reach without the network.
std::string needs_network(const std::string& host);
inline constexpr std::string_view needs_network_for_other_user =
    "it belongs to another user, whom only `verbena run --network=127.0.0.1` at both ends reaches";

}  // namespace verbena::software
