#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace verbena::fuzz {

/// Reads an input as a series of choices. Past its end, every choice is 0.
class Script {
 public:
  explicit Script(std::span<const std::byte> input) : rest_(input) {}

  [[nodiscard]] bool is_over() const { return rest_.empty(); }

  /// The next `count` bytes, or as many as are left.
  std::span<const std::byte> bytes(std::size_t count) {
    const auto taken = rest_.first(std::min(count, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  /// From 0 to `count` - 1, out of one byte.
  std::size_t below(std::size_t count) {
    return is_over() ? 0 : std::to_integer<std::size_t>(bytes(1).front()) % count;
  }

  /// One of the elements.
  template <typename Range>
  auto& pick(Range& range) {
    return range[below(range.size())];
  }

 private:
  std::span<const std::byte> rest_;
};

}  // namespace verbena::fuzz
