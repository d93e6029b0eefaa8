#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace verbena::software {

/// Work requests name memory by integer.
inline std::byte* to_pointer(std::uint64_t address) noexcept {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// memcpy() that spares a message of 4 to 32 bytes the call, by copying its head and tail, which may overlap.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from,
                                              std::size_t size) noexcept {
  const auto copy_ends = [&]<std::size_t width>() {
    std::memcpy(to, from, width);
    std::memcpy(to + size - width, from + size - width, width);
  };
  if (size - 8 <= 8) {
    copy_ends.template operator()<8>();
  } else if (size - 16 <= 16) {
    copy_ends.template operator()<16>();
  } else if (size - 4 <= 4) {
    copy_ends.template operator()<4>();
  } else if (size != 0) {
    std::memcpy(to, from, size);
  }
}

}  // namespace verbena::software
