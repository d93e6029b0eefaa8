#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/barriers.hpp"
#include "provider/software/queue_pair/link.hpp"
#include "provider/software/shm/layout.hpp"
#include "provider/software/shm/line.hpp"
#include "provider/software/tuning.hpp"

namespace verbena::software::shm {

/// Wakes an end that has stopped polling.
///
/// That end says in its words whom to wake, and then looks for work. The other end publishes work, and then
/// reads those words. With a full fence between the two steps on both sides, one of them sees the other's
/// store. The end that rings first clears the word, so each arming costs one ring at most.
///
/// A whole message, and the end of a signaled request, each have a word that names a Bell: they complete
/// something, so the application is woken for them. The word also says how far that end had got, since the
/// peer may come to read it only after that end has dealt with the work and armed again. All other work wakes
/// the device thread.
///
/// An end that has polled for a while sets its word for work to `unfenced`, which spares its peer the fence.
/// It then pays itself, the next time that it arms, by fencing the peer's core: a store that came before that
/// fence is visible to its look for work, and a load that came after it sees the new word. The fences stay
/// until it has polled for a while again, so a connection that sleeps often pays once.
class Doorbell {
 public:
  // Other work, for the device thread.
  static constexpr std::uint32_t frames = 1;  // And changes of status.
  static constexpr std::uint32_t receipts = 2;

  /// One kind of completion, as an end arms for it.
  struct Wish {
    Waker waker{};
    std::uint32_t reached = 0;  ///< The frames that it has consumed, or its requests that are done.
  };

  Doorbell(Line& line, EndControl& mine, EndControl& theirs)
      : mine_(&mine.doorbell),
        theirs_(&theirs.doorbell),
        line_(&line),
        peer_can_fence_(&theirs.status.can_fence) {
    mine.doorbell.secret.store(Bell::own_secret(), std::memory_order_relaxed);
    mine.status.can_fence.store(base::can_fence_all_processes(), std::memory_order_relaxed);
  }

  /// Call this after publishing `work`.
  void ring(std::uint32_t work) noexcept {
    if (needs_fence()) [[unlikely]] {
      ring_for_work(work);
    }
  }
  /// Call this after publishing what completes something: frames up to `end`, or the receipt of requests up
  /// to it.
  void ring(Waker::Kind kind, std::uint32_t end) noexcept {
    if (needs_fence()) [[unlikely]] {
      ring_for_completion(kind, end);
    }
  }
  /// For a peer that has left requests waiting, whomever it has asked to be woken.
  void report_stall() const noexcept { line_->send(WakeUp()); }

  /// Look for work after this.
  void arm(std::uint32_t work, const Wish& message, const Wish& completion) noexcept;
  /// Has the peer use fences again. If all of a queue's links do this first, one fence serves to arm them.
  void refence() noexcept;
  /// A thread polls from now on.
  void disarm() noexcept;
  /// The device thread polls until the next arm(), and does for those who wait what a ring would have.
  void watch() noexcept {
    if ((mine_->work.load(std::memory_order_relaxed) & (polled | unfenced)) == 0) {
      mine_->work.store(polled, std::memory_order_relaxed);
    }
  }
  /// Whether the peer has rung for `kind`, and note_ring() has yet to follow.
  [[nodiscard]] bool has_rung(Waker::Kind kind) const noexcept {
    const auto index = static_cast<std::size_t>(kind);
    return armed_[index].awaits_ring ||
           (armed_[index].stale_rings != nullptr &&
            mine_->wishes[index].load(std::memory_order_relaxed) != armed_[index].word);
  }
  /// The peer's ring for `kind` has come, or it has said that none will.
  void note_ring(Waker::Kind kind) noexcept;
  /// Takes what the peer has said of rings that will not come.
  void note_missed_rings() noexcept;
  /// The link is ending.
  void stop() noexcept;

  /// Whether nothing wakes the peer, which relies on its next poll.
  [[nodiscard]] bool peer_is_polled() const noexcept {
    return (theirs_->work.load(std::memory_order_relaxed) & (polled | unfenced)) != 0;
  }

  /// Whether a thread of the peer's polls, or has been woken and has not gone back to sleep.
  [[nodiscard]] bool peer_is_watching() const noexcept {
    return (theirs_->work.load(std::memory_order_relaxed) & frames) == 0;
  }

  /// Counts a poll that found work.
  void count_busy_poll() noexcept {
    if (++busy_polls_ == tuning::polls_before_unfencing) [[unlikely]] {
      unfence();
    }
  }

 private:
  static constexpr std::uint32_t unfenced = 4;
  static constexpr std::uint32_t polled = 8;

  /// What this end knows of one of its words for completions.
  struct Armed {
    std::uint64_t word = 0;                             // As this end last stored it.
    std::atomic<std::uint32_t>* stale_rings = nullptr;  // Of the bell that it names, if those are counted.
    bool awaits_ring = false;  // The peer has cleared it, and that bell has yet to hear.
  };

  [[nodiscard]] bool needs_fence() const noexcept {
    base::compiler_fence();
    return theirs_->work.load(std::memory_order_relaxed) != unfenced;
  }
  /// Spares the peer its fences, if this end is polled.
  void unfence() noexcept;
  void ring_for_work(std::uint32_t work) noexcept;
  void ring_for_completion(Waker::Kind kind, std::uint32_t end) noexcept;
  /// Returns whether the word has changed.
  bool store_wish(Waker::Kind kind, Wish wish) noexcept;

  DoorbellWords* mine_;
  DoorbellWords* theirs_;
  Line* line_;
  const std::atomic<bool>* peer_can_fence_;
  std::array<Armed, 2> armed_{};
  std::uint32_t busy_polls_ = 0;
  bool peer_is_unfenced_ = false;
  std::uint64_t owed_fence_ = 0;  // After refence(), the one that the next arming needs.
};

}  // namespace verbena::software::shm
