#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

// What can be learnt of this process, and of the threads of others. None of it needs the heap.
namespace verbena::base {

/// Whether /proc is mounted, and for this process's PID namespace.
bool has_own_proc() noexcept;

/// How a thread of another process copies, once its right to begin a copy has been taken away.
enum class Copier : std::uint8_t {
  kernel,  ///< It can do no harm while it is outside its system call.
  permit,  ///< It can do no harm once it has left the CPU. See Permit.
};

/// Waits for a copy that `thread` of `process` has begun, until `has_ended()` or that thread can do no harm:
/// it has gone, has been stopped or frozen, or sleeps until a signal comes.
void wait_while_running(pid_t process, pid_t thread, Copier copier, bool (*has_ended)(const void*),
                        const void* copy) noexcept;
template <typename HasEnded>
void wait_while_running(pid_t process, pid_t thread, Copier copier, const HasEnded& has_ended) noexcept {
  wait_while_running(
      process, thread, copier, [](const void* it) { return (*static_cast<const HasEnded*>(it))(); },
      &has_ended);
}

/// The next instruction of a thread that is off the CPU and not waiting for it. It takes the right to debug
/// that process.
std::optional<std::uint64_t> where_stopped(pid_t process, pid_t thread) noexcept;

/// Whether AddressSanitizer, MemorySanitizer or valgrind watches the program's memory. None of them sees what
/// the kernel copies between processes.
bool is_memory_watched() noexcept;

/// gettid(), with no system call.
pid_t this_thread_id() noexcept;

}  // namespace verbena::base
