#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "verbena/base/transport.hpp"

namespace verbena::cli {

/// In nanoseconds.
struct Latency {
  double mean = 0;
  double p50 = 0;
  double p99 = 0;
  double p999 = 0;
  double max = 0;
};

/// The result of one test at one size.
struct Measurement {
  Transport transport = Transport::shm;
  std::uint64_t messages = 0;  ///< A ping-pong has two in each round.
  std::chrono::duration<double> elapsed{};
  std::optional<Latency> latency{};

  [[nodiscard]] double messages_per_second() const { return static_cast<double>(messages) / elapsed.count(); }
};

}  // namespace verbena::cli
