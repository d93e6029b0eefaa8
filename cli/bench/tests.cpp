#include <vector>

#include "bench/test.hpp"

namespace verbena::cli {

std::span<const BenchTest> bench_tests() {
  static const std::vector<BenchTest> table{};
  return table;
}

}  // namespace verbena::cli
