#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ps/census.hpp"

namespace verbena::cli {

/// What two censuses show together: how fast each queue pair moves, and on what it is stuck. It points into
/// the later one.
struct Survey {
  struct QueuePair {
    const supervision::DeviceStatus* device;
    const supervision::QueuePairStatus* status;
    pid_t peer_process = 0;  ///< If it is known.
    double sent_per_second = 0;
    double received_per_second = 0;
    std::string stuck_on{};
  };
  struct Process {
    pid_t number;
    const Census::Process* status;
    std::vector<QueuePair> queue_pairs{};
  };

  /// Of all processes, or `only` of one.
  static Survey of(const Census& earlier, const Census& later, std::optional<pid_t> only);

  std::vector<Process> processes{};
  bool has_details = false;
};

}  // namespace verbena::cli
