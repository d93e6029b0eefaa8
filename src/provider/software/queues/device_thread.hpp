#pragma once

#include "base/reactor.hpp"

namespace verbena::software {

enum class DeviceTimer : std::uint8_t { deadline, link, tick, resume };

/// The software device's one background thread, started on first use.
inline base::Reactor& device_thread() {
  struct Instance {
    base::Reactor reactor{"verbena-device"};
  };
  return base::per_process<Instance>().reactor;
}

}  // namespace verbena::software
