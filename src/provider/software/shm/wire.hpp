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
  Wire(Segment& shared, Role role, const base::Descriptor& socket, bool both_can_fence, Engine& its_engine,
       LinkHost& its_host) noexcept
      : engine(its_engine),
        host(its_host),
        segment(shared),
        me(role == Role::client ? 0 : 1),
        mine(shared.controls[me]),
        theirs(shared.controls[peer()]),
        doorbell(mine.doorbell, theirs.doorbell, socket, both_can_fence),
        peer_memory(mine.copies, theirs.status) {}

  [[nodiscard]] std::size_t peer() const noexcept { return 1 - me; }

  /// Call this after changing `mine.status`.
  void announce_status() noexcept {
    before_release(&mine.status);
    mine.status.edition.store(++edition, std::memory_order_release);
    doorbell.ring(Doorbell::frames);
  }

  /// Makes the link's timer fire at `deadline`, unless it will sooner.
  void wake_by(Deadline deadline) noexcept {
    if (deadline < timer) {
      timer = deadline;
      host.set_timer(deadline);
    }
  }

  Engine& engine;
  LinkHost& host;
  Segment& segment;
  const std::size_t me;
  EndControl& mine;
  EndControl& theirs;
  Doorbell doorbell;
  PeerMemory peer_memory;
  Offers offers;
  std::uint32_t edition = 0;
  Deadline timer = Deadline::max();
};

/// How many messages a shortcut is compiled for. The form for one, which latency depends on, has no loop.
enum class Run : std::uint8_t { one, many };

/// The most that is copied between two checks that the peer's block is still there.
inline constexpr std::uint32_t largest_direct_piece = 1024 * 1024;

constexpr bool uses_receive(detail::SendOpcode opcode) noexcept {
  return detail::is_send(opcode) || detail::has_immediate(opcode);
}

}  // namespace verbena::software::shm
