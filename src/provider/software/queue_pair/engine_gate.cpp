// How an engine carries out what the gate decides.

#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software {

void Engine::use_seams(const Seams& seams, std::function<void(Deadline)> resume_at) noexcept {
  let_begun_request_through();
  seams_ = seams.is_in_use() ? &seams : nullptr;
  resume_at_ = std::move(resume_at);
  apply_terms();
}

void Engine::set_cut_off(bool is_cut_off) noexcept {
  let_begun_request_through();
  is_cut_off_ = is_cut_off;
  apply_terms();
}

// While nobody has watched, a link may have sent a part of the next request.
void Engine::let_begun_request_through() noexcept {
  if (direct_slots_ != 0 && sends_.sent != sends_.posted && failure_to_come_ == CompletionStatus::success) {
    let_through_ = sends_.sent;
  }
}

// A link asks again for a request that it has begun, so the gate's leave is remembered.
bool Engine::passes_gate(const Request& request) noexcept {
  if (let_through_ == sends_.sent || failure_to_come_ != CompletionStatus::success) {
    return let_through_ == sends_.sent;
  }
  Gate* const gate = seams_ != nullptr ? seams_->gate.load() : nullptr;
  const Gate::Verdict verdict = is_cut_off_       ? Gate::Verdict{.is_lost = true}
                                : gate != nullptr ? gate->admit(*this, request, sends_.sent)
                                                  : Gate::Verdict();
  if (verdict.lets_go()) {
    let_through_ = sends_.sent;
    failure_to_come_ = verdict.failure;
    // A failure is always reported, and a link sees to a prompt receipt only for a signaled request.
    if (verdict.goes_before_failing && !request.is(SendFlags::signaled)) {
      sends_.mark_signaled(sends_.sent);
      ++signaled_outstanding_;
    }
  } else if (verdict.held_until != Deadline()) {
    resume_at_(verdict.held_until);
  } else if (sends_.done == sends_.sent && verdict.is_lost) {
    is_next_lost_ = !is_acknowledged();
  } else if (sends_.done == sends_.sent) {
    fail_request(sends_.sent, verdict.failure);
  }
  return verdict.lets_go();
}

// To a link they are local requests: they take a position while nothing is on its way.
const Request* Engine::skip_lost_requests() noexcept {
  while (std::exchange(is_next_lost_, false)) {
    ++local_requests_run_;
    move_past(sends_.at(sends_.sent));
    complete_until(sends_.sent);
    if (sends_.sent != sends_.posted && may_start(sends_.at(sends_.sent))) {
      return &sends_.at(sends_.sent);
    }
  }
  return nullptr;
}

void Engine::fail_as_injected(Failure::Cause cause, const Error& error) noexcept {
  if (is_ready()) {
    is_failure_injected_ = true;
    fail(cause, error);
  }
}

}  // namespace verbena::software
