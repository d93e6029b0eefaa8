#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>

namespace verbena::test {

// Readings of a process, by default this one.

/// How many descriptors are open.
std::size_t descriptor_count(pid_t process = ::getpid());
/// How many threads there are.
std::size_t thread_count(pid_t process = ::getpid());
/// How many memory mappings there are.
std::size_t mapping_count(pid_t process = ::getpid());
/// The resident set, shared pages included.
std::size_t resident_bytes(pid_t process = ::getpid());
/// The CPU time of all threads, in user and kernel mode.
std::chrono::nanoseconds cpu_time(pid_t process = ::getpid());
/// How often the living threads have gone to sleep. An idle process adds nothing to it.
std::size_t sleep_count(pid_t process = ::getpid());

/// Whether `descriptor` is readable, or becomes so within `timeout`.
bool is_readable(int descriptor, std::chrono::milliseconds timeout = {});

}  // namespace verbena::test
