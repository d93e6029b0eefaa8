#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <unordered_map>

#include "provider/software/queue_pair/driver_set.hpp"
#include "provider/software/queue_pair/poll_set.hpp"
#include "provider/software/queues/completion_queue.hpp"

namespace verbena::software {

/// Keeps a reply from overtaking the completion of the send that caused it, when it comes on another queue
/// pair or as a datagram. An adapter acknowledges a message before any program can answer it, and programs
/// count on that. Within one queue pair, the link sees to it.
///
/// The end that replies has told of a message by the time that it posts: a poll waits for the turn of the
/// link that brought the message, and a post first sends the receipts that other links are keeping back.
///
/// The end that gets the reply takes those receipts when it polls, since a thread holds only one queue pair's
/// lock at a time. In a *mixed* queue, which has sends and receives of several queue pairs, a message is
/// marked, then all receipts are taken, and then it is placed behind the sends that have completed. Any other
/// queue takes the receipts at its next poll.
///
/// One of these belongs to a completion queue. Thread-safe.
class CausalOrder {
 public:
  CausalOrder(CompletionQueue& queue, PollSet& poll_set);

  // For the queue, with no lock held.

  void add(const PollSet::Entry& entry);
  void remove(const PollSet::Entry& entry) noexcept;
  /// If so, nothing may go straight into a poller's array, and pop() takes the entries.
  [[nodiscard]] bool is_mixed() const noexcept { return is_mixed_.load(std::memory_order_relaxed); }
  /// A poll visits the listed queue pairs by itself. This does the others, if a reply may have been seen.
  void prepare_for_poll() noexcept {
    if (owing_.size() != 0) [[unlikely]] {
      take_receipts_after_reply();
    }
  }
  std::uint32_t pop(std::span<WorkCompletion> completions) noexcept;
  /// These have waited in the queue, where another thread may have put them just now.
  void await_receipts_for(std::span<const WorkCompletion> completions) noexcept;

  // For whoever polls and posts for the program, with no lock held.

  void note_polled(std::span<const WorkCompletion> completions) noexcept {
    if (process_.epoch.load(std::memory_order_relaxed) % 2 != 0) [[unlikely]] {
      end_epoch_for(completions);
    }
  }
  /// Before a post to a queue pair whose sends report here. `is_withholding` is that one's own state.
  void prepare_for_post(const Driver& poster, bool is_withholding) noexcept {
    if (process_.withholding.size() > (is_withholding ? 1U : 0U) || is_mixed()) [[unlikely]] {
      catch_up_for(poster);
    }
  }

  // For a queue pair, under its lock.

  /// Those that owe this queue a completion, and may not be listed.
  [[nodiscard]] DriverSet& owing() noexcept { return owing_; }
  /// Those of the process whose links may be keeping a receipt back.
  [[nodiscard]] DriverSet& withholding() noexcept { return process_.withholding; }

 private:
  struct Process {
    DriverSet withholding;
    /// A queue makes it odd as it takes its receipts, and the next message that is polled makes it even. So
    /// pollers write it only while some queue has queue pairs that are `owing`.
    std::atomic<std::uint64_t> epoch = 0;
  };

  void update_mix() noexcept;
  void take_receipts_after_reply() noexcept;
  void take_unlisted_receipts() noexcept;
  void end_epoch_for(std::span<const WorkCompletion> completions) noexcept;
  void catch_up_for(const Driver& poster) noexcept;
  void place_entries() noexcept;

  CompletionQueue& queue_;
  PollSet& poll_set_;
  Process& process_;
  std::atomic<bool> is_mixed_ = false;
  DriverSet owing_;
  std::atomic<std::uint64_t> latest_epoch_ = 0;  // In which it has taken the receipts.
  std::mutex placing_;  // Held from marking to placing. It comes before all the device's locks.

  base::BiasedLock<base::LockLevel::leaf> members_lock_;      // Guards the rest.
  std::unordered_map<std::uint32_t, std::uint32_t> entries_;  // Their numbers, by queue pair number.
  std::uint32_t senders_ = 0;
  std::uint32_t receivers_ = 0;
};

}  // namespace verbena::software
