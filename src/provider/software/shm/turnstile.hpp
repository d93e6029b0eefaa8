#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "base/permit.hpp"
#include "base/tasks.hpp"
#include "provider/software/shm/sanitizer.hpp"

namespace verbena::software::shm {

/// Decides which end carries out the plain reads and writes at the head of a ring. That is the consumer's
/// job. But it may have stopped polling, or be stopped altogether, and then the producer takes them back and
/// does them through the kernel. They stay in the ring, void, until the consumer passes over them.
///
/// Each end stores its own word and then reads the other's, and neither waits. The producer's word is the
/// consumer's permit, so a consumer that is stopped in the middle of its turn can be passed too: its word
/// says how far it had got, and it places and answers nothing more when it goes on. Only while it stands
/// firm, for what it cannot do under a permit, does the producer have to wait for it.
class Turnstile {
 public:
  // For the consumer, which writes its receipt before it ends its turn. `frame` is the first that it has not
  // carried out.

  std::optional<base::Permit> begin_turn(std::uint32_t frame) noexcept {
    thread_.store(base::this_thread_id(), std::memory_order_relaxed);
    turn_.store(word(yielding, frame));
    const std::uint64_t holds = holds_.load();
    if (holds % 2 != 0) {
      end_turn();
      return std::nullopt;
    }
    after_acquire(this);
    return base::Permit(holds_, holds);
  }
  void reach(std::uint32_t frame) noexcept { turn_.store(word(yielding, frame), std::memory_order_release); }
  /// Stores the last word of what `frame` carries, and so reaches the next.
  [[nodiscard]] bool finish(const base::Permit& permit, std::uint32_t frame, std::byte* to,
                            std::span<const std::byte> last) noexcept {
    return permit.store(to, last, turn_, word(storing, frame), word(yielding, frame + 1));
  }
  /// Until the next reach(). Returns false if the turn is lost.
  [[nodiscard]] bool stand_firm(const base::Permit& permit) noexcept {
    turn_.store(word(firm, 0));
    return permit.is_valid();
  }
  void end_turn() noexcept {
    before_release(this);
    turn_.store(0, std::memory_order_release);
  }
  [[nodiscard]] bool is_held() const noexcept { return holds_.load(std::memory_order_acquire) % 2 != 0; }

  // For the producer.

  [[nodiscard]] bool is_in_turn() const noexcept { return turn_.load(std::memory_order_relaxed) != 0; }
  void hold() noexcept { holds_.store(holds_.load(std::memory_order_relaxed) | 1U); }
  void let_go() noexcept {
    before_release(this);
    holds_.store((holds_.load(std::memory_order_relaxed) | 1U) + 1, std::memory_order_release);
  }

  /// The frames that the consumer has receipted, and those that it has carried out.
  struct Progress {
    std::uint32_t receipted = 0;
    std::uint32_t served = 0;
  };
  /// After hold(). Nothing if the consumer may yet carry out more.
  [[nodiscard]] std::optional<Progress> progress(const std::atomic<std::uint32_t>& receipt,
                                                 pid_t consumer) const noexcept {
    const std::uint64_t turn = turn_.load();
    after_acquire(this);
    const std::optional<bool> has_stored = turn != 0 ? has_stopped_after_store(turn, consumer) : false;
    if (!has_stored) {
      return std::nullopt;
    }
    const std::uint32_t receipted = receipt.load(std::memory_order_acquire);
    const auto ahead = static_cast<std::int16_t>(turn + (*has_stored ? 1 : 0) - receipted);
    return Progress{.receipted = receipted,
                    .served = receipted + (turn != 0 && ahead > 0 ? static_cast<std::uint32_t>(ahead) : 0)};
  }

 private:
  enum Stance : std::uint8_t { yielding = 1, storing, firm };

  /// The low bits of a frame's number are enough, since a ring is short.
  static constexpr std::uint32_t word(Stance stance, std::uint32_t frame) noexcept {
    return (std::uint32_t{stance} << 16U) | static_cast<std::uint16_t>(frame);
  }

  [[nodiscard]] std::optional<bool> has_stopped_after_store(std::uint64_t turn,
                                                            pid_t consumer) const noexcept {
    const auto stance = static_cast<std::uint8_t>(turn >> 16U);
    const std::optional<std::uint64_t> instruction =
        stance != firm ? base::where_stopped(consumer, thread_.load()) : std::nullopt;
    if (!instruction || turn_.load() != turn) {
      return std::nullopt;
    }
    return stance == storing ? base::Permit::has_stored(turn, *instruction) : false;
  }

  std::atomic<std::uint64_t> holds_;  // The producer's. Odd while it holds the turnstile.
  std::atomic<std::uint64_t> turn_;   // The consumer's. 0 between its turns.
  std::atomic<pid_t> thread_;         // Whose turn that is.
};

}  // namespace verbena::software::shm
