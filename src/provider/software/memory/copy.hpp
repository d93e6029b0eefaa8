#pragma once

#include <cstddef>
#include <cstdint>

#include "base/copy.hpp"

namespace verbena::software {

using base::copy_bytes;
using base::copy_if_small;
using base::largest_small_copy;

/// Work requests name memory by integer.
inline std::byte* to_pointer(std::uint64_t address) noexcept {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace verbena::software
