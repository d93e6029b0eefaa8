#pragma once

#include <chrono>
#include <cstdint>

// The figures that the software device's speed depends on, and nothing else does. Each gains at least 10% in
// some row of scripts/compare. docs/contributors/architecture.md has the rule of progress that they serve.
namespace verbena::software::tuning {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Who runs a link.

/// How long a requester that polls lets its peer be, before it wakes the peer's device thread. A message is
/// for the peer's application, which may be busy with the one before, or just waking up.
inline constexpr microseconds stall_of_one_sided{10};
inline constexpr microseconds stall_of_message{200};
/// Reading the clock takes longer than a poll.
inline constexpr std::uint32_t polls_per_stall_check = 16;

/// The period of the timer that backs this up. Each tick wakes the device thread, and so costs a busy process
/// about as much as one request that it is woken for.
inline constexpr milliseconds tick{2};
/// The same, while this end holds work that a thread which spins on memory could be waiting for.
inline constexpr microseconds short_tick{250};
/// A link that has been idle for this long gives its pages back.
inline constexpr milliseconds idle_before_trimming{500};

/// On a socket, the kernel cannot tell one-sided requests from messages. So after one, the device thread
/// keeps the link until this many messages have come in a row, and spares the application the wake-ups.
inline constexpr std::uint32_t messages_after_one_sided = 16;
/// A thread that has not polled a socket for this long has kept the one-sided requests there waiting. If it
/// does so several times in a row, which a mere preemption does not, the device thread shares the link for a
/// spell.
inline constexpr microseconds absence{50};
inline constexpr std::uint32_t absences_before_sharing = 3;
inline constexpr milliseconds sharing_spell{100};

// One-sided requests on ordinary memory. See WayChooser.

/// A peer that has left requests waiting costs a stall, and then none for this many requests.
inline constexpr std::uint32_t shortest_spell_of_kernel_copies = 64;
inline constexpr std::uint32_t longest_spell_of_kernel_copies = 64 * 1024;
inline constexpr milliseconds pause_before_taking_back_again{20};
/// This many requests, each within this time of the last, and a nanosecond for each byte, are a stream.
inline constexpr std::uint32_t shortest_stream_of_copies = 16;
inline constexpr microseconds longest_gap_in_stream{4};
/// The device thread stays with one link for this long, while that keeps bringing one-sided requests.
inline constexpr microseconds turn_of_looking_again{100};

// Which links a poll visits. The others say when they have work, which takes a system call at each end.

inline constexpr std::uint32_t most_visited = 256;
/// Each visit to a socket is a system call, and one call of epoll_wait() serves any number.
inline constexpr std::uint32_t most_visited_with_sockets = 2;
/// A link makes way for the others of its queue after this much silence, or this many waits with no traffic.
inline constexpr milliseconds silence_before_parking{10};
inline constexpr std::uint32_t waits_before_parking = 16;
/// A poll that finds completions waiting still visits the links this often, so that none is starved.
inline constexpr std::uint32_t polls_per_visit = 32;
/// An event loop polls a few times around each arming, and then sleeps. It is not to be taken for a poller.
inline constexpr std::uint32_t polls_around_arming = 8;

/// On tcp, a receipt waits for the answer once this many messages in a row have had one, which halves the
/// packets. It leaves alone after this many polls in vain.
inline constexpr std::uint32_t shortest_dialogue = 4;
inline constexpr std::uint32_t polls_before_receipt = 16;

/// On shm, an end that has found work in this many polls spares its peer a fence for each request. The next
/// arming of its queue then costs a system call.
inline constexpr std::uint32_t polls_before_unfencing = 128;

/// See shm::Gathering.
inline constexpr microseconds gathering_time{1};

/// A link that keeps finding work gets this many turns on one thread before the others have theirs.
inline constexpr int turns_in_a_row = 4;

}  // namespace verbena::software::tuning
