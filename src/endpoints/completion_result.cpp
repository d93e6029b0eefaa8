// Waiting for one completion, and saying why that went wrong.

#include "endpoints/endpoint_core.hpp"

namespace verbena {
namespace {

using detail::WaitDiagnosis;

const WaitDiagnosis* diagnose_timeout(const Endpoint& endpoint) {
  static constexpr WaitDiagnosis no_receive{
      "timed out, and a send has found no receive at the peer",
      "have the peer post receives, the first of them in its set-up hook"};
  static constexpr WaitDiagnosis only_sends{
      "timed out with sends outstanding, which are unfinished or not signaled()", ""};
  static constexpr WaitDiagnosis both{"timed out with sends outstanding, and no message came", ""};
  static constexpr WaitDiagnosis no_message{"timed out, and no message came", ""};
  static constexpr WaitDiagnosis nothing_posted{"timed out with nothing posted",
                                                "post a receive, or a signaled() request"};
  const QueuePairCounters counters = endpoint.counters();
  const bool can_receive = counters.receives_outstanding != 0 || endpoint.shared_receive_queue();
  if (counters.sends_outstanding == 0) {
    return can_receive ? &no_message : &nothing_posted;
  }
  // The count is a total. Once any send has completed, it may tell of that one.
  if (counters.receiver_not_ready != 0 && counters.sends_outstanding == counters.sends_posted) {
    return &no_receive;
  }
  return can_receive ? &both : &only_sends;
}

/// For a connection that knows of no error.
const WaitDiagnosis* diagnose_flush(const detail::EndpointCore& core) noexcept {
  static constexpr WaitDiagnosis closed{"flushed, since this side closed the connection", ""};
  static constexpr WaitDiagnosis disconnected{"flushed, since this side disconnected", ""};
  static constexpr WaitDiagnosis peer_left{"flushed, since the peer disconnected", ""};
  if (core.state() == EndpointState::closed) {
    return &closed;
  }
  return core.was_asked_to_disconnect() ? &disconnected : &peer_left;
}

}  // namespace

CompletionResult Endpoint::wait_for_completion(Timeout timeout, WaitMode mode) const noexcept {
  CompletionResult result;
  result.wait_ = core_->wait({&result.completion_, 1}, timeout, mode).code();
  const bool only_looked = result.wait_ == Errc::timed_out && timeout.is_zero();
  if (result || only_looked || result.wait_ == Errc::interrupted) [[likely]] {
    return result;
  }
  try {
    if (result.wait_ == Errc::timed_out) {
      result.diagnosis_ = diagnose_timeout(*this);
      return result;
    }
    result.first_error_ = core_->error();
    // On a shared queue, the flush may be another endpoint's.
    if (result.code() == CompletionStatus::flushed &&
        result.completion_.queue_pair_number() == queue_pair().number()) {
      result.diagnosis_ = diagnose_flush(*core_);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the code alone still tells.
  }
  return result;
}

void CompletionResult::throw_failure() const {
  if (first_error_ && first_error_->code() == code()) {
    throw Error(*first_error_);
  }
  if (has_completion() &&
      (completion_.status() != CompletionStatus::flushed || (!first_error_ && !diagnosis_))) {
    completion_.throw_if_failed();
  }
  const std::string operation =
      has_completion() ? fmt::format("complete request id {}", completion_.id()) : "wait for a completion";
  if (first_error_) {
    throw Error(
        code(), operation,
        fmt::format("the connection has failed ({}: {})", first_error_->operation(), first_error_->cause()),
        first_error_->remedy());
  }
  throw diagnosis_ != nullptr ? Error(code(), operation, diagnosis_->cause, diagnosis_->remedy)
                              : Error(code(), operation);
}

}  // namespace verbena
