#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/pages.hpp"

namespace verbena::base {

struct AddressRange {
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;

  /// Empty if it would wrap.
  static AddressRange of(const void* first, std::size_t size) noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(first);
    return {.start = address, .end = address + size >= address ? address + size : address};
  }
  [[nodiscard]] std::size_t size() const noexcept { return end - start; }
  /// The pages that it touches.
  [[nodiscard]] AddressRange whole_pages() const noexcept {
    return start < end ? AddressRange{.start = start & ~(page_size() - 1), .end = round_up(end, page_size())}
                       : AddressRange();
  }
  bool operator==(const AddressRange&) const = default;
};

struct MappingTraits {
  bool can_be_truncated = false;  ///< Some of it is of a file that could shrink, which makes a touch fatal.
  bool is_private = true;         ///< All of it is.
};

/// Of memory that is mapped. Without /proc it assumes the worst.
MappingTraits traits_of_mappings(std::span<const std::byte> bytes) noexcept;

/// Empty if no mapping starts there. It needs no heap.
AddressRange mapping_that_starts_at(const void* start) noexcept;

/// Whether `bytes` can be read, or written, with no signal. It faults their pages in.
bool is_accessible(std::span<const std::byte> bytes, bool for_writing) noexcept;

/// memcpy() that returns false where that would raise a signal. It may have copied a part by then.
bool copy_unless_fault(std::byte* to, const std::byte* from, std::size_t size) noexcept;

/// Throws Errc::invalid_argument, with the cause, if reading `bytes`, or writing them, would raise a signal.
/// It changes no byte. For a large range, the cost follows the number of mappings and not that of pages.
void check_accessible(std::string_view operation, std::span<const std::byte> bytes, bool for_writing);

/// The value of `vm.max_map_count`, if the process has about that many mappings. It needs no heap.
std::optional<std::size_t> exhausted_mapping_limit() noexcept;

}  // namespace verbena::base
