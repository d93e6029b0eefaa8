#pragma once

#include <chrono>
#include <cstdint>

#include "provider/hardware/queue_pair.hpp"

namespace verbena::hardware {

/// Probes a silent peer, since an idle reliable connection sends nothing and would never miss a dead host.
///
/// InfiniBand and RoCE acknowledge an empty write, and the device gives up on it in its own time. On iWARP
/// only a read is answered, and TCP would go on trying for a quarter of an hour, so the time limit is kept
/// here.
class Keepalive {
 public:
  Keepalive(std::chrono::milliseconds interval, detail::SendOpcode probe) noexcept
      : interval_(interval), probe_(probe) {}

  /// When to call check() next.
  [[nodiscard]] Deadline next_check() const noexcept {
    return interval_.count() > 0 ? Timeout(interval_).deadline() : Deadline::max();
  }
  /// Fails `queue_pair` if the peer is gone.
  void check(QueuePair& queue_pair) noexcept;

 private:
  std::chrono::milliseconds interval_;
  detail::SendOpcode probe_;
  std::uint64_t sends_retired_ = 0;
  Deadline last_progress_;
};

}  // namespace verbena::hardware
