#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "provider/software/shm/sanitizer.hpp"

namespace verbena::software::shm {

/// Decides which end carries out the plain reads and writes at the head of a ring. That is the consumer's
/// job. But it may have stopped polling, or be stopped altogether, and then the producer takes them back and
/// does them through the kernel. They stay in the ring, void, until the consumer passes over them.
///
/// Either end holds it for a turn, and neither waits for it. The consumer writes its receipt before it lets
/// go.
class Turnstile {
 public:
  /// The frames before `end` that the consumer has not passed are void, if there `are_any`.
  struct Voided {
    bool are_any = false;
    std::uint32_t end = 0;

    [[nodiscard]] bool includes(std::uint32_t frame) const noexcept {
      return are_any && static_cast<std::int32_t>(end - frame) > 0;
    }
  };

  std::optional<Voided> try_to_hold() noexcept {
    std::uint64_t word = word_.load(std::memory_order_relaxed) & ~held;
    if (!word_.compare_exchange_strong(word, word | held)) {
      return std::nullopt;
    }
    after_acquire(this);
    return Voided{.are_any = (word & has_void) != 0, .end = static_cast<std::uint32_t>(word)};
  }
  void let_go(Voided voided) noexcept {
    before_release(this);
    word_.store(voided.are_any ? has_void | voided.end : 0, std::memory_order_release);
  }

  [[nodiscard]] bool is_held() const noexcept { return (word_.load(std::memory_order_acquire) & held) != 0; }
  [[nodiscard]] bool has_void_frames() const noexcept {
    return (word_.load(std::memory_order_relaxed) & has_void) != 0;
  }

 private:
  static constexpr std::uint64_t has_void = std::uint64_t{1} << 32U;
  static constexpr std::uint64_t held = std::uint64_t{1} << 33U;

  std::atomic<std::uint64_t> word_;
};

}  // namespace verbena::software::shm
