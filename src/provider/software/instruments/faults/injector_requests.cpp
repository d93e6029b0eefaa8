// The faults of single requests and calls.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <iterator>
#include <utility>

#include "provider/software/instruments/faults/injector.hpp"

namespace verbena::software::faults {
namespace {

using settings::Fault;

/// For a request that something else will resume.
constexpr std::chrono::hours long_hold{1};

void announce_for(Trigger& trigger, const Engine& engine, const Request& request) {
  fmt::memory_buffer victim;  // A delay comes here for each request, and this needs no heap.
  fmt::format_to(std::back_inserter(victim), "{} {} of queue pair {:#x}",
                 to_string(traits(request.opcode()).completion), request.id, engine.number());
  trigger.announce({victim.data(), victim.size()});
}

bool can_befall(const Fault& fault, const Engine& engine, const Request& request) noexcept {
  const Opcode opcode = traits(request.opcode()).completion;
  if (fault.opcode.value_or(opcode) != opcode) {
    return false;
  }
  switch (fault.kind) {
    case Fault::Kind::fail:
      return false;
    case Fault::Kind::error:
      return engine.is_acknowledged();
    case Fault::Kind::drop:
      return !engine.is_acknowledged();
    case Fault::Kind::disconnect:
      return engine.peer().is_managed();
    default:
      return true;
  }
}

bool needs_errand(const Fault& fault) noexcept {
  return fault.is_of_device() || fault.kind == Fault::Kind::disconnect || fault.is_refusal();
}

}  // namespace

void Injector::decide(const happening::Posted& posted) {
  const auto found = senders_.find(&posted.engine);
  if (found == senders_.end()) {
    return;
  }
  Sender& sender = found->second;
  sender.fates.resize(std::bit_ceil(posted.engine.limits().sends));
  const Deadline now = Clock::now();
  Fate& fate = sender.fate_at(posted.position) = {.held_until = now};
  if (posted.request.is(private_flags::local) || !posted.engine.is_ready()) {
    return;
  }
  ++sender.posted;
  for (Trigger& trigger : triggers_) {
    const Fault& fault = trigger.fault();
    const Dice dice = trigger.dice().of(sender.ordinal).of(sender.posted);
    if (!can_befall(fault, posted.engine, posted.request) ||
        !trigger.applies_to(*sender.device, posted.engine.peer()) || !trigger.fires(now, dice)) {
      continue;
    }
    if (fault.kind == Fault::Kind::delay) {
      fate.held_until += fault.time + dice.up_to(fault.jitter);
      announce_for(trigger, posted.engine, posted.request);
    } else if (fate.trigger == nullptr) {
      fate.trigger = &trigger;
    }
  }
}

// A fault is announced only here, since a request that is flushed first has not met it.
Gate::Verdict Injector::judge(const Engine& engine, const Request& request, std::uint32_t position) {
  const auto found = senders_.find(&engine);
  if (found == senders_.end() || found->second.fates.empty()) {
    return {};
  }
  Sender& sender = found->second;
  Fate& fate = sender.fate_at(position);
  const Deadline now = Clock::now();
  if (now < fate.held_until) {
    return {.held_until = fate.held_until};
  }
  if (fate.trigger == nullptr) {
    return {};
  }
  const Fault& fault = fate.trigger->fault();
  // A link asks again when it has completed something. So exactly the requests before this one succeed.
  if (fate.stage == Fate::Stage::awaits_errand || engine.done() != position) {
    return {.held_until = now + long_hold};
  }
  if (fate.stage == Fate::Stage::decided && !fault.is_of_device()) {
    announce_for(*fate.trigger, engine, request);
  }
  if (fate.stage == Fate::Stage::decided && needs_errand(fault)) {
    fate.stage = Fate::Stage::awaits_errand;
    errands_.push_back({.trigger = fate.trigger,
                        .queue_pair = sender.queue_pair,
                        .device = sender.device,
                        .engine = &engine,
                        .position = position});
    if (reactor_ != nullptr) {
      reactor_->set_timer(*this, DeviceTimer::ready, Deadline());
    }
    return {.held_until = now + long_hold};
  }
  fate.stage = Fate::Stage::met;
  if (fault.is_of_device() || fault.kind == Fault::Kind::drop) {
    return {.is_lost = fault.kind == Fault::Kind::drop};
  }
  return engine.is_acknowledged()
             ? Verdict{.failure = fault.status, .goes_before_failing = fault.is_delivered}
             : Verdict{.is_lost = true};
}

Gate::Verdict Injector::admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept {
  std::unique_lock lock(mutex_);
  const Verdict own = judge(engine, request, position);
  lock.unlock();
  const Verdict others = own.lets_go() && next_ != nullptr ? next_->admit(engine, request, position) : own;
  return others.lets_go() ? own : others;
}

int Injector::admit(const char* call) noexcept {
  std::unique_lock lock(mutex_);
  const Deadline now = Clock::now();
  int number = 0;
  for (Trigger& trigger : triggers_) {
    if (trigger.fault().call == call && trigger.fires(now, trigger.dice().of(trigger.occasions())) &&
        number == 0) {
      trigger.announce(call);
      number = trigger.fault().error_number;
    }
  }
  lock.unlock();
  return number == 0 && next_ != nullptr ? next_->admit(call) : number;
}

}  // namespace verbena::software::faults
