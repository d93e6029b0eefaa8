#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <type_traits>

namespace verbena::base {

inline constexpr std::size_t cache_line = 64;

inline std::size_t page_size() noexcept { return static_cast<std::size_t>(::getpagesize()); }

struct Unmapper {
  std::size_t size = 0;
  void operator()(void* start) const noexcept { ::munmap(start, size); }
};
/// Owns a range from mmap().
using Pages = std::unique_ptr<void, Unmapper>;

/// `alignment` is a power of two.
template <typename Integer>
constexpr Integer round_up(Integer value, std::type_identity_t<Integer> alignment) noexcept {
  return (value + alignment - 1) & ~(alignment - 1);
}

/// Applies madvise() `advice` to the whole pages within a range.
inline bool advise_pages(void* start, std::size_t size, int advice) noexcept {
  if (std::align(page_size(), page_size(), start, size) == nullptr) {
    return true;
  }
  return ::madvise(start, size - (size % page_size()), advice) == 0;
}

}  // namespace verbena::base
