#pragma once

#include <cstdint>

#include "dropin/adapter.hpp"

// A port's counters. The queue pairs count anyway, so nothing is added up until somebody reads one. The
// reader then calls each process of its user that has a queue pair, whose device thread answers.
namespace verbena::dropin {

struct QueuePair;

struct Flow {
  Flow& operator+=(const Flow& other) noexcept {
    bytes += other.bytes;
    packets += other.packets;
    return *this;
  }

  std::uint64_t bytes = 0;
  std::uint64_t packets = 0;
};

struct Traffic {
  Flow out{};
  Flow in{};
};

// These two need the device's lock. What the queue pair has carried stays counted.

/// For a new queue pair, and again when it gets a peer. `local_peer` is that one's number if it is on this
/// host.
void count_traffic(const QueuePair& queue_pair, std::uint32_t local_peer = 0);
void stop_counting(const QueuePair& queue_pair) noexcept;

/// Of the processes that answer, and of those that have answered this one before. So it never falls.
Traffic traffic_of(const Adapter& adapter);

}  // namespace verbena::dropin
