#include "provider/software/memory/shadow.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>

#include "base/fork.hpp"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#include "base/sanitizers.hpp"
#else
#define VALGRIND_GET_VBITS(address, bits, size) (static_cast<void>(address), static_cast<void>(bits), 0U)
#define VALGRIND_MAKE_MEM_DEFINED(address, size) (static_cast<void>(address), static_cast<void>(size))
#define VALGRIND_MAKE_MEM_NOACCESS VALGRIND_MAKE_MEM_DEFINED
#endif

// These are null unless the sanitizer's library is loaded.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void* __asan_region_is_poisoned(void* start, std::size_t size);
[[gnu::weak, gnu::visibility("default")]] void __asan_poison_memory_region(const volatile void* start,
                                                                           std::size_t size);
[[gnu::weak, gnu::visibility("default")]] void __asan_unpoison_memory_region(const volatile void* start,
                                                                             std::size_t size);
[[gnu::weak, gnu::visibility("default")]] void __asan_get_shadow_mapping(std::size_t* scale,
                                                                         std::size_t* offset);
[[gnu::weak, gnu::visibility("default")]] void __asan_report_error(void* pc, void* frame, void* stack,
                                                                   void* address, int writes,
                                                                   std::size_t size);
}
// NOLINTEND(readability-identifier-naming)

namespace verbena::software::shadow {
namespace {

using base::AddressRange;

constexpr std::uintptr_t granule = 8;  // The sanitizer has one byte of shadow for these.

constinit std::atomic<bool> is_hiding = false;

/// A library that is built with the sanitizer has its accesses checked like the program's.
bool has_foreign_sanitizer() noexcept {
#ifdef VERBENA_ADDRESS_SANITIZER
  return false;
#else
  return &__asan_region_is_poisoned != nullptr;
#endif
}

void* start_of(AddressRange range) noexcept { return reinterpret_cast<void*>(range.start); }

/// Whether memcheck is there, and lets the program touch that byte.
bool memcheck_allows(std::uintptr_t address) noexcept {
  char bits = 0;
  return VALGRIND_GET_VBITS(address, &bits, 1) == 1;
}

/// The part of `range` that can be hidden. Memcheck has one state for hidden and for freed bytes, so there
/// the last byte stays in view, and tells them apart.
AddressRange hideable_part(AddressRange range) noexcept {
  if (has_foreign_sanitizer()) {
    const AddressRange inner{.start = base::round_up(range.start, granule),
                             .end = range.end & ~(granule - 1)};
    return inner.start < inner.end && __asan_region_is_poisoned(start_of(inner), inner.size()) == nullptr
               ? inner
               : AddressRange();
  }
  return range.size() > 1 && memcheck_allows(range.start) && memcheck_allows(range.end - 1)
             ? AddressRange{.start = range.start, .end = range.end - 1}
             : AddressRange();
}

bool has_been_freed(AddressRange hidden) noexcept {
  if (!has_foreign_sanitizer()) {
    return !memcheck_allows(hidden.end);
  }
  constexpr std::uint8_t poisoned_by_user = 0xf7;
  std::size_t scale = 0;
  std::size_t offset = 0;
  __asan_get_shadow_mapping(&scale, &offset);
  return *reinterpret_cast<const std::uint8_t*>((hidden.start >> scale) + offset) != poisoned_by_user;
}

void cover(AddressRange range) noexcept {
  if (has_foreign_sanitizer()) {
    __asan_poison_memory_region(start_of(range), range.size());
  } else {
    VALGRIND_MAKE_MEM_NOACCESS(range.start, range.size());
  }
}

void uncover(AddressRange range) noexcept {
  if (has_foreign_sanitizer()) {
    __asan_unpoison_memory_region(start_of(range), range.size());
  } else {
    VALGRIND_MAKE_MEM_DEFINED(range.start, range.size());
  }
}

/// What is hidden. No two ranges overlap.
struct Hidden {
  /// Calls `keeps(hidden)` for each that overlaps `range`, and forgets those for which it returns false.
  template <typename Keeps>
  void sift(AddressRange range, Keeps keeps) noexcept {
    for (auto entry = starts.upper_bound(range.start); entry != starts.end() && entry->second < range.end;) {
      entry = keeps(AddressRange{.start = entry->second, .end = entry->first}) ? std::next(entry)
                                                                               : starts.erase(entry);
    }
  }

  std::mutex mutex;
  std::map<std::uintptr_t, std::uintptr_t> starts;  // By their ends.
};

/// The whole granules of `hidden` that `range` touches.
AddressRange touched_part(AddressRange hidden, AddressRange range) noexcept {
  return {.start = std::max(hidden.start, range.start & ~(granule - 1)),
          .end = std::min(hidden.end, base::round_up(range.end, granule))};
}

}  // namespace

// Memcheck sees the device's plain copies by itself.
bool follows_accesses(bool is_allocated) noexcept {
  return (has_foreign_sanitizer() && !is_allocated) || is_hiding.load(std::memory_order_relaxed);
}

bool start_hiding() noexcept {
  if (has_foreign_sanitizer() || memcheck_allows(reinterpret_cast<std::uintptr_t>(&is_hiding))) {
    base::per_process<Hidden>();
    is_hiding = true;
  }
  return is_hiding;
}

void hide(AddressRange range) {
  if (!is_hiding.load(std::memory_order_relaxed)) {
    return;
  }
  auto& hidden = base::per_process<Hidden>();
  const std::scoped_lock lock(hidden.mutex);
  const AddressRange part = hideable_part(range);
  bool is_free = part.size() != 0;
  hidden.sift(part, [&](AddressRange other) {
    const bool stays = !has_been_freed(other);
    is_free = is_free && !stays;
    return stays;
  });
  if (is_free) {
    hidden.starts.emplace(part.end, part.start);
    cover(part);
  }
}

void reveal(AddressRange range) noexcept {
  if (!is_hiding.load(std::memory_order_relaxed)) {
    return;
  }
  auto& hidden = base::per_process<Hidden>();
  const std::scoped_lock lock(hidden.mutex);
  hidden.sift(range, [](AddressRange found) {
    if (!has_been_freed(found)) {
      uncover(found);
    }
    return false;
  });
}

void define(std::span<const std::byte> bytes) noexcept {
  VALGRIND_MAKE_MEM_DEFINED(bytes.data(), bytes.size());
}

DeviceAccess::DeviceAccess(std::span<const std::byte> bytes, bool writes) noexcept
    : range_(AddressRange::of(bytes.data(), bytes.size())) {
  if (is_hiding.load(std::memory_order_relaxed) && !bytes.empty()) {
    auto& hidden = base::per_process<Hidden>();
    lock_ = std::unique_lock(hidden.mutex);
    hidden.sift(range_, [this](AddressRange found) {
      const bool stays = !has_been_freed(found);
      if (stays) {
        uncover(touched_part(found, range_));
      }
      return stays;
    });
  }
  if (void* const bad =
          has_foreign_sanitizer() ? __asan_region_is_poisoned(start_of(range_), range_.size()) : nullptr) {
    void* const frame = __builtin_frame_address(0);
    __asan_report_error(__builtin_return_address(0), frame, frame, bad, writes ? 1 : 0, range_.size());
  }
}

DeviceAccess::~DeviceAccess() {
  if (lock_) {
    base::per_process<Hidden>().sift(range_, [this](AddressRange found) {
      cover(touched_part(found, range_));
      return true;
    });
  }
}

}  // namespace verbena::software::shadow
