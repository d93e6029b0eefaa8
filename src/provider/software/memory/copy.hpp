#pragma once

#include <cstddef>
#include <cstdint>

#include "base/copy.hpp"
#include "verbena/detail/layout.hpp"

namespace verbena::software {

using base::copy_bytes;
using base::copy_if_small;
using base::copy_in_order;
using base::largest_small_copy;
using base::Source;

/// The next piece of a message that has `left` bytes to go. The last word is never split.
constexpr std::uint32_t next_piece(std::uint32_t left, std::uint32_t most) noexcept {
  return left <= most ? left : std::min(most, left - std::uint32_t{base::word_size});
}

/// The bytes of an inline request, which has no key. Everything else goes through Registration::at().
inline const std::byte* inline_source(const detail::Sge& element) noexcept {
  return reinterpret_cast<const std::byte*>(element.address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace verbena::software
