#pragma once

#include <cstdint>

#include "dropin/adapter.hpp"

// A port's counters. The queue pairs count anyway, so nothing is added up until somebody reads one. The
// reader then calls each process of its user that has the device, whose device thread answers.
namespace verbena::dropin {

struct QueuePair;

struct Traffic {
  Traffic& operator+=(const Traffic& other) noexcept;

  std::uint64_t bytes_out = 0;
  std::uint64_t bytes_in = 0;
  std::uint64_t packets_out = 0;
  std::uint64_t packets_in = 0;
};

/// These two need the device's lock. What the queue pair has carried stays counted.
void start_counting(const QueuePair& queue_pair);
void stop_counting(const QueuePair& queue_pair) noexcept;

/// Of the processes that answer, and of those that have answered this one before. So it never falls.
Traffic traffic_of(const Adapter& adapter);

}  // namespace verbena::dropin
