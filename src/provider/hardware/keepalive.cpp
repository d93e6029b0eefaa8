#include "provider/hardware/keepalive.hpp"

namespace verbena::hardware {

void Keepalive::check(QueuePair& queue_pair) noexcept {
  // However short the interval, TCP gets time to send a lost segment again.
  constexpr std::chrono::seconds shortest_timeout(1);

  queue_pair.collect();
  const Deadline now = Clock::now();
  const bool heard = queue_pair.take_peer_activity();
  const std::uint64_t retired = queue_pair.sends_retired();
  // A probe may be waiting its turn behind a long transfer.
  const bool queue_moved = std::exchange(sends_retired_, retired) != retired;
  if (heard || queue_moved || !queue_pair.is_probing()) {
    last_progress_ = now;
  } else if (probe_ == detail::SendOpcode::read && now - last_progress_ >= shortest_timeout) {
    queue_pair.lose_peer();
  }
  if (!heard) {
    queue_pair.probe(probe_);
  }
}

}  // namespace verbena::hardware
