#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "provider/software/memory/copy.hpp"
#include "verbena/verbs/memory_options.hpp"

namespace verbena::software {

class Allocation;
class Backing;

/// What a key opens. It is used only under a queue pair's lock.
struct Registration {
  std::uint32_t key = 0;
  Access access = Access::none;
  std::uint64_t address = 0;  // What requests call its first byte.
  std::uint64_t length = 0;
  std::byte* memory = nullptr;              // Where that byte is in this process.
  Allocation* allocation = nullptr;         // Null for the caller's own memory,
  const Backing* backing = nullptr;         // which has this instead.
  const Registration* region = nullptr;     // What a window is a part of.
  mutable bool allows_plain_copies = true;  // Its Backing may clear this at any time.

  [[nodiscard]] bool covers(std::uint64_t start, std::uint64_t size) const noexcept {
    std::uint64_t rest = 0;  // The offset wraps to something huge if start is too low.
    if (__builtin_sub_overflow(length, start - address, &rest)) [[unlikely]] {
      return false;
    }
    return size <= rest;
  }
  [[nodiscard]] bool grants(Access needed, std::uint64_t start, std::uint64_t size) const noexcept {
    return has(access, needed) && covers(start, size);
  }
  /// Where a covered address is. Unless is_plain(), only the calls below may touch it.
  [[nodiscard]] std::byte* at(std::uint64_t start) const noexcept { return memory + (start - address); }
  [[nodiscard]] bool is_plain() const noexcept {
    return std::atomic_ref(allows_plain_copies).load(std::memory_order_relaxed);
  }

  // These return false if the program has unmapped, protected or truncated some of the memory.

  [[nodiscard]] bool copy_out(std::byte* to, std::span<const std::byte> mine) const noexcept {
    return is_plain() ? (copy_bytes(to, mine.data(), mine.size()), true)
                      : copy_guarded(to, mine.data(), mine);
  }
  template <Source source = Source::anywhere>
  [[nodiscard]] bool copy_in(std::span<std::byte> mine, const std::byte* from) const noexcept {
    return is_plain() ? (copy_bytes<source>(mine.data(), from, mine.size()), true)
                      : copy_guarded(mine.data(), from, mine);
  }
  /// copy_in() for the target of a write, whose last word lands last.
  template <Source source = Source::anywhere>
  [[nodiscard]] bool write(std::span<std::byte> mine, const std::byte* from) const noexcept {
    return is_plain() ? (copy_in_order<source>(mine.data(), from, mine.size()), true)
                      : write_guarded(mine, from);
  }
  /// For an atomic, which no kernel call can carry out, and for the words of an error.
  [[nodiscard]] bool can_touch(std::span<const std::byte> mine, bool for_writing) const noexcept;

 private:
  /// If it is neither this nor plain, a sanitizer follows its copies.
  [[nodiscard]] bool is_guarded() const noexcept;
  [[gnu::cold]] bool copy_guarded(std::byte* to, const std::byte* from,
                                  std::span<const std::byte> mine) const noexcept;
  [[gnu::cold]] bool write_guarded(std::span<std::byte> mine, const std::byte* from) const noexcept;
};

}  // namespace verbena::software
