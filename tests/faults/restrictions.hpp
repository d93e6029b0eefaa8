#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "support/resources.hpp"

// Ways to make life hard for this process. Those that cannot be undone are for peers. They throw on failure.

namespace verbena::test {

/// Uses up all but `count` descriptors, under a limit of 128, until the end of the scope.
class DescriptorsLeft {
 public:
  explicit DescriptorsLeft(std::size_t count);
  DescriptorsLeft(const DescriptorsLeft&) = delete;
  DescriptorsLeft& operator=(const DescriptorsLeft&) = delete;
  ~DescriptorsLeft();

 private:
  SoftLimit limit_{RLIMIT_NOFILE, 128};
  std::vector<int> fillers_;
};

/// Why a test cannot use up the descriptors, as the reason for a skip, or nothing if it can.
std::optional<std::string> why_descriptors_cannot_run_out();

/// Two users that own nothing.
inline constexpr uid_t some_user = 60'001;
inline constexpr uid_t another_user = 60'002;

/// Only root can.
void become(uid_t user);
/// Makes the system call with this name fail with EPERM, in every thread.
void refuse_system_call(const std::string& name);

}  // namespace verbena::test
