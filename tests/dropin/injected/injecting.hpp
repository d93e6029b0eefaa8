#pragma once

#include <unistd.h>

#include <cstdlib>

#include "cli/command.hpp"

namespace verbena::test {

inline Outcome try_to_inject(pid_t process, const std::string& fault) {
  return run_command(verbena_with({"inject", std::to_string(process), fault}));
}

/// The fault has taken effect in that process when this returns.
inline void inject(const std::string& fault, pid_t process = ::getpid()) {
  if (const Outcome outcome = try_to_inject(process, fault); outcome.status != 0) {
    throw std::runtime_error("cannot inject " + fault + ": " + outcome.errors);
  }
}

/// Some faults are for good, so no test has one in the process that runs the others.
inline void in_own_process(const std::function<void()>& body, Timeout timeout = 2 * patience) {
  EXPECT_EQ(ChildProcess::fork(body).wait(timeout), 0);
}

/// For the start of such a process.
inline void set_variable(const char* name, const std::string& value) {
  ::setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): it has one thread.
}

}  // namespace verbena::test
