#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <random>

namespace verbena::test {

/// Random choices that one seed repeats on every machine.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  /// Any 64 bits.
  std::uint64_t any() { return engine_(); }
  /// From 0 to `count` - 1.
  std::size_t below(std::size_t count) { return engine_() % count; }
  /// True once in `count` times.
  bool one_in(std::size_t count) { return below(count) == 0; }
  /// Below 2 to the power of `bits`, with every order of magnitude as likely as any other.
  std::size_t magnitude(unsigned bits) { return below(std::size_t{1} << below(bits + 1)); }
  /// magnitude() microseconds.
  std::chrono::microseconds pause(unsigned bits) { return std::chrono::microseconds(magnitude(bits)); }
  /// One of the elements.
  template <typename Range>
  auto& pick(Range& range) {
    return range[below(range.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace verbena::test
