#include "provider/software/memory/key_table.hpp"

#include <bit>

#include "base/biased_lock.hpp"
#include "base/random.hpp"
#include "provider/software/memory/exposure.hpp"

namespace verbena::software {

const char* name_of(Access right) noexcept {
  return right == Access::local_write    ? "local write"
         : right == Access::remote_write ? "remote write"
         : right == Access::remote_read  ? "remote read"
                                         : "remote atomic";
}

KeyTable::KeyTable() {
  constexpr std::uint32_t first_size = 16;
  publish(*generations_.emplace_back(std::make_unique<Slots>(first_size)));
}

void KeyTable::publish(Slots& slots) noexcept {
  directory_ = (std::uint64_t{reinterpret_cast<std::uintptr_t>(slots.entries.data())} * 64) +
               static_cast<unsigned>(std::popcount(slots.mask));
  current_.store(&slots, std::memory_order_release);
}

void KeyTable::grow() {
  const Slots& outgrown = *generations_.back();
  Slots& slots = *generations_.emplace_back(std::make_unique<Slots>(2 * (outgrown.mask + 1)));
  for (const auto& entry : outgrown.entries) {
    if (const Registration* registration = entry.load(std::memory_order_relaxed)) {
      slots.of(registration->key).store(registration, std::memory_order_relaxed);
    }
  }
  publish(slots);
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
  while (registration.key == 0 || slots.of(registration.key).load(std::memory_order_relaxed) != nullptr) {
    registration.key = base::random_nonzero<std::uint32_t>();
  }
  slots.of(registration.key).store(&registration, std::memory_order_release);
  ++count_;
}

void KeyTable::remove(const Registration& registration) noexcept {
  {
    const std::scoped_lock lock(changing_);
    Slots& slots = *generations_.back();
    slots.of(registration.key).store(nullptr, std::memory_order_release);
    --count_;
  }
  if (without(registration.access, Access::local_write) != Access::none) {
    Exposure::revoke_all();
  }
  base::wait_for_queue_pair_locks();
}

bool KeyTable::is_usable(std::uint32_t key, std::uint64_t address, std::uint64_t length,
                         Access needed) const noexcept {
  const Registration* found = find(key, address, length, needed);
  return found != nullptr &&
         found->can_touch({found->at(address), length}, without(needed, Access::remote_read) != Access::none);
}

std::string KeyTable::explain_refusal(const Registration* found, std::uint32_t key, std::uint64_t address,
                                      std::uint64_t length, Access needed) {
  const std::string what = fmt::format("key {:#x}, for {} bytes at {:#x},", key, length, address);
  if (found == nullptr) {
    return what + " is not registered in this protection domain";
  }
  if (!found->covers(address, length)) {
    return fmt::format("{} covers only {} bytes at {:#x}", what, found->length, found->address);
  }
  return has(found->access, needed)
             ? what + " is for memory that the program has since unmapped, freed, protected or truncated"
             : fmt::format("{} lacks {} access", what, name_of(needed));
}

}  // namespace verbena::software
