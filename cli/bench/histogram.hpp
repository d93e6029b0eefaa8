#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace verbena::cli {

/// Counts values in fixed memory: exactly up to 511, and to within 0.2% above.
class Histogram {
 public:
  void record(std::uint64_t value) noexcept {
    const unsigned shift = static_cast<unsigned>(std::bit_width(value >> (precision_bits + 1)));
    ++counts_[(std::size_t{shift} << precision_bits) + (value >> shift)];
    max_ = std::max(max_, value);
  }

  /// The least value that `fraction` of those recorded do not exceed; 0 if there are none.
  [[nodiscard]] std::uint64_t percentile(double fraction) const;
  [[nodiscard]] std::uint64_t max() const noexcept { return max_; }

 private:
  static constexpr unsigned precision_bits = 8;

  std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>((65 - precision_bits) << precision_bits);
  std::uint64_t max_ = 0;
};

}  // namespace verbena::cli
