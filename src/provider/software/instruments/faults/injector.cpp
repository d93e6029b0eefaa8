// The injector's faults, and its place in the seams.

#include "provider/software/instruments/faults/injector.hpp"

#include <algorithm>

namespace verbena::software::faults {

void Injector::add(std::span<const settings::Fault> faults, std::uint64_t seed) {
  const std::scoped_lock advancing(advancing_);
  if (seams_.gate != this) {
    take_seams(true);
  }
  for (std::uint64_t index = 0; const settings::Fault& fault : faults) {
    const std::scoped_lock lock(mutex_);
    triggers_.emplace_back(fault, Dice(seed).of(index++), seams_);
  }
  advance();
}

void Injector::clear() {
  const std::scoped_lock advancing(advancing_);
  std::unique_lock lock(mutex_);
  for (Trigger& trigger : triggers_) {
    trigger.end(Clock::now());
  }
  lock.unlock();
  advance();
  lock.lock();
  cleared_.splice(cleared_.end(), triggers_);
  senders_.clear();
  lock.unlock();
  take_seams(false);
}

// A queue pair is made under its device's lock. So it is either found here, or finds the new seams itself.
void Injector::take_seams(bool is_to_take) {
  seams_.latecomer = is_to_take ? this : nullptr;
  seams_.gate = is_to_take ? this : next_;
  for (const std::shared_ptr<Device>& device : Device::all()) {
    std::vector<std::shared_ptr<QueuePair>> queue_pairs;
    auto device_lock = device->lock();
    for (const std::uint32_t number : device->port().numbers()) {
      QueuePair& queue_pair = *queue_pairs.emplace_back(device->port().find(number));
      queue_pair.look([&](const Engine& engine, const Link* /*link*/) {
        const std::scoped_lock lock(mutex_);
        is_to_take ? adopt(queue_pair, engine) : void(senders_.erase(&engine));
      });
      queue_pair.follow_seams();
    }
    device_lock.unlock();
    std::ranges::for_each(queue_pairs, &QueuePair::resume);
  }
}

void Injector::adopt(QueuePair& queue_pair, const Engine& engine) {
  senders_.insert_or_assign(
      &engine, Sender{.queue_pair = std::static_pointer_cast<QueuePair>(queue_pair.shared_from_this()),
                      .device = &static_cast<Device&>(*queue_pair.domain()->device()),
                      .ordinal = ++senders_made_});
}

void Injector::observe(const Happening& happening) noexcept {
  if (const auto* posted = std::get_if<happening::Posted>(&happening)) {
    const std::scoped_lock lock(mutex_);
    decide(*posted);
  } else if (const auto* made = std::get_if<happening::QueuePairMade>(&happening)) {
    const std::scoped_lock lock(mutex_);
    adopt(static_cast<QueuePair&>(made->queue_pair), made->engine);
  } else if (const auto* unmade = std::get_if<happening::Unmade>(&happening)) {
    const std::scoped_lock lock(mutex_);
    senders_.erase(unmade->object);
  } else if (std::holds_alternative<happening::DeviceMade>(happening)) {
    const std::scoped_lock advancing(advancing_);
    advance();
  }
}

void Injector::sum_up() noexcept {
  const std::scoped_lock lock(mutex_);
  std::ranges::for_each(cleared_, &Trigger::sum_up);
  std::ranges::for_each(triggers_, &Trigger::sum_up);
}

}  // namespace verbena::software::faults
