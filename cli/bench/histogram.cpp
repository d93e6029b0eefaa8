#include "bench/histogram.hpp"

#include <cmath>
#include <numeric>

namespace verbena::cli {

std::uint64_t Histogram::percentile(double fraction) const {
  const auto total = static_cast<double>(std::reduce(counts_.begin(), counts_.end()));
  const auto rank = static_cast<std::uint64_t>(std::ceil(fraction * total));
  std::size_t bucket = 0;
  for (std::uint64_t seen = counts_[0]; seen < rank; seen += counts_[bucket]) {
    ++bucket;
  }
  const std::size_t shift = std::max<std::size_t>(bucket >> precision_bits, 1) - 1;
  const std::uint64_t lowest = std::uint64_t{bucket - (shift << precision_bits)} << shift;
  const std::uint64_t middle = lowest + (std::uint64_t{1} << shift) / 2;
  return std::min(middle, max_);
}

}  // namespace verbena::cli
