#include "messages/region_pool.hpp"

#include <algorithm>
#include <bit>

#include "messages/wire.hpp"

namespace verbena::messages {
namespace {

constexpr std::size_t most_unused_regions = 2 * max_offers;
constexpr std::uint64_t most_unused_bytes = 2 * large_bytes_under_way;
// One message is fetched while the application has the one before, however long they are.
constexpr std::size_t regions_always_kept = 2;
constexpr std::uint64_t smallest_region = 4096;

}  // namespace

RegionPool::RegionPool(ProtectionDomain domain, Access access, std::function<void()> on_kept)
    : domain_(std::move(domain)), access_(access), on_kept_(std::move(on_kept)) {
  unused_.reserve(most_unused_regions + 1);
}

MemoryRegion RegionPool::take(std::uint64_t size) {
  const std::uint64_t rounded = std::bit_ceil(std::max(size, smallest_region));
  const auto newest = std::ranges::find(unused_.rbegin(), unused_.rend(), rounded, &MemoryRegion::size);
  if (newest == unused_.rend()) {
    return domain_.allocate(rounded, {.access = access_});
  }
  MemoryRegion region = std::move(*newest);
  unused_.erase(std::next(newest).base());
  unused_bytes_ -= rounded;
  return region;
}

void RegionPool::give_back(MemoryRegion region) noexcept {
  unused_bytes_ += region.size();
  unused_.push_back(std::move(region));
  while (unused_.size() > most_unused_regions ||
         (unused_.size() > regions_always_kept && unused_bytes_ > most_unused_bytes)) {
    unused_bytes_ -= unused_.front().size();
    unused_.erase(unused_.begin());
  }
  on_kept_();
}

}  // namespace verbena::messages
