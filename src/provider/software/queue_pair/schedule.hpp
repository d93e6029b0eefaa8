#pragma once

#include <optional>

#include "provider/software/queues/completion_queue.hpp"
#include "provider/software/queues/send_queue.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::software {

/// What an instrument may choose for one queue pair within the rules of verbs: when requests start, and when
/// their completions appear. The engine keeps the rules. Every call is made under the queue pair's lock.
class Schedule {
 public:
  struct Start {
    Deadline time{};
    /// Only for a read. If the next request is posted by `time` and needs no fence, that leaves first, and
    /// the read this much later.
    std::optional<Clock::duration> lag{};
  };

  Schedule() = default;
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;
  virtual ~Schedule() = default;

  virtual void on_posted(const Request& request, Position position) noexcept = 0;
  /// For a request that has not left.
  [[nodiscard]] virtual Start start_of(Position position) const noexcept = 0;

  /// Takes a successful completion on its way to its queue.
  virtual void hold(const Completion& completion) noexcept = 0;
  /// Gives back one that is due at `now`. Those of one work queue come in order.
  virtual std::optional<Completion> release(Deadline now) noexcept = 0;
  /// When the next is due, or Deadline::max().
  [[nodiscard]] virtual Deadline next_release() const noexcept = 0;
};

}  // namespace verbena::software
