#include "base/spinner.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "base/tuning.hpp"

namespace verbena::base {
namespace {

[[gnu::tls_model("initial-exec")]] constinit thread_local SpinRecord thread_record{
    .credits = tuning::most_spin_credits};

struct CoreSharing {
  bool shares_core = false;
  std::uint32_t yields_to_skip = 0;
  std::uint32_t yields = 0;
  long switches = 0;

  /// Time cannot tell this: on some machines a yield that does nothing takes as long as a switch on others.
  void count_yield() noexcept {
    if (++yields % tuning::yields_per_look == 0) {
      rusage usage{};
      ::getrusage(RUSAGE_THREAD, &usage);
      const long before = std::exchange(switches, usage.ru_nivcsw);
      shares_core = switches - before >= tuning::yields_per_look / 2;
    }
  }
};

[[gnu::tls_model("initial-exec")]] constinit thread_local CoreSharing core_sharing;

}  // namespace

Deadline Spinner::deadline() noexcept {
  if (started_ == Deadline()) {
    timeout_ = timeout_.deadline();
    started_ = Clock::now();
  }
  return timeout_.deadline();
}

void Spinner::learn_from_wait() noexcept {
  SpinRecord& record = loop_ != nullptr ? *loop_ : thread_record;
  const bool was_short =
      !has_stopped_spinning_ || (loop_ == nullptr && Clock::now() - started_ < tuning::spin_before_sleeping);
  record.credits = was_short ? std::min(record.credits + 1, tuning::most_spin_credits)
                             : record.credits - std::min(record.credits, 1U);
}

bool Spinner::keep_spinning(WaitMode mode) noexcept {
  if (timeout_.is_zero()) {
    return false;
  }
  SpinRecord& record = loop_ != nullptr ? *loop_ : thread_record;
  if (rounds_ == 0 && record.credits == 0 && mode != WaitMode::spin &&
      ++record.waits_without_spinning % tuning::waits_per_trial != 0) {
    ++rounds_;
    deadline();
    has_stopped_spinning_ = true;
  } else {
    has_stopped_spinning_ = !spin_once();
  }
  return !has_stopped_spinning_;
}

bool Spinner::spin_once() noexcept {
  CoreSharing& seen = core_sharing;
  if (++rounds_ % tuning::polls_per_batch != 0 && !seen.shares_core) {
    return true;
  }
  const Deadline end = deadline();
  const Deadline now = rounds_ == 1 ? started_ : Clock::now();
  if (now >= end || now - started_ >= tuning::spin_before_sleeping) {
    return false;
  }
  if (!seen.shares_core && now - started_ < tuning::spin_before_yielding) {
    relax_cpu();
    return true;
  }
  if (seen.yields_to_skip > 0) {
    --seen.yields_to_skip;
    return false;
  }
  ::sched_yield();
  seen.yields_to_skip = Clock::now() - now >= tuning::long_yield ? tuning::waits_without_yielding : 0;
  seen.count_yield();
  return true;
}

}  // namespace verbena::base
