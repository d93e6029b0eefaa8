#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace verbena::base {

/// Throws Errc::invalid_argument, with the cause, if reading `bytes`, or writing them, would raise a signal.
/// It changes no byte. For a large range, the cost follows the number of mappings and not that of pages.
void check_accessible(std::string_view operation, std::span<const std::byte> bytes, bool for_writing);

/// The value of `vm.max_map_count`, if the process has about that many mappings. It needs no heap.
std::optional<std::size_t> exhausted_mapping_limit() noexcept;

}  // namespace verbena::base
