#pragma once

#include <cerrno>
#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>

#include "base/errors.hpp"
#include "base/pages.hpp"

namespace verbena::base {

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
      throw errno_error(ENOMEM, "create a queue");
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

}  // namespace verbena::base
