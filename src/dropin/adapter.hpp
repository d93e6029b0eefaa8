#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <span>

#include "dropin/port.hpp"
#include "provider/software/device.hpp"
#include "settings/devices.hpp"

namespace verbena::dropin {

/// What stands behind an `ibv_device`. It outlasts a fork, since a child may open a device that its parent
/// has listed.
struct Adapter {
  using Kind = settings::Adapter::Kind;

  /// Those that VERBENA_DEVICES names.
  static std::span<Adapter> all();
  /// Refuses a pointer that is none of those.
  static Adapter& of(const ibv_device* native);

  /// For what shows the adapters without opening one: it is to show what the faults have done by now.
  static void start_faults();

  /// The one that connections from and to an address of this host use. Null if none does.
  static const Adapter* serving(const SocketAddress& address);

  /// These two are this process's.
  [[nodiscard]] software::Device& device() const;
  [[nodiscard]] AdapterPort& port() const;

  [[nodiscard]] bool is_iwarp() const noexcept { return settings->kind == Kind::iwarp; }
  [[nodiscard]] const settings::AdapterLimits& limits() const noexcept { return settings->limits; }
  [[nodiscard]] ibv_device_attr attributes() const;

  ibv_device native;
  std::array<void*, 32> unused;  // Vendors' libraries look here to see whether a device is theirs.
  const settings::Adapter* settings;
  std::size_t index;
  unsigned opcodes;  // A bit for each that it has, of those up to the atomics.
};

}  // namespace verbena::dropin
