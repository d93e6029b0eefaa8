#pragma once

#include <chrono>
#include <cstdint>

// The figures that the speed of sockets and message channels depends on, and nothing else does. The software
// device has its own, in provider/software/tuning.hpp.
namespace verbena::service::tuning {

/// A connection that has moved no bulk data for this long gives its large buffers back. Getting them again
/// costs about a thousandth of this.
inline constexpr std::chrono::milliseconds idle_before_trimming{500};

}  // namespace verbena::service::tuning
