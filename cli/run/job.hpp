#pragma once

#include <string>
#include <vector>

#include "run/inbox.hpp"

// Running the program of `verbena run`: in place of the command, or as its child.
namespace verbena::cli {

/// For a command that needs one for each of many processes.
void allow_most_descriptors() noexcept;

/// Replaces the command with the program. If that cannot be, it says why, and exits as a shell would.
[[noreturn]] void become(std::vector<std::string> words);

/// How a program has ended.
struct Ending {
  int status = 0;  // Its exit status, unless
  int signal = 0;  // this one has killed it.

  [[nodiscard]] bool is_success() const noexcept { return status == 0 && signal == 0; }
  /// By a shell's convention, which become() follows.
  [[nodiscard]] bool has_never_run() const noexcept { return status == 126 || status == 127; }
  /// Ends the command in the same way.
  [[noreturn]] void repeat() const;
};

/// Runs the program as a child, and passes on the signals that the command gets. Meanwhile `reader` gets the
/// records of all the job's processes, which find the command's address in each of `variables`.
Ending supervise(const std::vector<std::string>& words, const std::vector<const char*>& variables,
                 Inbox::Reader reader);

}  // namespace verbena::cli
