#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbena/verbs/completion_channel.hpp"
#include "verbena/verbs/completion_methods.hpp"

namespace verbena {

/// How to make a CompletionQueue.
struct CompletionQueueOptions {
  /// Make it the sum of the queues that report here: a completion that finds it full is fatal.
  std::uint32_t capacity = 1024;
  /// Where request_notify() reports. Polling and waiting need none.
  CompletionChannel channel{};
  /// Which of the adapter's interrupts to use.
  std::uint32_t completion_vector = 0;
  /// The caller's own, given back by CompletionQueue::context().
  std::uint64_t context = 0;
};

/// Where finished requests are reported, each queue's in the order of posting. A shared handle; thread-safe.
///
/// If it overflows, the queue pair whose completion was lost fails, and polling and waiting end in
/// Errc::queue_overflow.
class VERBENA_API CompletionQueue : public detail::Handle<provider::CompletionQueue> {
 public:
  /// An empty handle.
  CompletionQueue() noexcept = default;
  /// A new queue on `device`. Throws Errc::invalid_argument, naming the limit, for too large a capacity.
  explicit CompletionQueue(const Device& device, const CompletionQueueOptions& options = {});

  /// Takes as many completions as are ready and fit, maybe none. It never blocks. Fails with
  /// Errc::queue_overflow if completions were lost.
  PollResult poll(std::span<WorkCompletion> completions) const noexcept;
  /// Takes at least one completion, or fails with Errc::timed_out, Errc::interrupted or, once the queue is
  /// closed and empty, Errc::closed. Do not use it on a queue that is armed for Notify::all.
  PollResult wait(std::span<WorkCompletion> completions, Timeout timeout,
                  WaitMode mode = WaitMode::spin_then_sleep) const noexcept;
  /// Makes one wait, now or else the next that finds nothing, fail with Errc::interrupted.
  void interrupt() const noexcept;
  /// Arms the queue: the next completion to arrive raises one event on its channel. Those that are there
  /// already raise none, so poll after arming. Asking for less than is armed changes nothing.
  /// Fails with Errc::invalid_state if the queue has no channel.
  Result request_notify(Notify which = Notify::all) const noexcept;

  /// Prepares poll(), with room for `max_completions`.
  [[nodiscard]] PollCqMethod prepare_poll(std::size_t max_completions) const;
  /// Prepares request_notify().
  [[nodiscard]] RequestNotifyCqMethod prepare_request_notify(Notify which = Notify::all) const;

  /// How many completions it holds; at least what was asked for.
  [[nodiscard]] std::uint32_t capacity() const;
  /// CompletionQueueOptions::context.
  [[nodiscard]] std::uint64_t context() const;
  /// Its channel, or an empty handle.
  [[nodiscard]] CompletionChannel channel() const;
  /// The device that it belongs to.
  [[nodiscard]] Device device() const;

  /// Wakes every thread in wait(). What the queue holds can still be taken. Idempotent.
  void close() const noexcept;
};

}  // namespace verbena
