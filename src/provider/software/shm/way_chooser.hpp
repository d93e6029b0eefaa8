#pragma once

#include <algorithm>
#include <cstdint>

#include "provider/software/shm/wire.hpp"
#include "provider/software/tuning.hpp"

namespace verbena::software::shm {

/// Chooses between the ring and the kernel, for a read or write that could take either.
///
/// The ring is quicker if a thread of the peer's is watching it, and the kernel if not. So the ring is used
/// while the peer says that one is. A peer can say so and be elsewhere, such as a thread that has polled once
/// and now spins on memory. The requests are then taken back, and the peer is not believed for a spell, which
/// doubles each time. For a stream of requests, it is worth waking the peer's device thread to watch the
/// ring.
class WayChooser {
 public:
  explicit WayChooser(Wire& wire) noexcept : wire_(wire) {}

  [[nodiscard]] bool prefers_ring() const noexcept {
    return (spell_left_ == 0 && wire_.doorbell.peer_is_watching()) || !wire_.cross_memory.may_work();
  }

  [[nodiscard]] bool distrusts_ring() const noexcept { return spell_left_ != 0; }

  /// The frames before `end` are void.
  void note_taken_back(std::uint32_t end) noexcept {
    void_end_ = end;
    spell_left_ = spell_;
    spell_ = std::min(2 * spell_, tuning::longest_spell_of_kernel_copies);
  }
  void note_ring_served() noexcept { spell_ -= spell_ > tuning::shortest_spell_of_kernel_copies ? 1 : 0; }

  /// For after each request that went through the kernel.
  void note_kernel_copy(std::uint32_t length) noexcept {
    wire_.count_served_for_peer();
    const std::uint32_t cost = 1 + (length / tuning::bytes_that_cost_a_call);
    if (spell_left_ != 0) {
      spell_left_ -= std::min(cost, spell_left_ - (has_passed_void_frames() ? 0U : 1U));
    } else {
      burst_bytes_ += length;
      if (burst_ += cost; burst_ >= tuning::shortest_stream_of_copies) {
        burst_ = 0;
        look_for_stream();
      }
    }
  }

 private:
  [[nodiscard]] bool has_passed_void_frames() const noexcept {
    const std::uint32_t frames = wire_.theirs.request_receipt.frames.load(std::memory_order_relaxed);
    return void_end_ - frames - 1 >= request_frames;
  }

  /// In a stream, requests come fast, do not wait for completions, and are no answers to the peer's.
  void look_for_stream() noexcept {
    const Deadline now = Clock::now();
    const Clock::duration allowed = (tuning::shortest_stream_of_copies * tuning::longest_gap_in_stream) +
                                    std::chrono::nanoseconds(std::exchange(burst_bytes_, 0));
    const bool is_fast = now - std::exchange(burst_start_, now) < allowed;
    const std::uint64_t peer_calls = wire_.theirs.call.count.load(std::memory_order_relaxed);
    if (std::exchange(peer_calls_, peer_calls) == peer_calls && is_fast &&
        wire_.engine.limits().sends - wire_.engine.free_send_slots() >= tuning::shortest_stream_of_copies) {
      wire_.doorbell.ring(Doorbell::frames);
    }
  }

  Wire& wire_;
  std::uint32_t void_end_ = 0;
  std::uint32_t spell_left_ = 0;
  std::uint32_t spell_ = tuning::shortest_spell_of_kernel_copies;
  std::uint32_t burst_ = 0;
  std::uint64_t burst_bytes_ = 0;
  std::uint64_t peer_calls_ = 0;
  Deadline burst_start_{};
};

}  // namespace verbena::software::shm
