#include "base/spinner.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace verbena::base {
namespace {

using std::chrono::microseconds;

/// Polls between looks at the clock: a round trip through shared memory fits in the first batch.
constexpr std::uint32_t polls_per_batch = 32;
constexpr microseconds spin_before_yielding{4};
constexpr microseconds spin_before_sleeping{50};
/// How many yields go by between two looks at whether they let another thread run.
constexpr std::uint32_t yields_per_look = 8;
/// A yield that lasts this long lost the core to a thread that does not give it back.
constexpr microseconds long_yield{500};
constexpr std::uint32_t waits_without_yielding = 64;

/// A wait that ends within a spell earns a credit, and a longer one costs one. With none left, a thread spins
/// in only one wait in so many: two that have been putting each other to sleep then find that they need not.
constexpr std::uint32_t most_credits = 4;
constexpr std::uint32_t waits_per_trial = 128;

struct Record {
  std::uint32_t credits = most_credits;
  std::uint32_t waits_without_spinning = 0;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Record record;

struct CoreSharing {
  bool shares_core = false;
  std::uint32_t yields_to_skip = 0;
  std::uint32_t yields = 0;
  long switches = 0;

  /// Time cannot tell this: on some machines a yield that does nothing takes as long as a switch on others.
  void count_yield() noexcept {
    if (++yields % yields_per_look == 0) {
      rusage usage{};
      ::getrusage(RUSAGE_THREAD, &usage);
      const long before = std::exchange(switches, usage.ru_nivcsw);
      shares_core = switches - before >= yields_per_look / 2;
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
  const bool was_short = !has_stopped_spinning_ || Clock::now() - started_ < spin_before_sleeping;
  record.credits =
      was_short ? std::min(record.credits + 1, most_credits) : record.credits - std::min(record.credits, 1U);
}

bool Spinner::keep_spinning(WaitMode mode) noexcept {
  if (timeout_.is_zero()) {
    return false;
  }
  if (rounds_ == 0 && record.credits == 0 && mode != WaitMode::spin &&
      ++record.waits_without_spinning % waits_per_trial != 0) {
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
  if (++rounds_ % polls_per_batch != 0 && !seen.shares_core) {
    return true;
  }
  const Deadline end = deadline();
  const Deadline now = rounds_ == 1 ? started_ : Clock::now();
  if (now >= end || now - started_ >= spin_before_sleeping) {
    return false;
  }
  if (!seen.shares_core && now - started_ < spin_before_yielding) {
    relax_cpu();
    return true;
  }
  if (seen.yields_to_skip > 0) {
    --seen.yields_to_skip;
    return false;
  }
  ::sched_yield();
  seen.yields_to_skip = Clock::now() - now >= long_yield ? waits_without_yielding : 0;
  seen.count_yield();
  return true;
}

}  // namespace verbena::base
