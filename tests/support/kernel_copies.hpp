#pragma once

#include <sys/uio.h>
#include <unistd.h>

#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#endif

#include "support/support.hpp"

namespace verbena::test {

inline constexpr const char* needs_kernel_copies =
    "it needs shm, a kernel that lets one process reach another's memory, and no ThreadSanitizer, which "
    "leaves no room for the gates";

/// Whether an initiator on `shm` can read and write ordinary memory without its owner.
inline bool kernel_copies_between_processes() {
  if (under_thread_sanitizer() || environment_variable("VERBENA_CROSS_MEMORY")) {
    return false;
  }
  char own = 0;
  const iovec range{.iov_base = &own, .iov_len = 1};
  const pid_t parent = ::getpid();
  auto child =
      ChildProcess::fork([&] { ::_exit(::process_vm_readv(parent, &range, 1, &range, 1, 0) == 1 ? 0 : 1); });
  return child.wait() == 0;
}

/// Whether a write can be cancelled in the middle of its copy.
inline bool has_restartable_sequences() {
#if defined(__x86_64__) && __has_include(<sys/rseq.h>)
  return __rseq_size != 0 && !under_sanitizer();
#else
  return false;
#endif
}

}  // namespace verbena::test
