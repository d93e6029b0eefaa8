#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

// The figures that the software device's speed depends on, and nothing else does. In docs/contributors,
// architecture.md has the rule of progress that they serve, and measuring.md what each heuristic gains.
namespace verbena::software::tuning {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// Who runs a link.

/// How long a requester that polls lets its peer be, before it wakes the peer's device thread. A message is
/// for the peer's application, which may be busy with the one before, or just waking up.
inline constexpr microseconds stall_of_one_sided{10};
inline constexpr microseconds stall_of_message{200};
/// Reading the clock takes longer than a poll.
inline constexpr std::uint32_t polls_per_clock_reading = 16;
inline constexpr std::uint32_t most_polls_between_clock_readings = 256;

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

/// In the counts of requests below, a long one counts once more for each of these.
inline constexpr std::uint32_t bytes_that_cost_a_call = 16 * 1024;
/// A peer that has left requests waiting costs a stall, and then none for this many requests.
inline constexpr std::uint32_t shortest_spell_of_kernel_copies = 64;
inline constexpr std::uint32_t longest_spell_of_kernel_copies = 64 * 1024;
/// A peer that is in the middle of its turn for this long may be stopped there.
inline constexpr milliseconds pause_before_taking_back_again{20};
/// This many requests, each within this time of the last, and a nanosecond for each byte, are a stream.
inline constexpr std::uint32_t shortest_stream_of_copies = 16;
inline constexpr microseconds longest_gap_in_stream{4};
/// The kernel reads a peer's memory file a page at a time, with a second copy.
inline constexpr std::size_t longest_short_read = 4096;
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
/// A program that arms a queue for solicited messages polls it a few times, and then sleeps. If that took the
/// link, its message would wait for a tick. One that goes on polling gets the link, since no message disarms
/// it.
inline constexpr std::uint32_t polls_after_arming = 8;

/// On tcp, a receipt waits for the answer once this many messages in a row have had one, which halves the
/// packets. It leaves alone after this many polls in vain.
inline constexpr std::uint32_t shortest_dialogue = 4;
inline constexpr std::uint32_t polls_before_receipt = 16;

/// A link that keeps finding work gets this many turns on one thread before the others have theirs.
inline constexpr int turns_in_a_row = 4;

// The way that a request takes on shm.

/// Up to this size, a write with immediate is quicker in its frame, which has to go anyway.
inline constexpr std::uint32_t largest_framed_write = 256;
/// From this size, the receiver's look at the sender's arena costs less than a second copy.
inline constexpr std::uint32_t smallest_pull = 1024;
/// Beyond this, what the send queue costs does not show beside a direct copy.
inline constexpr std::uint32_t largest_copy_at_once = 64 * 1024;
/// A direct copy that has to wait for a receipt spins for it, for as long as the copy will take at this rate,
/// and no longer than this.
inline constexpr std::uint32_t quick_bytes_per_nanosecond = 16;
inline constexpr microseconds longest_wait_for_receipt{4};
/// A peer gets the time for a copy at this rate, before it counts as stalled.
inline constexpr std::uint32_t slow_bytes_per_nanosecond = 4;

// The rings of shm.

/// Small enough that the consumer copies one piece while the producer copies the next.
inline constexpr std::uint32_t largest_bulk_piece = 32 * 1024;
/// The bulk bytes start their next lap early, so that few pages are resident: after the first distance if the
/// ring is empty, and after the second for pieces below the third.
inline constexpr std::uint32_t shortest_lap = 32 * 1024;
inline constexpr std::uint32_t short_lap = 128 * 1024;
inline constexpr std::uint32_t smallest_piece_of_long_lap = 4096;
/// A producer that has sent this many frames with no message from its peer takes the lines of later ones.
/// In a dialogue, the peer would miss them.
inline constexpr std::uint32_t longest_burst = 4;
/// It looks ahead by about as much as is posted during one cache miss.
inline constexpr std::uint32_t frames_prefetched_singly = 4;
inline constexpr std::uint32_t frames_prefetched_in_chain = 8;
inline constexpr std::uint32_t bulk_prefetch_distance = 1024;
/// Beyond this much of a message, the processor's own prefetcher has found the stream.
inline constexpr std::uint32_t largest_prefetch = 1024;
/// In a dialogue, both ends fetch up to this much of the next message's bulk lines beside its frame, on the
/// guess that it is like the last.
inline constexpr std::uint32_t longest_expected = 256;
/// A consumer that has caught up with this many frames, with none of its own between them, pauses for this
/// long. See shm::Gathering.
inline constexpr std::uint32_t shortest_stream = 16;
inline constexpr microseconds gathering_time{1};
/// An end that has found work in this many polls spares its peer a fence for each request. The next arming of
/// its queue then costs a system call.
inline constexpr std::uint32_t polls_before_unfencing = 128;

// Short connections on shm. Giving a page back interrupts the peer's core, and both ends then fault on it.

/// So a session keeps the pages of this many free segments, if they had no more than this of bulk bytes.
inline constexpr std::uint32_t segments_kept_with_pages = 2;
inline constexpr std::uint32_t most_bulk_bytes_kept = 8 * 1024;
/// And an arena keeps those of the latest free blocks of up to this size.
inline constexpr std::size_t blocks_kept_with_pages = 2;
inline constexpr std::size_t largest_block_kept = 16 * 1024;

// Bounds on how long one link on shm keeps others waiting. They are for fairness, and gain in no row.

/// A turn at the peer's requests, so that a busy connection does not starve the others of its queue.
inline constexpr std::uint32_t frames_per_turn = 64;
inline constexpr std::uint64_t bytes_per_turn = 256 * 1024;
/// The most that is copied between two checks that the peer's memory is still there.
inline constexpr std::uint32_t largest_direct_piece = 1024 * 1024;
/// How much one call copies directly, before it lets go of the queue pair's lock.
inline constexpr std::uint32_t direct_bytes_per_turn = 8 * largest_direct_piece;

}  // namespace verbena::software::tuning
