#pragma once

#include <cstddef>
#include <cstdlib>
#include <span>
#include <vector>

namespace verbena::fuzz {

/// Each target defines this: valid inputs to start from.
std::vector<std::vector<std::byte>> seeds();

/// Each target defines this: tries one input.
void try_input(std::span<const std::byte> input);

/// Makes a broken invariant a finding.
inline void require(bool holds) {
  if (!holds) {
    std::abort();
  }
}

}  // namespace verbena::fuzz
