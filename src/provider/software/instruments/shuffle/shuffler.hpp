#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "provider/software/instruments/faults/dice.hpp"
#include "provider/software/instruments/shuffle/gaps.hpp"
#include "provider/software/seams.hpp"

namespace verbena::software::shuffle {

/// The seed, if the environment asks for a shuffle. It throws for a mistake.
std::optional<std::uint64_t> seed_from_environment();

/// Carries out `--shuffle`, by giving each queue pair a schedule with dice of its own.
class Shuffler final : public Observer {
 public:
  explicit Shuffler(std::uint64_t seed) noexcept : dice_(faults::Dice(seed).of(own_subject)) {}

  void observe(const Happening& happening) noexcept override;

 private:
  /// No fault's dice are of this, so the two do not fall on the same requests.
  static constexpr std::uint64_t own_subject = UINT32_MAX;

  const faults::Dice dice_;
  std::atomic<std::uint64_t> queue_pairs_made_ = 0;
  Gaps gaps_;
};

}  // namespace verbena::software::shuffle
