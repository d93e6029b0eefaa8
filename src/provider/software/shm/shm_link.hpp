#pragma once

#include <memory>

#include "provider/software/queue_pair/link.hpp"
#include "provider/software/shm/line.hpp"

namespace verbena::software::shm {

inline constexpr Capabilities capabilities{.atomics = true,
                                           .immediate_data = true,
                                           .receiver_not_ready_retry = true,
                                           .confirms_delivery = true,
                                           .direct_write = true};

inline Error peer_has_died(const std::string& peer_name) {
  return {Errc::connection_reset, "keep the connection with " + peer_name,
          "connection reset: the peer's process died, or exited without closing"};
}

/// The link over shared memory. On a line that has been offered, it carries nothing until the peer has made
/// its own.
std::unique_ptr<Link> make_link(std::shared_ptr<Line> line, LinkHost& host);

}  // namespace verbena::software::shm
