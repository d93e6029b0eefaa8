#pragma once

#include <cstddef>
#include <span>

#include "verbena/verbs/slice.hpp"

namespace verbena::detail {

/// Not API. Copies `bytes` to the start of `target`, as a receive would. Returns false, with nothing copied,
/// if a slice has outlived its memory, or its Buffer may not be written.
[[nodiscard]] VERBENA_API bool scatter(std::span<const std::byte> bytes, std::span<const Slice> target);

}  // namespace verbena::detail
