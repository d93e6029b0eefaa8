#include "provider/software/instruments/faults/trigger.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>

namespace verbena::software::faults {
namespace {

/// Whatever the log's level: the user has asked for the fault, and must be able to tell it from a real one.
void say_of(const settings::Fault& fault, std::string_view what) {
  const std::string line = fmt::format("verbena fault: {}[{}]: '{}' {}\n", program_invocation_short_name,
                                       ::getpid(), fault.text, what);
  std::fputs(line.c_str(), stderr);
}

}  // namespace

bool Trigger::fires(Deadline now, Dice dice) noexcept {
  if (!is_active(now)) {
    return false;
  }
  ++occasions_;
  return (fault_.nth ? occasions_ == *fault_.nth : occasions_ % fault_.every == 0) &&
         dice.hits(fault_.chance);
}

std::uint64_t Trigger::most_lines() const noexcept {
  return fault_.kind == settings::Fault::Kind::delay ? 1 : 100;
}

void Trigger::announce(std::string_view victim) {
  seams_->tell(happening::Injected{.fault = fault_.text, .victim = victim});
  if (++injected_ <= most_lines()) {
    say_of(fault_, fmt::format("is injected into {}", victim));
  }
}

void Trigger::sum_up() const {
  if (injected_ == 0) {
    say_of(fault_, fmt::format("never fired; occasions: {}", occasions_));
  } else if (injected_ > most_lines()) {
    say_of(fault_, fmt::format("was injected {} times", injected_));
  }
}

}  // namespace verbena::software::faults
