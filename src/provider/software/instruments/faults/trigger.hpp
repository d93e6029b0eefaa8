#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "provider/software/instruments/faults/dice.hpp"
#include "provider/software/seams.hpp"
#include "settings/faults.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::software::faults {

/// Decides when one fault fires, and tells the user. Its owner locks.
class Trigger {
 public:
  Trigger(settings::Fault fault, Deadline first_use, const Seams& seams)
      : seams_(&seams), fault_(std::move(fault)), start_(first_use + fault_.after) {}

  [[nodiscard]] const settings::Fault& fault() const noexcept { return fault_; }
  [[nodiscard]] Deadline end() const noexcept {
    return fault_.duration ? start_ + *fault_.duration : Deadline::max();
  }
  [[nodiscard]] bool is_active(Deadline now) const noexcept { return start_ <= now && now < end(); }
  [[nodiscard]] std::uint64_t occasions() const noexcept { return occasions_; }

  /// Counts an occasion, if the fault is active.
  bool fires(Deadline now, Dice dice) noexcept;
  /// The fault has taken effect on `victim`.
  void announce(std::string_view victim);
  /// For the exit.
  void sum_up() const;

 private:
  [[nodiscard]] std::uint64_t most_lines() const noexcept;

  const Seams* seams_;
  settings::Fault fault_;
  Deadline start_;
  std::uint64_t occasions_ = 0;
  std::uint64_t injected_ = 0;
};

}  // namespace verbena::software::faults
