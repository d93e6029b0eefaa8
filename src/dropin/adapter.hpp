#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <span>

#include "provider/software/device.hpp"
#include "settings/devices.hpp"

namespace verbena::dropin {

inline constexpr std::uint8_t port_number = 1;
inline constexpr std::uint16_t default_partition_key = 0xffff;

/// What stands behind an `ibv_device`. It outlasts a fork, since a child may open a device that its parent
/// has listed.
struct Adapter {
  using Kind = settings::Adapter::Kind;

  /// Those that VERBENA_DEVICES names.
  static std::span<Adapter> all();
  /// Refuses a pointer that is none of those.
  static Adapter& of(const ibv_device* native);

  /// This process's.
  [[nodiscard]] software::Device& device() const;
  [[nodiscard]] bool is_iwarp() const noexcept { return settings->kind == Kind::iwarp; }
  [[nodiscard]] const settings::AdapterLimits& limits() const noexcept { return settings->limits; }
  [[nodiscard]] ibv_mtu mtu() const noexcept;
  [[nodiscard]] software::Gid gid() const;
  [[nodiscard]] std::uint16_t lid() const;

  /// Checks `attributes`, and says where they lead.
  [[nodiscard]] software::DatagramPath path_of(const ibv_ah_attr& attributes) const;
  /// The attributes that lead to `host`.
  [[nodiscard]] ibv_ah_attr attributes_for(const software::Host& host) const;

  ibv_device native;
  std::array<void*, 32> unused;  // Vendors' libraries look here to see whether a device is theirs.
  const settings::Adapter* settings;
  std::size_t index;
};

}  // namespace verbena::dropin
