#pragma once

#include <sys/resource.h>
#include <sys/types.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

namespace verbena::test {

/// Sets a soft limit, to no more than the hard one, until the end of the scope.
class SoftLimit {
 public:
  SoftLimit(decltype(RLIMIT_AS) resource, rlim_t value);
  SoftLimit(const SoftLimit&) = delete;
  SoftLimit& operator=(const SoftLimit&) = delete;
  ~SoftLimit();

 private:
  decltype(RLIMIT_AS) resource_;
  rlimit before_{};
};

// Readings of a process, by default this one.

/// How many descriptors are open.
std::size_t descriptor_count(pid_t process = ::getpid());
/// How many threads there are.
std::size_t thread_count(pid_t process = ::getpid());
/// How many memory mappings there are.
std::size_t mapping_count(pid_t process = ::getpid());
/// From now on that system call fails with `error`, in this thread and all that it starts.
void fail_system_call(std::uint32_t number, std::uint32_t error);

/// How much writable address space is mapped. It is the measure for a process that cannot be asked for its
/// held_bytes().
std::size_t writable_bytes(pid_t process);
/// The CPU time of all threads, in user and kernel mode.
std::chrono::nanoseconds cpu_time(pid_t process = ::getpid());
/// How often the living threads have gone to sleep. An idle process adds nothing to it.
std::size_t sleep_count(pid_t process = ::getpid());

/// The memory that this process holds: the pages that it has written and not freed, and those of the
/// library's shared files. Unlike the resident set, it leaves out what malloc keeps for reuse and what the
/// kernel has mapped of programs and libraries, and counts a page that is mapped twice only once.
std::size_t held_bytes();
/// For main(), before there is a second thread: makes held_bytes() the same on every machine.
void prepare_to_measure_memory();

/// The same for the threads of this process that have `name`.
std::size_t sleep_count_of(const std::string& name);

/// Whether `descriptor` is readable, or becomes so within `timeout`.
bool is_readable(int descriptor, std::chrono::milliseconds timeout = {});

}  // namespace verbena::test
