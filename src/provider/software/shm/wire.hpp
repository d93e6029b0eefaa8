#pragma once

#include "provider/software/queue_pair/link.hpp"
#include "provider/software/shm/doorbell.hpp"
#include "provider/software/shm/offers.hpp"
#include "provider/software/shm/peer_memory.hpp"
#include "provider/software/shm/ring.hpp"

namespace verbena::software::shm {

/// What the two halves of an established link share: the half that sends requests, and the half that serves
/// the peer's.
struct Wire {
  Wire(Segment& shared, Role role, const base::Descriptor& socket, bool both_can_fence, LinkHost& its_host)
      : engine(its_host.engine()),
        host(its_host),
        segment(shared),
        me(own_index(role)),
        peer(role == Role::client ? 1 : 0),
        mine(shared.controls[me]),
        theirs(shared.controls[peer]),
        doorbell(mine.doorbell, theirs.doorbell, socket, both_can_fence),
        peer_memory(mine.copies, theirs.status) {}

  static std::size_t own_index(Role role) noexcept { return role == Role::server ? 1 : 0; }
  [[nodiscard]] bool is_own_peer() const noexcept { return peer == me; }

  /// Call this after changing `mine.status`.
  void announce_status() noexcept {
    before_release(&mine.status);
    mine.status.generation.store(++generation, std::memory_order_release);
    doorbell.ring(Doorbell::frames);
  }

  // Work that must go on if the application stays away.
  static constexpr unsigned own_requests = 1;
  static constexpr unsigned resumed_send = 2;

  void set_work_in_hand(unsigned reason, bool applies) noexcept {
    if (((work_in_hand & reason) != 0) != applies) [[unlikely]] {
      work_in_hand ^= reason;
      host.set_work_in_hand(work_in_hand != 0);
    }
  }

  Engine& engine;
  LinkHost& host;
  Segment& segment;
  const std::size_t me;
  const std::size_t peer;
  EndControl& mine;
  EndControl& theirs;
  Doorbell doorbell;
  PeerMemory peer_memory;
  Offers offers;
  std::uint32_t generation = 0;
  unsigned work_in_hand = 0;
};

/// How many messages a shortcut is compiled for. The form for one, which latency depends on, has no loop.
enum class Run : std::uint8_t { one, many };

/// The most that is copied between two checks that the peer's block is still there.
inline constexpr std::uint32_t largest_direct_piece = 1024 * 1024;

}  // namespace verbena::software::shm
