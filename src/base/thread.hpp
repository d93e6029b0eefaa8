#pragma once

#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace verbena::base {

/// Starts a library thread. It has `name` (15 characters at most), takes no signals, and runs on `cpus` or,
/// if that is empty, where pin_background_threads() says. Throws Errc::limit_reached if it cannot start, and
/// Errc::invalid_argument for a CPU that does not exist.
std::thread start_thread(std::string name, std::function<void()> body,
                         const std::vector<unsigned>& cpus = {});

}  // namespace verbena::base
