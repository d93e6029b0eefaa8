#pragma once

#include <chrono>
#include <cstddef>

#include "bench/measurement.hpp"

// What the machine can do with no library in the way. They are timed as `verbena bench` is.

namespace verbena::floors {

using cli::Measurement;

struct Settings {
  std::size_t size;
  std::chrono::milliseconds duration;
  std::size_t own_cpu;
  std::size_t partner_cpu;
};

/// A ping-pong of one word, on one cache line in each direction.
Measurement cache_line(const Settings& settings);
/// A ping-pong in which both sides spin on a word, which a sleeping thread sets once an eventfd has woken it.
Measurement thread_wake(const Settings& settings);
/// A ping-pong in which both sides spin on a word, which the other sets with process_vm_writev().
Measurement kernel_write(const Settings& settings);
/// One process_vm_readv() of a process that sleeps.
Measurement kernel_read(const Settings& settings);
/// A stream of words through a ring of cache lines, with no fence and no way to sleep.
Measurement bare_ring(const Settings& settings);
/// One thread that copies one unchanged buffer to another.
Measurement plain_memcpy(const Settings& settings);
/// The sender rewrites each message in shared memory. The receiver copies it, and reads the copy.
Measurement rewritten_copy(const Settings& settings);

/// A ping-pong over loopback TCP, in which both sides spin on recv().
Measurement busy_polled_tcp(const Settings& settings);
/// The same, with both sides asleep in recv().
Measurement blocking_tcp(const Settings& settings);
/// A ping-pong over a Unix socket, with both sides asleep in recv().
Measurement blocking_unix(const Settings& settings);

}  // namespace verbena::floors
