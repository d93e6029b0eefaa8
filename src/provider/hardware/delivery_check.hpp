#pragma once

#include <cstdint>

#include "provider/hardware/queue_pair.hpp"

namespace verbena::hardware {

/// On iWARP a send or write completes while it is still on its way. This finds out whether all that has
/// completed has arrived, with an empty read, which the peer answers only after what came before it.
class DeliveryCheck {
 public:
  enum class Outcome : std::uint8_t { pending, settled, unconfirmed };

  static constexpr std::chrono::milliseconds poll_interval{1};

  DeliveryCheck(QueuePair& queue_pair, bool can_read) noexcept;

  /// A queue pair that fails meanwhile, as when the peer disconnects, settles it: that end has its own
  /// report.
  Outcome poll(QueuePair& queue_pair) noexcept;

 private:
  bool can_read_;
  std::uint64_t completed_ = 0;
  std::uint64_t sends_retired_ = 0;
  Deadline last_progress_ = Clock::now();
};

}  // namespace verbena::hardware
