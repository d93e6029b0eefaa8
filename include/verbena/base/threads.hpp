#pragma once

#include <vector>

#include "verbena/base/export.hpp"

namespace verbena {

/// Confines the library's background threads, running and yet to start, to `cpus`. An empty list lets them
/// run wherever the process's main thread may. Threads that were given CPUs of their own keep those.
/// Thread-safe. Throws Errc::invalid_argument for a CPU that does not exist.
VERBENA_API void pin_background_threads(const std::vector<unsigned>& cpus);

}  // namespace verbena
