#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "provider/software/instruments/faults/dice.hpp"
#include "provider/software/seams.hpp"

namespace verbena::software::shuffle {

/// The seed, if the environment asks for a shuffle. It throws for a mistake.
std::optional<std::uint64_t> seed_from_environment();

/// Carries out `--shuffle`.
class Shuffler final : public Observer, public Gate {
 public:
  /// The gate that `seams` has by now, if any, is asked about all that this one lets through.
  Shuffler(std::uint64_t seed, const Seams& seams) : next_(seams.gate), dice_(seed) {}

  void observe(const Happening& happening) noexcept override;
  Verdict admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept override;
  int admit(const char* call) noexcept override { return next_ != nullptr ? next_->admit(call) : 0; }

 private:
  struct Sender {
    faults::Dice dice;
    std::unordered_map<std::uint32_t, Deadline> starts{};  // By position.
  };

  Gate* next_;
  faults::Dice dice_;
  std::mutex mutex_;                                 // It comes after all the device's locks.
  std::unordered_map<const void*, Sender> senders_;  // By engine.
  std::uint64_t senders_made_ = 0;
};

}  // namespace verbena::software::shuffle
