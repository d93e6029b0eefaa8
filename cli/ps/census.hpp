#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "ps/doors.hpp"
#include "supervision/status.hpp"

namespace verbena::cli {

/// This user's processes in this network namespace that have had a queue pair, or listen, at one time.
struct Census {
  struct Process {
    std::string name{};
    bool is_stopped = false;
    bool has_answered = false;
    std::vector<supervision::DeviceStatus> devices{};
  };

  std::chrono::steady_clock::time_point time{};
  std::map<pid_t, Process> processes{};
  std::map<std::string, pid_t> doors{};  ///< With 0 for one that is another user's, or has no process here.
};

/// Asks the devices. It waits a few seconds for a process that runs, and not at all for one that is stopped.
class CensusTaker {
 public:
  Census take();

 private:
  struct Call : DoorCall {
    using DoorCall::DoorCall;

    bool is_overdue = false;
  };

  void wait_for_answers(Census& census);

  /// By their doors. One that has had no answer stays, or a watch would fill a stopped process's backlog.
  std::map<std::string, Call> calls_;
};

}  // namespace verbena::cli
