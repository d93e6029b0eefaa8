#include "provider/software/instruments/faults/trigger.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <string>
#include <utility>

#include "provider/software/device.hpp"

namespace verbena::software::faults {
namespace {

/// Whatever the log's level: the user has asked for the fault, and must be able to tell it from a real one.
void say_of(const settings::Fault& fault, std::string_view what) {
  const std::string line = fmt::format("verbena fault: {}[{}]: '{}' {}\n", program_invocation_short_name,
                                       ::getpid(), fault.text, what);
  std::fputs(line.c_str(), stderr);
}

}  // namespace

Trigger::Trigger(settings::Fault fault, Dice dice, const Seams& seams)
    : seams_(&seams),
      fault_(std::move(fault)),
      dice_(dice),
      peer_is_own_address_(fault_.peer && is_own_address(fault_.peer->with_port(0))) {
  const Span span = span_from(Clock::now() + fault_.after);
  if (fault_.is_of_device()) {
    // Here `for` is how long it lasts once an occasion has set it off.
    counting_ = fault_.picks_occasions() ? Span{.start = span.start} : Span();
  } else {
    counting_ = span;
  }
  if ((fault_.is_of_device() || fault_.kind == settings::Fault::Kind::disconnect) &&
      !fault_.picks_occasions()) {
    force_ = span;
  }
}

Trigger::Span Trigger::span_from(Deadline start) const noexcept {
  return {.start = start, .end = fault_.duration ? start + *fault_.duration : Deadline::max()};
}

bool Trigger::applies_to(const DeviceCore& device) const noexcept {
  return fault_.device.empty() || fault_.device == device.description().name;
}

// On one host, a peer is known by whichever of the host's addresses its device has.
bool Trigger::applies_to(const DeviceCore& device, const Peer& peer) const noexcept {
  if (!fault_.peer || !applies_to(device)) {
    return applies_to(device);
  }
  const Host wanted = Host::of(*fault_.peer);
  const bool has_host =
      wanted == Host::of(peer.address) || (peer.is_on_this_host && peer_is_own_address_ &&
                                           !static_cast<const Device&>(device).network().keeps_apart(wanted));
  return has_host && (fault_.peer->port() == 0 || fault_.peer->port() == peer.address.port());
}

bool Trigger::fires(Deadline now, Dice dice) noexcept {
  if (!counting_.contains(now) || (fault_.is_of_device() && force_.contains(now))) {
    return false;
  }
  ++occasions_;
  return (fault_.nth ? occasions_ == *fault_.nth : occasions_ % fault_.every == 0) &&
         dice.hits(fault_.chance);
}

void Trigger::strike(Deadline now) noexcept {
  if (counting_.contains(now)) {
    has_struck_ = true;
    force_ = fault_.kind == settings::Fault::Kind::address_change ? Span() : span_from(now);
  }
}

bool Trigger::follow_clock(Deadline now) noexcept {
  const bool was_in_force = std::exchange(is_in_force_, force_.contains(now));
  if (was_in_force && !is_in_force_ && is_announced_ && fault_.is_outage()) {
    say_of(fault_, "has ended");
  }
  is_announced_ &= is_in_force_;
  return std::exchange(has_struck_, false) || (is_in_force_ && !was_in_force);
}

Deadline Trigger::next_change(Deadline now) const noexcept {
  if (now >= force_.end) {
    return Deadline::max();
  }
  return now < force_.start ? force_.start : force_.end;
}

void Trigger::end(Deadline now) noexcept {
  counting_.end = std::min(counting_.end, now);
  force_.end = std::min(force_.end, now);
}

std::uint64_t Trigger::most_lines() const noexcept {
  return fault_.kind == settings::Fault::Kind::delay ? 1 : 100;
}

void Trigger::announce(std::string_view victim) {
  is_announced_ = true;
  seams_->tell(happening::Injected{.fault = fault_.text, .victim = victim});
  if (++injected_ <= most_lines()) {
    say_of(fault_, fmt::format("is injected into {}", victim));
  }
  // Otherwise no attempt to connect again could succeed.
  if (fault_.kind == settings::Fault::Kind::disconnect && !fault_.picks_occasions() && !fault_.duration) {
    end(Clock::now());
  }
}

void Trigger::announce_once(std::string_view victim) {
  if (!is_announced_) {
    announce(victim);
  }
}

void Trigger::sum_up() const {
  const bool counts = !fault_.is_of_device() || fault_.picks_occasions();
  if (injected_ == 0) {
    say_of(fault_, counts ? fmt::format("never fired; occasions: {}", occasions_) : "never fired");
  } else if (injected_ > most_lines()) {
    say_of(fault_, fmt::format("was injected {} times", injected_));
  }
}

}  // namespace verbena::software::faults
