#include "provider/software/instruments/check/regions.hpp"

#include <algorithm>
#include <utility>

namespace verbena::software::check {

void Regions::add(const Registration& registration, const void* domain, const Stack* place) {
  const AddressRange memory = AddressRange::of(registration.memory, registration.length);
  const Region made{.registration = &registration,
                    .domain = domain,
                    .key = registration.key,
                    .address = registration.address,
                    .memory = memory,
                    .registered_at = place};
  Region& region = by_key_.emplace(made.key, made)->second;
  if (memory.size() != 0) {
    const std::scoped_lock lock(by_memory_mutex_);
    by_memory_.add(region.entry, memory, region);
  }
  pinned_bytes_ += memory.whole_pages().size();
}

void Regions::remove(const Registration& registration, const Stack* place, Moment now) {
  constexpr std::size_t most_remembered = 4096;
  const auto [first, end] = by_key_.equal_range(registration.key);
  const auto found =
      std::find_if(first, end, [&](const auto& one) { return one.second.registration == &registration; });
  if (found == end) {
    return;
  }
  {
    const std::scoped_lock lock(by_memory_mutex_);
    RangeIndex<Region>::remove(found->second.entry);
  }
  Region region = found->second;
  latest_ = nullptr;
  by_key_.erase(found);
  pinned_bytes_ -= region.memory.whole_pages().size();
  region.deregistered_at = place;
  region.deregistered = now;
  deregistered_.push_front(region);
  if (deregistered_.size() > most_remembered) {
    deregistered_.pop_back();
  }
}

const Region* Regions::find(const detail::Sge& element) const noexcept {
  const Region* found = nullptr;
  for (auto entry = by_key_.find(element.key); entry != by_key_.end() && entry->first == element.key;
       ++entry) {
    found = &entry->second;
    if (found->locate(element).size() != 0) {
      break;
    }
  }
  return found;
}

const Region* Regions::find_deregistered(std::uint32_t key) const noexcept {
  const auto found = std::ranges::find(deregistered_, key, &Region::key);
  return found != deregistered_.end() ? &*found : nullptr;
}

bool Regions::overlap(AddressRange range) const {
  const std::scoped_lock lock(by_memory_mutex_);
  return by_memory_.find(range) != nullptr;
}

void FreedBlocks::add(Block block) {
  constexpr std::size_t most_while_device_is_idle = 4096;
  const std::scoped_lock lock(mutex_);
  if (blocks_.size() < most_while_device_is_idle) {
    blocks_.push_back(block);
    has_some_ = true;
  }
}

std::vector<FreedBlocks::Block> FreedBlocks::take() noexcept {
  const std::scoped_lock lock(mutex_);
  has_some_ = false;
  return std::exchange(blocks_, {});
}

void Unmappings::add(AddressRange range) noexcept {
  const RawStack stack = RawStack::capture();
  const std::scoped_lock lock(mutex_);
  const std::uint64_t number = count_++;
  latest_[number % latest_.size()] = {.pages = range.whole_pages(), .number = number, .stack = stack};
}

std::optional<Unmappings::Call> Unmappings::find(AddressRange range) noexcept {
  const std::scoped_lock lock(mutex_);
  for (std::uint64_t age = 1; age <= std::min<std::uint64_t>(count(), latest_.size()); ++age) {
    if (const Call& call = latest_[(count() - age) % latest_.size()];
        common_part(call.pages, range).size() != 0) {
      return call;
    }
  }
  return std::nullopt;
}

}  // namespace verbena::software::check
