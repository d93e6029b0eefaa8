#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/barriers.hpp"

namespace verbena::base {

inline constexpr std::size_t largest_small_copy = 32;

/// memcpy() for up to that many bytes, with no call: it copies the head and the tail, which may overlap.
/// Returns false for more.
[[gnu::always_inline]] inline bool copy_if_small(std::byte* to, const std::byte* from,
                                                 std::size_t size) noexcept {
  const auto copy_ends = [&]<std::size_t width>() {
    std::memcpy(to, from, width);
    std::memcpy(to + size - width, from + size - width, width);
  };
  if (size - 8 <= 8) [[likely]] {
    copy_ends.template operator()<8>();
  } else if (size > largest_small_copy) {
    return false;
  } else if (size > 16) {
    copy_ends.template operator()<16>();
  } else if (size >= 4) {
    copy_ends.template operator()<4>();
  } else if (size >= 2) {
    copy_ends.template operator()<2>();
  } else if (size == 1) {
    *to = *from;
  }
  return true;
}

/// Where the bytes of a copy are.
enum class Source : std::uint8_t {
  anywhere,
  ring,  ///< In memory that another core has just written, and will soon write again.
};

/// memcpy() for at least 64 bytes, with plain loads and stores.
[[gnu::noinline]] inline void copy_in_blocks(std::byte* to, const std::byte* from,
                                             std::size_t size) noexcept {
  constexpr std::size_t block = 64;
  for (std::size_t done = 0; done < size - block; done += block) {
    std::memcpy(to + done, from + done, block);
    compiler_fence();  // Or the compiler might make one call of the loop.
  }
  std::memcpy(to + size - block, from + size - block, block);
}

/// On AMD's Zen 3, a string instruction can leave its source three times slower for another core to write
/// again. On Zen 5 it is a fifth quicker than a loop.
inline bool needs_loop([[maybe_unused]] Source source) noexcept {
#ifdef __x86_64__
  return source == Source::ring && __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

/// From about 2 KiB, the C library uses a string instruction. On Zen 3 that falls to a tenth of its speed if
/// the target lies just after the source within their pages, as a large block from malloc() does.
template <Source source>
[[gnu::noinline]] void copy_large(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  const std::size_t lead =
      (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % 4096;
  if (needs_loop(source) || (lead != 0 && lead < 32)) {
    copy_in_blocks(to, from, size);
  } else {
    std::memcpy(to, from, size);
  }
}

template <Source source = Source::anywhere>
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from,
                                              std::size_t size) noexcept {
  if (copy_if_small(to, from, size)) {
    return;
  }
  if (size <= 2 * largest_small_copy) {
    std::memcpy(to, from, largest_small_copy);
    std::memcpy(to + size - largest_small_copy, from + size - largest_small_copy, largest_small_copy);
  } else if (size <= 2048) {
    std::memcpy(to, from, size);
  } else {
    copy_large<source>(to, from, size);
  }
}

inline constexpr std::size_t word_size = 8;

/// The size of the widest aligned word, of up to 8 bytes, in which `size` bytes at `to` end. `size` is not 0.
inline std::size_t last_word_size(const std::byte* to, std::size_t size) noexcept {
  const std::uintptr_t end = (reinterpret_cast<std::uintptr_t>(to) + size) | word_size;
  return std::min<std::size_t>(end & (0 - end), std::bit_floor(size));
}

template <typename Word>
[[gnu::always_inline]] inline void release_word(std::byte* to, const std::byte* from) noexcept {
  Word word;
  std::memcpy(&word, from, sizeof word);
  std::atomic_ref(*reinterpret_cast<Word*>(to)).store(word, std::memory_order_release);
}

/// Stores a word whose `size` is from last_word_size().
[[gnu::always_inline]] inline void release_last_word(std::byte* to, const std::byte* from,
                                                     std::size_t size) noexcept {
  size == 8   ? release_word<std::uint64_t>(to, from)
  : size == 4 ? release_word<std::uint32_t>(to, from)
  : size == 2 ? release_word<std::uint16_t>(to, from)
              : release_word<std::uint8_t>(to, from);
}

/// copy_bytes() for a target that another thread may be watching: whoever sees the last byte sees all.
///
/// memcpy() stores in any order, and may store a byte twice, which would undo a watcher's reset. So the last
/// word gets one store of its own. Its release also covers string and non-temporal stores: the processor
/// keeps the first kind before a later store, and the C library ends the second with a fence.
template <Source source = Source::anywhere>
[[gnu::always_inline]] inline void copy_in_order(std::byte* to, const std::byte* from,
                                                 std::size_t size) noexcept {
  if (size >= word_size && (reinterpret_cast<std::uintptr_t>(to) + size) % word_size == 0) [[likely]] {
    const std::size_t body = size - word_size;
    if (body != 0) {
      copy_bytes<source>(to, from, body);
    }
    release_word<std::uint64_t>(to + body, from + body);
  } else if (size != 0) {
    const std::size_t last = last_word_size(to, size);
    const std::size_t body = size - last;
    copy_bytes<source>(to, from, body);
    release_last_word(to + body, from + body, last);
  }
}

}  // namespace verbena::base
