#pragma once

#include <atomic>
#include <cstdint>

#include "base/barriers.hpp"
#include "provider/software/shm/messages.hpp"

namespace verbena::software::shm {

/// Wakes an end that has stopped polling, with one byte on the socket.
///
/// The sleeper sets what it wants in its word, and then looks for work. The other end publishes work, and
/// then reads that word. With a full fence between the two steps on both sides, one of them sees the other's
/// store.
///
/// An end that has polled for a while sets its word to `unfenced`, which spares its peer the fence. It then
/// pays itself, the next time that it arms, by fencing the peer's core: a store that came before that fence
/// is visible to its look for work, and a load that came after it sees the new word. The fences stay until it
/// has polled for a while again, so a connection that sleeps often pays once.
class Doorbell {
 public:
  static constexpr std::uint32_t frames = 1;  // And changes of status.
  static constexpr std::uint32_t receipts = 2;

  Doorbell(std::atomic<std::uint32_t>& mine, std::atomic<std::uint32_t>& theirs,
           const base::Descriptor& socket, bool both_can_fence) noexcept
      : mine_(&mine), theirs_(&theirs), socket_(&socket), both_can_fence_(both_can_fence) {}

  /// Call this after publishing `what`.
  void ring(std::uint32_t what) noexcept {
    base::compiler_fence();
    if (theirs_->load(std::memory_order_relaxed) != unfenced) [[unlikely]] {
      ring_with_fence(what);
    }
  }

  /// Look for work after this.
  void arm(std::uint32_t wanted) noexcept {
    busy_polls_ = 0;
    if ((mine_->load(std::memory_order_relaxed) & wanted) == wanted) {
      return;  // Still armed, and the fence from then covers all that has been published since.
    }
    mine_->store(wanted, std::memory_order_relaxed);
    if (std::exchange(peer_is_unfenced_, false)) {
      base::fence_all_processes();
    } else {
      base::full_fence();
    }
  }

  /// Look for work after this too: what is published later finds peer_is_polled().
  void disarm() noexcept {
    if (!peer_is_unfenced_) {
      mine_->store(polled, std::memory_order_relaxed);
      base::full_fence();
    }
  }

  /// Whether nothing wakes the peer, which relies on its next poll.
  [[nodiscard]] bool peer_is_polled() const noexcept {
    return (theirs_->load(std::memory_order_relaxed) & (polled | unfenced)) != 0;
  }
  void report_stall() const noexcept { send_message(*socket_, Stalled()); }

  /// Counts a poll that found work.
  void count_busy_poll() noexcept {
    constexpr std::uint32_t polls_before_unfencing = 128;
    if (++busy_polls_ == polls_before_unfencing && both_can_fence_ && base::can_fence_all_processes())
        [[unlikely]] {
      peer_is_unfenced_ = true;
      mine_->store(unfenced, std::memory_order_relaxed);
    }
  }

 private:
  static constexpr std::uint32_t unfenced = 4;
  static constexpr std::uint32_t polled = 8;

  [[gnu::noinline]] void ring_with_fence(std::uint32_t what) noexcept {
    base::full_fence();
    std::uint32_t word = theirs_->load(std::memory_order_relaxed);
    while ((word & what) != 0) {
      if (theirs_->compare_exchange_weak(word, 0, std::memory_order_relaxed)) {
        send_wake_up(*socket_);
        return;
      }
    }
  }

  std::atomic<std::uint32_t>* mine_;
  std::atomic<std::uint32_t>* theirs_;
  const base::Descriptor* socket_;
  std::uint32_t busy_polls_ = 0;
  bool both_can_fence_;
  bool peer_is_unfenced_ = false;
};

}  // namespace verbena::software::shm
