#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "verbena/detail/layout.hpp"

namespace verbena::software {

/// Runs a fetch-and-add or compare-and-swap on an aligned word, and returns its old value. It is atomic with
/// those of every link and process.
inline std::uint64_t apply_atomic(std::byte* target, detail::SendOpcode opcode, std::uint64_t compare_or_add,
                                  std::uint64_t swap) noexcept {
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(target));
  if (opcode == detail::SendOpcode::fetch_add) {
    return word.fetch_add(compare_or_add);
  }
  word.compare_exchange_strong(compare_or_add, swap);
  return compare_or_add;
}

}  // namespace verbena::software
