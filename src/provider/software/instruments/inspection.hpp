#pragma once

#include <string>

#include "provider/software/device_core.hpp"

namespace verbena::software {

/// The answer to `verbena ps`. It reads what the device keeps anyway, so until somebody asks it costs
/// nothing. It needs the device's lock.
std::string inspect(DeviceCore& core);

}  // namespace verbena::software
