#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "base/descriptor.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::software::iwarp {

/// Finds out that the peer's host has vanished while bytes are on their way to it. The kernel's keepalive
/// rests then, and its TCP_USER_TIMEOUT would also end a connection whose peer answers but does not read.
///
/// It goes by the acknowledgements of the peer's kernel, so a peer that is busy or stopped is never taken for
/// gone. On a congested path one connection may hear nothing for seconds, so a short time-out also counts
/// what this process's other connections hear from that host.
class HostWatch {
 public:
  enum class Finding : std::uint8_t { nothing, needs_probe, has_vanished };

  HostWatch(const base::Descriptor& socket, std::chrono::seconds keepalive) noexcept
      : socket_(socket), keepalive_(keepalive) {}

  [[nodiscard]] Deadline next_look() const noexcept { return next_look_; }
  [[nodiscard]] bool is_resting() const noexcept { return next_look_ == Deadline::max(); }

  /// Bytes have left while it was resting. With no `timeout`, three times the keepalive stands in.
  void start(Timeout timeout);
  void note_input(Deadline now) noexcept;
  /// At next_look(). `awaits_peer` if a request is not done: one that TCP has delivered needs a probe.
  Finding look(Deadline now, bool awaits_peer) noexcept;

 private:
  [[nodiscard]] Clock::duration period() const noexcept;

  const base::Descriptor& socket_;
  const std::chrono::seconds keepalive_;
  Clock::duration timeout_{};                    // These two are set together, or not at all.
  std::atomic<Deadline>* host_heard_ = nullptr;  // On any connection.
  std::uint64_t answers_ = 0;
  Deadline unanswered_since_;
  unsigned earlier_tries_ = 0;  // Those that TCP had made by then.
  Deadline next_look_ = Deadline::max();
};

}  // namespace verbena::software::iwarp
