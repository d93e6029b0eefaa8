#include "provider/software/instruments/shuffle/shuffled_schedule.hpp"

#include <algorithm>
#include <chrono>

namespace verbena::software::shuffle {
namespace {

constexpr std::chrono::microseconds most_lateness{500};
/// How long a read waits for a request to overtake it, and a completion for a reply or an arming.
constexpr std::chrono::milliseconds wait_to_be_passed{1};

// Most requests go at once, so that they pass the late ones. A queue pair that has been busy for long mostly
// repeats itself, so the chance falls, and a test of a million requests still ends.
double chance_for(std::uint32_t number) noexcept {
  constexpr double at_first = 1.0 / 8;
  constexpr double at_last = 1.0 / 1000;
  constexpr double first_requests = 200;
  return std::clamp(at_first * first_requests / (number + 1.0), at_last, at_first);
}

}  // namespace

ShuffledSchedule::ShuffledSchedule(faults::Dice dice, const Engine& engine, Gaps& gaps)
    : dice_(dice), engine_(engine), gaps_(gaps) {
  expect_receive();
}

std::optional<Clock::duration> ShuffledSchedule::roll(Liberty liberty, std::uint32_t number) const noexcept {
  const faults::Dice dice = dice_.of(static_cast<std::uint64_t>(liberty)).of(number);
  return dice.hits(chance_for(number)) ? std::optional(dice.up_to(most_lateness)) : std::nullopt;
}

void ShuffledSchedule::on_posted(const Request& request, Position position) noexcept {
  while (!late_starts_.empty() &&
         late_starts_.front().position - engine_.sent() >= engine_.posted() - engine_.sent()) {
    late_starts_.pop_front();
  }
  const bool is_read = request.opcode() == detail::SendOpcode::read;
  if (const auto lag = is_read ? roll(Liberty::overtaken_read, position) : std::nullopt) {
    late_starts_.push_back({position, {.time = Clock::now() + wait_to_be_passed, .lag = lag}});
  } else if (const auto lateness = roll(Liberty::late_start, position)) {
    late_starts_.push_back({position, {.time = Clock::now() + *lateness}});
  }
  if (request.is(SendFlags::signaled) && roll(Liberty::completion_in_gap, position)) {
    gaps_.plan(engine_.send_completions());
  }
}

Schedule::Start ShuffledSchedule::start_of(Position position) const noexcept {
  const auto found = std::ranges::partition_point(late_starts_, [position](const LateStart& late) {
    return static_cast<std::int32_t>(late.position - position) < 0;
  });
  return found != late_starts_.end() && found->position == position ? found->start : Start();
}

void ShuffledSchedule::expect_receive() {
  if (roll(Liberty::receive_in_gap, receives_done_)) {
    gaps_.plan(engine_.receive_completions());
  }
}

void ShuffledSchedule::hold(const Completion& completion) noexcept {
  const auto after = [](std::optional<Clock::duration> lateness) {
    return lateness ? Clock::now() + *lateness : Deadline();
  };
  if (completion.is_of_receive()) {
    const std::uint32_t number = receives_done_++;
    const bool is_in_gap = roll(Liberty::receive_in_gap, number).has_value();
    receives_.push_back(
        {completion, after(is_in_gap ? wait_to_be_passed : roll(Liberty::late_receive, number))});
    return expect_receive();
  }
  const Position position = completion.position - 1;
  const auto after_reply = roll(Liberty::reply_first, position);
  const bool waits = after_reply || roll(Liberty::completion_in_gap, position);
  sends_.push_back(
      {completion, after(waits ? wait_to_be_passed : roll(Liberty::late_completion, position)), after_reply});
}

std::optional<Completion> ShuffledSchedule::release(Deadline now) noexcept {
  std::deque<Held>& queue = !sends_.empty() && sends_.front().until <= now ? sends_ : receives_;
  if (queue.empty() || queue.front().until > now) {
    return std::nullopt;
  }
  if (&queue == &receives_ && !sends_.empty() && sends_.front().after_reply) {
    sends_.front().until = now + *std::exchange(sends_.front().after_reply, std::nullopt);
  }
  const Completion completion = queue.front().completion;
  queue.pop_front();
  return completion;
}

Deadline ShuffledSchedule::next_release() const noexcept {
  const auto first_of = [](const std::deque<Held>& queue) {
    return queue.empty() ? Deadline::max() : queue.front().until;
  };
  return std::min(first_of(sends_), first_of(receives_));
}

}  // namespace verbena::software::shuffle
