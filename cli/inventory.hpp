#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "verbena/verbs/device.hpp"

namespace verbena::cli {

/// What `verbena info` shows, as text or as JSON.
struct Inventory {
  struct TransportEntry {
    Transport transport;
    std::optional<std::string> why_unusable;
  };
  struct DeviceEntry {
    std::string name;
    DeviceKind kind;
    std::vector<PortInfo> ports;
    std::vector<std::pair<const char*, bool>> capabilities;
    std::vector<std::pair<const char*, std::uint64_t>> limits;
    std::optional<std::string> warning;
  };

  std::vector<TransportEntry> transports;
  std::vector<DeviceEntry> devices;
  /// Why one process may not read and write the memory of another, if so.
  std::optional<std::string> why_no_cross_memory;
};

}  // namespace verbena::cli
