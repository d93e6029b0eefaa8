#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "provider/software/instruments/faults/dice.hpp"
#include "provider/software/seams.hpp"
#include "settings/faults.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::software::faults {

/// Decides when and where one fault fires, and tells the user. Its owner locks.
class Trigger {
 public:
  /// The fault's times count from now.
  Trigger(settings::Fault fault, Dice dice, const Seams& seams);

  [[nodiscard]] const settings::Fault& fault() const noexcept { return fault_; }
  [[nodiscard]] Dice dice() const noexcept { return dice_; }
  [[nodiscard]] std::uint64_t occasions() const noexcept { return occasions_; }

  [[nodiscard]] bool applies_to(const DeviceCore& device) const noexcept;
  [[nodiscard]] bool applies_to(const DeviceCore& device, const Peer& peer) const noexcept;

  /// Counts an occasion, if it is the fault's time.
  bool fires(Deadline now, Dice dice) noexcept;
  /// An occasion has set off a fault of the device.
  void strike(Deadline now) noexcept;
  /// Brings is_in_force() up to date. Returns whether the fault has just begun.
  bool follow_clock(Deadline now) noexcept;
  /// For a fault of the device, and for a disconnect that needs no request.
  [[nodiscard]] bool is_in_force() const noexcept { return is_in_force_; }
  /// When follow_clock() has something to do next.
  [[nodiscard]] Deadline next_change(Deadline now) const noexcept;
  /// It fires no more.
  void end(Deadline now) noexcept;

  /// The fault has taken effect on `victim`.
  void announce(std::string_view victim);
  /// The same, unless it has been said since the fault last began.
  void announce_once(std::string_view victim);
  /// For the exit.
  void sum_up() const;

 private:
  /// When a fault is in force, or counts occasions.
  struct Span {
    Deadline start = Deadline::max();
    Deadline end = Deadline::max();

    [[nodiscard]] bool contains(Deadline now) const noexcept { return start <= now && now < end; }
  };

  [[nodiscard]] Span span_from(Deadline start) const noexcept;
  [[nodiscard]] std::uint64_t most_lines() const noexcept;

  const Seams* seams_;
  settings::Fault fault_;
  Dice dice_;
  bool peer_is_own_address_;
  Span counting_;
  Span force_;
  bool is_in_force_ = false;
  bool has_struck_ = false;
  bool is_announced_ = false;
  std::uint64_t occasions_ = 0;
  std::uint64_t injected_ = 0;
};

}  // namespace verbena::software::faults
