#pragma once

#include "base/mapping.hpp"
#include "provider/software/queue_pair/link.hpp"

namespace verbena::software::shm {

/// What a handshake leaves for the link.
struct Setup {
  base::Descriptor socket{};  // A Unix socket whose peer is the same user.
  std::shared_ptr<const base::Mapping> segment{};
  Role role = Role::client;
  bool both_can_fence = false;
  bool peer_shares_receives = false;
};

inline constexpr Capabilities capabilities{.atomics = true,
                                           .immediate_data = true,
                                           .receiver_not_ready_retry = true,
                                           .confirms_delivery = true,
                                           .direct_write = true};

/// The link over shared memory.
std::unique_ptr<Link> make_link(Setup setup, LinkHost& host);
/// In place of make_link(). The peer may have its end already, and then starts no request on it.
void abandon(const Setup& setup) noexcept;
/// For a queue pair that is its own peer.
std::unique_ptr<Link> make_loopback_link(LinkHost& host);

base::Descriptor create_segment();
std::shared_ptr<const base::Mapping> map_segment(const base::Descriptor& file);

}  // namespace verbena::software::shm
