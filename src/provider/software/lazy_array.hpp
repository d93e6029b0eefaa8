#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>

#include "base/errors.hpp"

namespace verbena::software {

inline constexpr std::size_t cache_line = 64;

inline std::size_t page_size() noexcept { return static_cast<std::size_t>(::getpagesize()); }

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

/// Storage that is never initialised, so that it becomes resident only where it is used.
template <typename Element>
class LazyArray {
  static_assert(std::is_trivial_v<Element>);

 public:
  explicit LazyArray(std::size_t size)
      : elements_(static_cast<Element*>(
            ::operator new(size * sizeof(Element), std::align_val_t(cache_line), std::nothrow))),
        size_(size) {
    if (!elements_) {
      throw base::errno_error(ENOMEM, "create a queue");
    }
  }

  Element& operator[](std::size_t index) const noexcept { return elements_.get()[index]; }
  /// Gives its pages back. The content is lost.
  void discard() noexcept { advise_pages(elements_.get(), size_ * sizeof(Element), MADV_DONTNEED); }

 private:
  struct Free {
    void operator()(Element* elements) const noexcept {
      ::operator delete(elements, std::align_val_t(cache_line));
    }
  };

  std::unique_ptr<Element, Free> elements_;
  std::size_t size_;
};

}  // namespace verbena::software
