#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "base/cancellation.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::base {

/// Starts a library thread. It has `name` (15 characters at most), takes no signals, and runs on `cpus` or,
/// if that is empty, where pin_background_threads() says. Throws Errc::limit_reached if it cannot start, and
/// Errc::invalid_argument for a CPU that does not exist.
std::thread start_thread(std::string name, std::function<void()> body,
                         const std::vector<unsigned>& cpus = {});

/// Waits for something that no thread announces.
template <typename Condition>
void poll_with_backoff(Deadline deadline, Condition is_met) {
  constexpr std::chrono::microseconds shortest{20};
  constexpr std::chrono::milliseconds longest{10};
  const CancellationGuard no_cancel;
  for (const Deadline start = Clock::now(); !is_met() && Clock::now() < deadline;) {
    std::this_thread::sleep_for(std::clamp<Clock::duration>((Clock::now() - start) / 4, shortest, longest));
  }
}

}  // namespace verbena::base
