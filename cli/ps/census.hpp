#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <string>
#include <vector>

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
  class Call {
   public:
    explicit Call(const std::string& door);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

    /// 0 unless it has reached a process of this user's.
    [[nodiscard]] pid_t process() const noexcept { return process_; }
    [[nodiscard]] int socket() const noexcept { return socket_; }
    [[nodiscard]] bool is_over() const noexcept { return is_over_; }
    [[nodiscard]] const std::string& answer() const noexcept { return answer_; }
    void read();

    bool is_overdue = false;

   private:
    int socket_;
    pid_t process_ = 0;
    bool is_over_ = true;
    std::string answer_;
  };

  void wait_for_answers(Census& census);

  /// By their doors. One that has had no answer stays, or a watch would fill a stopped process's backlog.
  std::map<std::string, Call> calls_;
};

}  // namespace verbena::cli
