#pragma once

#include <sys/types.h>

#include <cstdint>

// What can be learnt of this process, and of the threads of others. None of it needs the heap.
namespace verbena::base {

/// Whether /proc is mounted, and for this process's PID namespace.
bool has_own_proc() noexcept;

/// Whether a thread could be in the middle of a system call that only copies memory.
enum class Copying : std::uint8_t {
  no,       ///< It has gone, has been stopped or frozen, or sleeps until a signal comes.
  maybe,    ///< It is running, or waits for the kernel.
  unknown,  ///< It exists, but this process is out of descriptors or has lost /proc.
};
Copying is_copying(pid_t process, pid_t thread) noexcept;

/// Whether AddressSanitizer, MemorySanitizer or valgrind watches the program's memory. None of them sees what
/// the kernel copies between processes.
bool is_memory_watched() noexcept;

/// gettid(), with no system call.
pid_t this_thread_id() noexcept;

}  // namespace verbena::base
