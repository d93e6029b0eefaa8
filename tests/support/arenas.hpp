#pragma once

#include <cstddef>
#include <fstream>
#include <string>

namespace verbena::test {

/// How many arenas this process has mapped, its own and its peers'. The first use of a peer's allocated
/// memory has it mapped, in the background.
inline std::size_t mapped_arenas() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find("verbena-arena") != std::string::npos ? 1U : 0U;
  }
  return count;
}

}  // namespace verbena::test
