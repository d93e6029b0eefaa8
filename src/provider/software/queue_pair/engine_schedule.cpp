// An engine that follows a Schedule.
//
// A read is overtaken by changing places with the next request in the send queue, so a link just sees another
// order. They change back before either is reported, so the program and the observers see the order of
// posting.

#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software {

bool Engine::has_come(Deadline time) noexcept {
  const bool is_past = time == Deadline() || time <= Clock::now();
  if (!is_past) {
    resume_at_(time);
  }
  return is_past;
}

bool Engine::may_start_on_schedule(bool finds_receive) noexcept {
  const Position next = sends_.sent;
  if (overtaken_ && next == overtaken_->position) {
    return true;
  }
  if (overtaken_ && next == overtaken_->position + 1) {
    overtaken_->start = std::min(overtaken_->start, Clock::now() + overtaken_->lag);
    return has_come(overtaken_->start);
  }
  // A link that asks again has begun the request, which must then keep its place.
  const Schedule::Start start = started_ == next ? Schedule::Start() : schedule_->start_of(next);
  if (start.lag && next + 1 != sends_.posted) {
    if (overtaken_ || !may_start(sends_.at(next))) {
      return false;
    }
    let_next_overtake(*start.lag, finds_receive);
    return true;
  }
  return has_come(start.time) && may_start(sends_.at(next));
}

// The next request is judged as if the read had left. So a fence, the read depth and the gate all hold it,
// and it cannot fail here. It must not wait for a receive, since the read would then wait too.
void Engine::let_next_overtake(Clock::duration lag, bool finds_receive) noexcept {
  const Position read = sends_.sent;
  const Request& next = sends_.at(read + 1);
  if (next.opcode() == detail::SendOpcode::read || (traits(next.opcode()).uses_receive && !finds_receive)) {
    return;
  }
  ++sends_.sent;
  ++responses_outstanding_;
  const bool overtakes = may_start(next);
  --responses_outstanding_;
  --sends_.sent;
  if (overtakes) {
    sends_.swap_with_next(read);
    overtaken_ = {.position = read, .lag = lag, .start = Deadline::max()};
  }
}

void Engine::report_around_overtaken(Position end) noexcept {
  const Position first = overtaken_->position;
  const auto finished = static_cast<std::int32_t>(end - first);  // Of the two, and what follows them.
  if (finished > 1) {
    restore_order();
  }
  if (finished != 1) {
    report_until(end);
  } else if (sends_.done != end) {
    report_until(first);
    sends_.done += is_ready() ? 1U : 0U;  // For the link. Its report waits for the read's.
  }
}

Position Engine::restore_order(Position failed, CompletionStatus status) noexcept {
  const Position read = overtaken_->position;
  restore_order();
  // Silence is no answer to any one request, so it falls on the oldest.
  if (failed == read && status != CompletionStatus::retry_exceeded) {
    return read + 1;
  }
  return failed == read + 1 ? read : failed;
}

void Engine::restore_order() noexcept {
  if (const std::optional<Overtaken> overtaken = std::exchange(overtaken_, std::nullopt)) {
    sends_.swap_with_next(overtaken->position);
    sends_.done -= sends_.done == overtaken->position + 1 ? 1U : 0U;
  }
}

bool Engine::push_observed(CompletionQueue& queue, const Completion& completion) noexcept {
  tell(happening::Completed{*this, completion});
  if (!schedule_ || !is_ready()) {
    return queue.push(completion);
  }
  schedule_->hold(completion);
  return push_held(Clock::now());
}

bool Engine::push_held(Deadline now) noexcept {
  bool fits = true;
  while (const std::optional<Completion> due = schedule_->release(now)) {
    fits &= (due->is_of_receive() ? receive_completions_ : send_completions_)->push(*due);
  }
  if (const Deadline next = schedule_->next_release(); next != Deadline::max()) {
    resume_at_(next);
  }
  return fits;
}

void Engine::release_completions(Release which) noexcept {
  if (schedule_ && !push_held(which == Release::all ? Deadline::max() : Clock::now()) && is_ready()) {
    fail_for_overflow();
  }
}

}  // namespace verbena::software
