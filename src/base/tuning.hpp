#pragma once

#include <chrono>
#include <cstdint>

// The figures that the speed of waiting, of sockets and of message channels depends on, and nothing else
// does. The software device has its own, in provider/software/tuning.hpp.
namespace verbena::base::tuning {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Spinning.

/// The longest spell of spinning: about two wake-ups of an idle core, which is what sleeping would cost a
/// round trip.
inline constexpr microseconds spin_before_sleeping{50};
/// A peer on another core answers within this. After it, the spell yields, since the peer may need this core.
inline constexpr microseconds spin_before_yielding{4};
/// Polls between looks at the clock: a round trip through shared memory fits in the first batch.
inline constexpr std::uint32_t polls_per_batch = 32;
/// A wait that ends within a spell earns a credit, and a longer one costs one. With none left, only one wait
/// in so many spins: two threads that have been putting each other to sleep then find that they need not.
inline constexpr std::uint32_t most_spin_credits = 4;
inline constexpr std::uint32_t waits_per_trial = 128;
/// How many yields go by between two looks at whether they let another thread run.
inline constexpr std::uint32_t yields_per_look = 8;
/// A yield that lasts this long lost the core to a thread that does not give it back, so the next waits sleep
/// instead.
inline constexpr microseconds long_yield{500};
inline constexpr std::uint32_t waits_without_yielding = 64;

// Locks. See BiasedLock.

/// A thread becomes a lock's owner by taking it this often in a row. The number doubles each time that an
/// owner loses the lock before that has paid for the system call which takes it away.
inline constexpr std::uint32_t shortest_streak = 32;
inline constexpr std::uint32_t longest_streak = 4096;
inline constexpr milliseconds bias_that_pays{1};

// Event loops.

/// A system call takes as long as many polls. So a loop that spins looks at its descriptors once in this
/// many, and a busy one listens for its quiet connections this often.
inline constexpr std::uint32_t polls_per_descriptor_poll = 64;
inline constexpr microseconds listening_interval{10};
/// On an adapter, a busy loop stops polling a queue that has been empty this often. That many polls cost
/// about as much as the interrupt that brings it back.
inline constexpr std::uint32_t empty_runs_before_arming = 256;

// When the application has left.

/// It has, once a whole tick of this length has passed with no call. Each tick wakes a background thread, so
/// ticks run only while something depends on the answer.
inline constexpr milliseconds absence{2};
/// A socket's peer that is in its calls answers sooner than this, and waking its service would only slow it.
inline constexpr microseconds wait_before_waking_peer{100};
/// A connection that has moved no bulk data for this long gives its large buffers back. Getting them again
/// costs about a thousandth of this.
inline constexpr milliseconds idle_before_trimming{500};

}  // namespace verbena::base::tuning
