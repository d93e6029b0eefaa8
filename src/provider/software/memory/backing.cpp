#include "provider/software/memory/backing.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <mutex>
#include <set>

#include "base/biased_lock.hpp"
#include "base/fork.hpp"
#include "provider/software/memory/exposure.hpp"

namespace verbena::software {
namespace {

constexpr std::size_t pages_per_word = 64;

Backing::Range pages_of(std::span<const std::byte> bytes) noexcept {
  return Backing::Range::of(bytes.data(), bytes.size()).whole_pages();
}

std::uintptr_t end_of_heap() noexcept {
  return base::round_up(reinterpret_cast<std::uintptr_t>(::sbrk(0)), base::page_size());
}

// These are read with no lock, so that a process which has registered nothing pays two loads for a free().
constinit std::atomic<Backing::Serial> regions_made = 0;
constinit std::atomic<std::uintptr_t> end_of_regions_in_heap = 0;

}  // namespace

/// The regions of a process, by address. They are grouped by the logarithm of their size, so that those which
/// overlap a range start within a known distance of it.
struct Backing::Index {
  using Entry = std::pair<std::uintptr_t, Backing*>;
  using Group = std::set<Entry>;

  /// Null in a process that has registered nothing, such as a forked child.
  static Index* existing() noexcept {
    Index* const index = current.load(std::memory_order_acquire);
    return index != nullptr && !index->stamp.is_inherited() ? index : nullptr;
  }

  Index() { current.store(this, std::memory_order_release); }

  Group& group_of(Range pages) noexcept { return groups.at(std::bit_width(pages.size())); }

  static inline constinit std::atomic<Index*> current = nullptr;

  base::ProcessStamp stamp;
  std::mutex mutex;  // The heap is never used under it, since an allocator may wait for it.
  std::array<Group, 49> groups;
};

Backing::Backing(std::span<std::byte> bytes, bool& is_plain)
    : pages_(pages_of(bytes)), traits_(base::traits_of_mappings(bytes)), is_plain_(is_plain) {
  is_plain_ = !traits_.can_be_truncated;
  Index::Group one{{pages_.start, this}};
  auto& index = base::per_process<Index>();
  const std::scoped_lock lock(index.mutex);
  index.group_of(pages_).insert(one.extract(one.begin()));
  serial_ = ++regions_made;
  if (pages_.end <= end_of_heap()) {
    end_of_regions_in_heap = std::max(end_of_regions_in_heap.load(), pages_.end);
  }
}

Backing::~Backing() {
  Index::Group::node_type removed;  // Freed outside the lock.
  Index& index = *Index::existing();
  const std::scoped_lock lock(index.mutex);
  removed = index.group_of(pages_).extract({pages_.start, this});
}

bool Backing::has_lost(std::span<const std::byte> bytes) const noexcept {
  std::uint64_t* const lost = lost_.load(std::memory_order_acquire);
  const Range pages = lost != nullptr ? pages_of(bytes) : Range();
  for (std::uintptr_t page = pages.start; page != pages.end; page += base::page_size()) {
    const std::size_t number = (page - pages_.start) / base::page_size();
    if ((std::atomic_ref(lost[number / pages_per_word]).load() >> (number % pages_per_word) & 1U) != 0) {
      return true;
    }
  }
  return is_all_lost_.load();
}

bool Backing::stop_plain_copies() noexcept { return std::atomic_ref(is_plain_).exchange(false); }

bool Backing::mark_lost(Range range) noexcept {
  stop_plain_copies();
  range = {.start = std::max(range.start, pages_.start), .end = std::min(range.end, pages_.end)};
  if (!lost_pages_ && range != pages_) {
    const std::size_t size = base::round_up(pages_.size() / base::page_size(), pages_per_word) / CHAR_BIT;
    void* const bits =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    lost_pages_ = base::Pages(bits != MAP_FAILED ? bits : nullptr, base::Unmapper{size});
    lost_.store(static_cast<std::uint64_t*>(lost_pages_.get()), std::memory_order_release);
  }
  if (!lost_pages_ || range == pages_) {
    return !is_all_lost_.exchange(true);
  }
  for (std::uintptr_t page = range.start; page != range.end; page += base::page_size()) {
    const std::size_t number = (page - pages_.start) / base::page_size();
    std::atomic_ref(lost_.load()[number / pages_per_word])
        .fetch_or(std::uint64_t{1} << (number % pages_per_word));
  }
  return true;
}

template <typename Change>
void Backing::change_overlapping(Range range, Change change) noexcept {
  Index* const index = Index::existing();
  if (index == nullptr || range.size() == 0) {
    return;
  }
  bool has_changed = false;
  {
    const std::scoped_lock lock(index->mutex);
    for (std::uintptr_t longest = 1; const Index::Group& group : index->groups) {
      for (auto entry = group.lower_bound({range.start - std::min(range.start, longest), nullptr});
           entry != group.end() && entry->first < range.end; ++entry) {
        has_changed |= entry->second->pages_.end > range.start && change(*entry->second);
      }
      longest *= 2;
    }
    if (has_changed) {
      Exposure::revoke_all();  // Under the lock, since the next caller finds nothing left to change.
    }
  }
  if (has_changed) {
    // A thread with a queue pair's lock may be waiting for the very allocator that has called us. It copies
    // nothing meanwhile, so it is safe to give up on it.
    base::wait_for_queue_pair_locks(Clock::now() + std::chrono::seconds(1));
  }
}

bool Backing::overlaps(Range range) noexcept {
  bool is_found = false;
  change_overlapping(range.whole_pages(), [&](const Backing& /*region*/) {
    is_found = true;
    return false;
  });
  return is_found;
}

void Backing::guard(Range range) noexcept {
  change_overlapping(range.whole_pages(), [](Backing& region) { return region.stop_plain_copies(); });
}

void Backing::lose(Range range, Serial latest) noexcept {
  range = range.whole_pages();
  change_overlapping(range,
                     [&](Backing& region) { return region.serial_ <= latest && region.mark_lost(range); });
}

void Backing::lose_if_private(Range range) noexcept {
  range = range.whole_pages();
  change_overlapping(range,
                     [&](Backing& region) { return region.traits_.is_private && region.mark_lost(range); });
}

void Backing::lose_beyond_heap() noexcept {
  std::uintptr_t registered = end_of_regions_in_heap.load(std::memory_order_relaxed);
  if (registered == 0) {
    return;
  }
  const Serial latest = latest_serial();
  if (const std::uintptr_t end = end_of_heap();
      end < registered && end_of_regions_in_heap.compare_exchange_strong(registered, end)) {
    lose({.start = end, .end = registered}, latest);
  }
}

Backing::Serial Backing::latest_serial() noexcept { return regions_made.load(); }

}  // namespace verbena::software
