#pragma once

#include <sys/types.h>

// What can be learnt of this process, and of the threads of others. None of it needs the heap.
namespace verbena::base {

/// Whether /proc is mounted, and for this process's PID namespace.
bool has_own_proc() noexcept;

/// Whether `thread` of `process` could be in the middle of a system call that only copies memory. One that
/// has gone, has been stopped or frozen, or sleeps until a signal comes, is not.
bool may_be_copying(pid_t process, pid_t thread) noexcept;

/// Whether AddressSanitizer, MemorySanitizer or valgrind watches the program's memory. None of them sees what
/// the kernel copies between processes.
bool is_memory_watched() noexcept;

/// gettid(), with no system call.
pid_t this_thread_id() noexcept;

}  // namespace verbena::base
