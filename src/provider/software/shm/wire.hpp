#pragma once

#include "provider/software/memory/atomics.hpp"
#include "provider/software/queue_pair/link.hpp"
#include "provider/software/shm/cross_memory.hpp"
#include "provider/software/shm/doorbell.hpp"
#include "provider/software/shm/invitations.hpp"
#include "provider/software/shm/peer_memory.hpp"
#include "provider/software/shm/ring.hpp"

namespace verbena::software::shm {

/// What the two halves of an established link share: the half that sends requests, and the half that serves
/// the peer's.
struct Wire {
  Wire(Line& its_line, LinkHost& its_host)
      : line(its_line),
        engine(its_host.engine()),
        host(its_host),
        segment(line.segment()),
        me(index_of(line.role())),
        peer(line.role() == Role::maker ? index_of(Role::taker) : index_of(Role::maker)),
        mine(segment.controls[me]),
        theirs(segment.controls[peer]),
        doorbell(line, mine, theirs),
        peer_memory(line, mine.copies, theirs.status),
        cross_memory(line, mine.call, theirs.status.exposure) {}

  [[nodiscard]] bool is_own_peer() const noexcept { return peer == me; }

  /// Call this after changing `mine.status`.
  void announce_status() noexcept {
    before_release(&mine.status);
    mine.status.generation.store(++generation, std::memory_order_release);
    doorbell.ring(Doorbell::frames);
  }

  /// Call this before such a request completes, so that the peer's counters are never behind.
  void count_served_for_peer() noexcept {
    mine.served_for_peer.store(mine.served_for_peer.load(std::memory_order_relaxed) + 1,
                               std::memory_order_relaxed);
  }

  /// The same for any request that the peer does not see, since its PSN is to move on.
  void count_packets_for_peer(std::uint32_t length) noexcept {
    mine.direct_packets.store(
        mine.direct_packets.load(std::memory_order_relaxed) + engine.packets().in(length),
        std::memory_order_relaxed);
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

  Line& line;
  Engine& engine;
  LinkHost& host;
  Segment& segment;
  const std::size_t me;
  const std::size_t peer;
  EndControl& mine;
  EndControl& theirs;
  Doorbell doorbell;
  PeerMemory peer_memory;
  CrossMemory cross_memory;
  Invitations invitations;
  std::uint32_t generation = 0;
  unsigned work_in_hand = 0;
};

/// Whether either end could carry it out, since it needs nothing but the target's memory.
constexpr bool is_plain_transfer(detail::SendOpcode opcode) noexcept {
  return opcode == detail::SendOpcode::write || opcode == detail::SendOpcode::read;
}

/// How many messages a shortcut is compiled for. The form for one, which latency depends on, has no loop.
enum class Run : std::uint8_t { one, many };

}  // namespace verbena::software::shm
