#include "provider/software/memory/key_table.hpp"

#include "base/biased_lock.hpp"
#include "base/random.hpp"

namespace verbena::software {

KeyTable::KeyTable() {
  constexpr std::uint32_t first_size = 16;
  current_ = generations_.emplace_back(std::make_unique<Slots>(first_size)).get();
}

void KeyTable::grow() {
  const Slots& outgrown = *generations_.back();
  Slots& slots = *generations_.emplace_back(std::make_unique<Slots>(2 * (outgrown.mask + 1)));
  for (const auto& entry : outgrown.entries) {
    if (const Registration* registration = entry.load(std::memory_order_relaxed)) {
      slots.entries[registration->key & slots.mask].store(registration, std::memory_order_relaxed);
    }
  }
  current_.store(&slots, std::memory_order_release);
}

void KeyTable::add(Registration& registration) {
  const std::scoped_lock lock(changing_);
  if (count_ == max_keys) {
    base::fail(Errc::limit_reached, "register memory", "the protection domain has its limit of {} regions",
               max_keys);
  }
  if (count_ > generations_.back()->mask / 2) {
    grow();
  }
  Slots& slots = *generations_.back();
  do {
    registration.key = base::random_nonzero<std::uint32_t>();
  } while (slots.entries[registration.key & slots.mask].load(std::memory_order_relaxed) != nullptr);
  slots.entries[registration.key & slots.mask].store(&registration, std::memory_order_release);
  ++count_;
}

void KeyTable::remove(const Registration& registration) noexcept {
  {
    const std::scoped_lock lock(changing_);
    Slots& slots = *generations_.back();
    slots.entries[registration.key & slots.mask].store(nullptr, std::memory_order_release);
    --count_;
  }
  base::wait_for_queue_pair_locks();
}

}  // namespace verbena::software
