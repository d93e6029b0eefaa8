#include "provider/software/instruments/faults/injector.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "provider/software/queue_pair/engine.hpp"

// An Injector that runs out of memory ends the process, since a test must not go on without its faults.

namespace verbena::software::faults {
namespace {

using FaultKind = settings::Fault::Kind;

std::string_view value_of(const char* variable) {
  const char* const value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): read once.
  return value != nullptr ? value : "";
}

std::string victim_name(const Engine& engine, const Request& request) {
  return fmt::format("{} {} of queue pair {:#x}", to_string(traits(request.opcode()).completion), request.id,
                     engine.number());
}

}  // namespace

Plan Plan::from_environment() {
  const std::string_view seed = value_of(settings::seed_variable);
  Plan plan{.faults = settings::parse_faults(value_of(settings::faults_variable)),
            .seed = seed.empty() ? 0 : settings::parse_seed(seed)};
  std::erase_if(plan.faults, [](const settings::Fault& fault) {
    return !fault.program.empty() && fault.program != program_invocation_short_name;
  });
  return plan;
}

Injector::Injector(const Plan& plan, const Seams& seams) : next_(seams.gate), dice_(plan.seed) {
  const Deadline now = Clock::now();
  triggers_.reserve(plan.faults.size());
  for (const settings::Fault& fault : plan.faults) {
    triggers_.emplace_back(fault, now, seams);
  }
}

void Injector::observe(const Happening& happening) noexcept {
  if (const auto* posted = std::get_if<happening::Posted>(&happening)) {
    const std::scoped_lock lock(mutex_);
    decide(*posted);
  } else if (const auto* finished = std::get_if<happening::Finished>(&happening)) {
    const std::scoped_lock lock(mutex_);
    if (const auto sender = senders_.find(&finished->engine); sender != senders_.end()) {
      sender->second.fates.erase(finished->position);
    }
  } else if (const auto* made = std::get_if<happening::QueuePairMade>(&happening);
             made != nullptr && made->engine.is_reliable()) {
    const std::scoped_lock lock(mutex_);
    senders_.insert_or_assign(&made->engine, Sender{.dice = dice_.of(++senders_made_)});
  } else if (const auto* unmade = std::get_if<happening::Unmade>(&happening)) {
    const std::scoped_lock lock(mutex_);
    senders_.erase(unmade->object);
  }
}

void Injector::decide(const happening::Posted& posted) {
  const auto found = senders_.find(&posted.engine);
  if (found == senders_.end() || posted.request.is(private_flags::local)) {
    return;
  }
  Sender& sender = found->second;
  const Dice of_request = sender.dice.of(sender.posted++);
  const Opcode opcode = traits(posted.request.opcode()).completion;
  const Deadline now = Clock::now();
  std::uint64_t choices = 0;

  Fate fate;
  fate.held_until = now;
  for (Trigger& trigger : triggers_) {
    const settings::Fault& fault = trigger.fault();
    const Dice dice = of_request.of(choices++);
    const bool applies = (fault.kind == FaultKind::error || fault.kind == FaultKind::delay) &&
                         fault.opcode.value_or(opcode) == opcode;
    if (!applies || !trigger.fires(now, dice)) {
      continue;
    }
    if (fault.kind == FaultKind::delay) {
      fate.held_until += fault.time + dice.up_to(fault.jitter);
      trigger.announce(victim_name(posted.engine, posted.request));
    } else if (fate.error == nullptr) {
      fate.error = &trigger;
    }
  }
  sender.fates.insert_or_assign(posted.position, fate);
}

Gate::Verdict Injector::judge(const Engine& engine, const Request& request, std::uint32_t position) {
  const std::scoped_lock lock(mutex_);
  const auto sender = senders_.find(&engine);
  if (sender == senders_.end()) {
    return {};
  }
  Fate& fate = sender->second.fates[position];
  const Deadline now = Clock::now();
  if (now < fate.held_until) {
    return {.held_until = fate.held_until};
  }
  if (fate.error != nullptr) {
    // Only now, since a request that is flushed first has not met its fault.
    if (!std::exchange(fate.is_failure_announced, true)) {
      fate.error->announce(victim_name(engine, request));
    }
    return {.failure = fate.error->fault().status};
  }
  const auto partition = std::ranges::find_if(triggers_, [&](const Trigger& trigger) {
    // A thread that comes late must not save a request whose retries ended before the partition did.
    return trigger.fault().kind == FaultKind::partition &&
           trigger.is_active(std::min(now, fate.retries_end.value_or(now)));
  });
  if (partition == triggers_.end()) {
    return {};
  }
  if (!fate.retries_end) {
    fate.retries_end = engine.terms().retry_time.deadline();
    partition->announce(victim_name(engine, request));
  }
  if (now >= *fate.retries_end) {
    return {.failure = CompletionStatus::retry_exceeded};
  }
  return {.held_until = std::min({*fate.retries_end, partition->end(), now + std::chrono::hours(1)})};
}

int Injector::judge(const char* call) {
  const std::scoped_lock lock(mutex_);
  const Deadline now = Clock::now();
  int number = 0;
  std::uint64_t choices = 0;
  for (Trigger& trigger : triggers_) {
    const Dice dice = dice_.of(0).of(choices++).of(trigger.occasions());
    if (trigger.fault().call == call && trigger.fires(now, dice) && number == 0) {
      trigger.announce(call);
      number = trigger.fault().error_number;
    }
  }
  return number;
}

Gate::Verdict Injector::admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept {
  const Verdict own = judge(engine, request, position);
  const bool passes = own.held_until == Deadline() && own.failure == CompletionStatus::success;
  return passes && next_ != nullptr ? next_->admit(engine, request, position) : own;
}

int Injector::admit(const char* call) noexcept {
  const int own = judge(call);
  return own == 0 && next_ != nullptr ? next_->admit(call) : own;
}

void Injector::sum_up() noexcept {
  const std::scoped_lock lock(mutex_);
  std::ranges::for_each(triggers_, &Trigger::sum_up);
}

}  // namespace verbena::software::faults
