#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace verbena::base {

inline constexpr std::size_t largest_small_copy = 32;

/// memcpy() for up to that many bytes, with no call: it copies the head and the tail, which may overlap.
/// Returns false for more.
[[gnu::always_inline]] inline bool copy_if_small(std::byte* to, const std::byte* from,
                                                 std::size_t size) noexcept {
  const auto copy_ends = [&]<std::size_t width>() {
    std::memcpy(to, from, width);
    std::memcpy(to + size - width, from + size - width, width);
  };
  if (size - 8 <= 8) [[likely]] {
    copy_ends.template operator()<8>();
  } else if (size > largest_small_copy) {
    return false;
  } else if (size > 16) {
    copy_ends.template operator()<16>();
  } else if (size >= 4) {
    copy_ends.template operator()<4>();
  } else if (size >= 2) {
    copy_ends.template operator()<2>();
  } else if (size == 1) {
    *to = *from;
  }
  return true;
}

/// memcpy() for what may be long.
[[gnu::noinline]] inline void copy_large(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  // From about 2 KiB, the C library uses a string instruction. On AMD's Zen 3 that falls to a tenth of its
  // speed if the target lies just after the source within their pages, as a large block from malloc() does.
  constexpr std::size_t stride = 2048;
  const std::size_t lead =
      (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % 4096;
  const std::size_t step = lead != 0 && lead < 32 ? stride : size;
  for (std::size_t done = 0; done < size; done += step) {
    std::memcpy(to + done, from + done, std::min(step, size - done));
  }
}

[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from,
                                              std::size_t size) noexcept {
  if (copy_if_small(to, from, size)) {
    return;
  }
  if (size <= 2048) {
    std::memcpy(to, from, size);
  } else {
    copy_large(to, from, size);
  }
}

}  // namespace verbena::base
