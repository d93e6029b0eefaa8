#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/copy.hpp"

namespace verbena::base {

/// The right to write to memory for as long as a shared word keeps its value. Another process can take it
/// away even from a thread that is stopped in the middle of a write: it changes the word, and then sees that
/// thread off the CPU.
///
/// Each write is one of the kernel's restartable sequences, and begins with a look at the word. A thread that
/// is preempted, stopped or signalled in there never comes back to it. The call then returns false, as it
/// does if the word has changed, and always where there is no support.
class Permit {
 public:
  /// How often a write is worth trying. A preemption fails one attempt, and a debugger's watchpoint all.
  static constexpr int most_attempts = 4;

  Permit(const std::atomic<std::uint64_t>& word, std::uint64_t value) noexcept
      : word_(&word), value_(value) {}

  /// It takes x86-64 and glibc 2.35. Valgrind has none, and nor does a build whose sanitizer has to see each
  /// store.
  static bool has_support() noexcept;

  [[nodiscard]] bool is_valid() const noexcept { return word_->load() == value_; }

  /// After a failure, any of the bytes may have been copied.
  [[nodiscard]] bool copy(std::byte* to, std::span<const std::byte> from, Source source) const noexcept;
  /// Releases one aligned word of 1, 2, 4 or 8 bytes, or does nothing.
  [[nodiscard]] bool store(std::byte* to, std::span<const std::byte> word) const noexcept;
  /// Returns what `target` held.
  [[nodiscard]] std::optional<std::uint64_t> compare_and_swap(std::uint64_t& target, std::uint64_t expected,
                                                              std::uint64_t desired) const noexcept;

  /// store(), for when the other process has to know whether it happened. Just before, the low half of `note`
  /// becomes `during`, and just after, all of it becomes `after`.
  [[nodiscard]] bool store(std::byte* to, std::span<const std::byte> word, std::atomic<std::uint64_t>& note,
                           std::uint32_t during, std::uint32_t after) const noexcept;
  /// Whether the word has been stored by a thread that is stopped at `instruction`, and whose `note` is
  /// between the two. Nothing if that cannot be told, as in a signal handler.
  static std::optional<bool> has_stored(std::uint64_t note, std::uint64_t instruction) noexcept;

 private:
  const std::atomic<std::uint64_t>* word_;
  std::uint64_t value_;
};

}  // namespace verbena::base
