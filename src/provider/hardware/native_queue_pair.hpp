#pragma once

#include "provider/hardware/library.hpp"
#include "provider/queues.hpp"

namespace verbena::hardware {

/// Send slots beyond those that the application sees.
inline constexpr std::uint32_t probe_slots = 1;

/// Lowers the inline limit in `setup` to what the device grants, if that is allowed. Throws
/// Errc::invalid_argument, naming what would fit, for a size that the device refuses.
Native<ibv_qp> create_native_queue_pair(provider::QueuePairSetup& setup);

}  // namespace verbena::hardware
