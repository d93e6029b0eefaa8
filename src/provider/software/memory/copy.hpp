#pragma once

#include <cstddef>
#include <cstdint>

#include "base/copy.hpp"
#include "verbena/detail/layout.hpp"

namespace verbena::software {

using base::copy_bytes;
using base::copy_if_small;
using base::largest_small_copy;

/// The bytes of an inline request, which has no key. Everything else goes through Registration::at().
inline const std::byte* inline_source(const detail::Sge& element) noexcept {
  return reinterpret_cast<const std::byte*>(element.address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace verbena::software
