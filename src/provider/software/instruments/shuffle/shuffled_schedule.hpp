#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "provider/software/instruments/faults/dice.hpp"
#include "provider/software/instruments/shuffle/gaps.hpp"
#include "provider/software/queue_pair/engine.hpp"
#include "provider/software/queue_pair/schedule.hpp"

namespace verbena::software::shuffle {

/// One queue pair's liberties. Each follows from the dice and the request's number in its work queue, and
/// from nothing else. Times count from the post or from the request's end, so those in a row overlap.
///
/// It ends the process if memory runs out, since a test must not go on unshuffled.
class ShuffledSchedule final : public Schedule {
 public:
  ShuffledSchedule(faults::Dice dice, const Engine& engine, Gaps& gaps);

  void on_posted(const Request& request, Position position) noexcept override;
  [[nodiscard]] Start start_of(Position position) const noexcept override;

  void hold(const Completion& completion) noexcept override;
  std::optional<Completion> release(Deadline now) noexcept override;
  [[nodiscard]] Deadline next_release() const noexcept override;

 private:
  enum class Liberty : std::uint8_t {
    late_start,
    overtaken_read,
    late_completion,
    reply_first,
    completion_in_gap,
    late_receive,
    receive_in_gap,
  };

  struct LateStart {
    Position position;
    Start start;
  };
  struct Held {
    Completion completion;
    Deadline until;
    std::optional<Clock::duration> after_reply{};  // A receive's completion cuts the wait down to this.
  };

  /// How late the request with that number is, if the liberty is taken with it.
  [[nodiscard]] std::optional<Clock::duration> roll(Liberty liberty, std::uint32_t number) const noexcept;
  void expect_receive();

  const faults::Dice dice_;
  const Engine& engine_;
  Gaps& gaps_;
  std::deque<LateStart> late_starts_;
  std::deque<Held> sends_;
  std::deque<Held> receives_;
  std::uint32_t receives_done_ = 0;
};

}  // namespace verbena::software::shuffle
