#pragma once

#include "base/reactor.hpp"

namespace verbena::software {

enum class DeviceTimer : std::uint8_t { deadline, link, tick, resume };

/// On a whole period, so that the ticks of all queues and queue pairs share one wake-up.
inline Deadline next_tick(Clock::duration period) noexcept {
  return Deadline(((Clock::now().time_since_epoch() + period / 2) / period * period) + period);
}

/// The software device's one background thread, started on first use.
inline base::Reactor& device_thread() {
  struct Instance {
    base::Reactor reactor{"verbena-device"};
  };
  return base::per_process<Instance>().reactor;
}

}  // namespace verbena::software
