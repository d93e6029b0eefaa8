// The faults that begin and end by the clock, and all else that needs a device's lock.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/scope_exit.hpp"
#include "provider/software/connect/cm_id.hpp"
#include "provider/software/instruments/faults/injector.hpp"

namespace verbena::software::faults {
namespace {

using FaultKind = settings::Fault::Kind;
using Devices = std::span<const std::shared_ptr<Device>>;

std::string device_as_victim(const DeviceCore& device) { return "device " + device.description().name; }

void break_connections(Devices devices, const std::function<bool(const CmId& id)>& is_chosen) {
  for (const std::shared_ptr<Device>& device : devices) {
    const auto lock = device->lock();
    device->manager().break_connections(is_chosen);
  }
}

}  // namespace

void Injector::on_timer(base::Reactor::Timer /*timer*/) noexcept {
  const std::scoped_lock advancing(advancing_);
  advance();
}

void Injector::advance() {
  const std::vector<std::shared_ptr<Device>> devices = Device::all();
  Agenda agenda = follow_clock(devices);
  for (const std::shared_ptr<Device>& device : devices) {
    agenda.changes_partitions |= follow_triggers(*device);
  }
  if (agenda.changes_partitions) {
    Device::follow_partitions();
  }
  for (Trigger* const trigger : agenda.begun) {
    begin(*trigger, devices);
  }
  for (const Errand& errand : agenda.errands) {
    run(errand, devices);
  }
}

Injector::Agenda Injector::follow_clock(Devices devices) {
  const std::scoped_lock lock(mutex_);
  const Deadline now = Clock::now();
  Agenda agenda{.errands = std::exchange(errands_, {})};
  for (const Errand& errand : agenda.errands) {
    if (errand.trigger->fault().is_of_device()) {
      errand.trigger->strike(now);
    }
  }
  Deadline next = Deadline::max();
  for (Trigger& trigger : triggers_) {
    const bool was_in_force = trigger.is_in_force();
    if (trigger.follow_clock(now)) {
      agenda.begun.push_back(&trigger);
    }
    agenda.changes_partitions |= trigger.is_in_force() != was_in_force;
    next = std::min(next, trigger.next_change(now));
  }
  if (reactor_ == nullptr && !devices.empty()) {
    reactor_ = &devices.front()->reactor();
    reactor_->add(*this);
  }
  if (reactor_ != nullptr) {
    reactor_->set_timer(*this, DeviceTimer::deadline, next);
  }
  return agenda;
}

// Each line comes before its effect, at which the program may well exit.
bool Injector::follow_triggers(Device& device) {
  const auto is_wanted = [&](FaultKind kind, bool is_news) {
    const std::scoped_lock lock(mutex_);
    bool has_one = false;
    for (Trigger& trigger : triggers_) {
      if (trigger.fault().kind == kind && trigger.is_in_force() && trigger.applies_to(device)) {
        has_one = true;
        is_news ? trigger.announce(device_as_victim(device))
                : trigger.announce_once(device_as_victim(device));
      }
    }
    return has_one;
  };
  std::vector<DeviceEvent> events;
  if (!device.is_lost() && is_wanted(FaultKind::port_down, !device.is_port_down) != device.is_port_down) {
    events.push_back(device.is_port_down ? DeviceEvent::port_up : DeviceEvent::port_down);
  }
  if (!device.is_lost() && is_wanted(FaultKind::fatal, true)) {
    events.push_back(DeviceEvent::failure);
  }
  if (!device.is_removed && is_wanted(FaultKind::remove, true)) {
    events.push_back(DeviceEvent::removal);
  }
  for (const DeviceEvent event : events) {
    device.undergo(event);
  }
  return !events.empty();
}

void Injector::begin(Trigger& trigger, Devices devices) {
  if (trigger.fault().kind == FaultKind::disconnect) {
    break_connections(devices, [&](const CmId& id) {
      const bool is_chosen = trigger.applies_to(id.device(), id.other_end());
      if (is_chosen) {
        announce(trigger, "the connection with " + id.path().remote.to_string());
      }
      return is_chosen;
    });
  } else if (trigger.fault().kind == FaultKind::address_change) {
    for (const std::shared_ptr<Device>& device : devices) {
      if (trigger.applies_to(*device) && !device->is_lost() && device->has_ids()) {
        announce(trigger, device_as_victim(*device));
        device->undergo(DeviceEvent::address_change);
      }
    }
  }
}

void Injector::run(const Errand& errand, Devices devices) {
  const std::shared_ptr<QueuePair> queue_pair = errand.queue_pair.lock();
  if (!queue_pair) {
    return;
  }
  const settings::Fault& fault = errand.trigger->fault();
  Deadline held_until{};
  if (fault.kind == FaultKind::disconnect) {
    break_connections(devices, [&](const CmId& id) { return id.own().queue_pair == queue_pair->number(); });
    // The peer's queue pair would be in the error state, and so not answer.
    held_until = queue_pair->is_reliable() ? queue_pair->terms().retry_time.deadline() : Deadline();
  }
  std::unique_lock lock(mutex_);
  if (const auto sender = senders_.find(errand.engine);
      sender != senders_.end() && !sender->second.fates.empty()) {
    if (Fate& fate = sender->second.fate_at(errand.position); fate.stage == Fate::Stage::awaits_errand) {
      fate = {.held_until = held_until, .trigger = errand.trigger, .stage = Fate::Stage::met};
    }
  }
  lock.unlock();
  if (!fault.is_refusal()) {
    return queue_pair->resume();
  }
  // The request fails first, or the peer's failure would fail it with another status. The program must not
  // destroy the queue pair in between, or exit.
  const auto device_lock = errand.device->lock();
  ++errand.device->unsettled;
  const base::ScopeExit settle([&] { --errand.device->unsettled; });
  queue_pair->resume();
  errand.device->port().tell_peer_of_refusal(queue_pair->number(), fault.status);
}

void Injector::announce(Trigger& trigger, std::string_view victim) {
  const std::scoped_lock lock(mutex_);
  trigger.announce(victim);
}

bool Injector::separates(const DeviceCore& device, const Peer& peer) noexcept {
  const std::scoped_lock lock(mutex_);
  bool is_cut_off = false;
  for (Trigger& trigger : triggers_) {
    if (trigger.fault().kind == FaultKind::partition && trigger.is_in_force() &&
        trigger.applies_to(device, peer)) {
      trigger.announce_once(device_as_victim(device));
      is_cut_off = true;
    }
  }
  return is_cut_off;
}

}  // namespace verbena::software::faults
