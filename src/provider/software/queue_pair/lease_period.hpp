#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>

#include "provider/software/queue_pair/poll_set.hpp"

namespace verbena::software {

/// For a poll that visits a few queue pairs. A longer round gets more time.
inline constexpr std::chrono::microseconds shortest_lease_period{250};
inline constexpr std::chrono::microseconds longest_lease_period{4000};

/// The time until the next check on the thread that polls `set`, which has been there for `checks` in a row.
///
/// Each check takes the core from a poller for a moment, so the mean period grows to longest_lease_period.
/// Every other one stays short, or absences that are shorter than the grown one would never be seen.
inline std::chrono::microseconds lease_period(const PollSet& set, std::uint32_t checks) noexcept {
  constexpr std::uint32_t queue_pairs_per_period = 8;
  constexpr std::uint32_t checks_per_doubling = 16;
  // Read once: other threads change it, and the periods of two sizes could cancel out.
  const std::uint32_t rounds = std::bit_ceil(1 + (set.size() / queue_pairs_per_period));
  const auto after = [&](std::uint32_t doublings) {
    return std::min(shortest_lease_period * (rounds << std::min(doublings, 8U)), longest_lease_period);
  };
  return checks % 2 == 0 ? after(0) : (2 * after(checks / checks_per_doubling)) - after(0);
}

}  // namespace verbena::software
