#include "verbs/queue_set.hpp"

#include "provider/device.hpp"
#include "provider/internals.hpp"

namespace verbena::verbs {

using detail::Internals;

QueueSet::~QueueSet() = default;

QueueSet::Part* QueueSet::find(const Device& device) const noexcept {
  Part* part = first_.load(std::memory_order_acquire);
  while (part != nullptr && part->device != device) {
    part = part->next.get();
  }
  return part;
}

void QueueSet::add(const CompletionQueue& queue, base::QueueListener& listener) {
  const Device device = queue.device();
  std::unique_lock lock(mutex_);
  Part* part = find(device);
  if (part == nullptr) {
    auto made =
        std::make_unique<Part>(Part{.device = device, .set = Internals::live(device).create_queue_set()});
    for (const int descriptor : made->set->descriptors()) {
      if (descriptor >= 0) {
        watch_(descriptor);
      }
    }
    made->next = std::move(parts_);
    parts_ = std::move(made);
    first_ = part = parts_.get();
  }
  lock.unlock();
  part->set->add(Internals::live(queue), listener);
  listener.on_completions();  // That also has the loop arm the set again, with this queue in it.
}

// NOLINTNEXTLINE(bugprone-exception-escape): a queue that has been added is not empty.
void QueueSet::remove(const CompletionQueue& queue) noexcept {
  if (provider::CompletionQueue* const live = Internals::live_or_null(queue)) {
    find(queue.device())->set->remove(*live);
  }
}

void QueueSet::run() noexcept {
  for (const Part* part = first_.load(std::memory_order_acquire); part != nullptr; part = part->next.get()) {
    part->set->run();
  }
}

void QueueSet::arm() noexcept {
  for (const Part* part = first_.load(std::memory_order_acquire); part != nullptr; part = part->next.get()) {
    part->set->arm();
  }
}

const void* identity_of(const CompletionQueue& queue) noexcept { return Internals::unwrap(queue).get(); }

CompletionChannel open_service_channel(const Device& device) {
  CompletionChannel channel(device);
  Internals::live(channel).reserve_for_service();
  return channel;
}

}  // namespace verbena::verbs
