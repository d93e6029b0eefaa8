#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <string_view>

// How the command reaches a running process: at the names where its devices take sessions.
namespace verbena::cli {

/// The names of those abstract sockets, in this network namespace. With `owner`, only those that it has open.
std::set<std::string> list_doors(pid_t owner = 0);

struct ProcessState {
  std::string name;
  bool is_stopped;
};

/// Empty if there is no such process.
std::optional<ProcessState> state_of(pid_t process);

/// Says something at a door, and collects the answer without blocking.
class DoorCall {
 public:
  /// It speaks only to a process of this user's, and with `only`, to that one alone: a forked child has its
  /// parent's sockets open too.
  DoorCall(const std::string& door, std::string_view words, pid_t only = 0);
  DoorCall(const DoorCall&) = delete;
  DoorCall& operator=(const DoorCall&) = delete;
  ~DoorCall();

  /// 0 unless it has spoken.
  [[nodiscard]] pid_t process() const noexcept { return process_; }
  [[nodiscard]] int socket() const noexcept { return socket_; }
  [[nodiscard]] bool is_over() const noexcept { return is_over_; }
  [[nodiscard]] const std::string& answer() const noexcept { return answer_; }
  void read();

 private:
  int socket_;
  pid_t process_ = 0;
  bool is_over_ = true;
  std::string answer_;
};

}  // namespace verbena::cli
