#pragma once

#include <chrono>
#include <cstdint>

namespace verbena::software::faults {

/// Chance without state: each choice is a function of the seed and of what it is about. So it does not depend
/// on the order in which threads ask.
class Dice {
 public:
  explicit constexpr Dice(std::uint64_t seed) noexcept : value_(seed) {}

  /// Other dice, for one of several subjects. This is a step of SplitMix64.
  [[nodiscard]] constexpr Dice of(std::uint64_t subject) const noexcept {
    std::uint64_t mixed = value_ + (subject + 1) * 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 30U)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94d049bb133111ebU;
    return Dice(mixed ^ (mixed >> 31U));
  }

  [[nodiscard]] constexpr bool hits(double chance) const noexcept { return of(0).fraction() < chance; }

  /// It is independent of hits().
  [[nodiscard]] constexpr std::chrono::nanoseconds up_to(std::chrono::nanoseconds most) const noexcept {
    return std::chrono::duration_cast<std::chrono::nanoseconds>(most * of(1).fraction());
  }

 private:
  [[nodiscard]] constexpr double fraction() const noexcept {
    return static_cast<double>(value_ >> 11U) * 0x1p-53;
  }

  std::uint64_t value_;
};

}  // namespace verbena::software::faults
