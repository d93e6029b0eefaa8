#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>

// What `--rewrite` and `--verify` do to a message. The floors do the same with this very code.

namespace verbena::cli {

/// Writes every byte, as fast as the machine can.
inline void rewrite(std::span<std::byte> message, std::uint64_t sequence) {
  std::memset(message.data(), static_cast<int>(sequence % 255), message.size());
}

/// Reads every byte, as fast as the machine can, by looking for the one value that rewrite() never stores.
inline void read_through(std::span<const std::byte> message) {
  if (std::memchr(message.data(), 255, message.size()) != nullptr) {
    throw std::runtime_error("a message arrived damaged");
  }
}

/// The pattern's word at `offset`. Every byte depends on both arguments, so stale or misplaced data shows.
inline std::uint64_t pattern_word(std::uint64_t sequence, std::uint64_t offset) {
  const std::uint64_t mixed = ((sequence << 32U) + offset + 1) * 0x9e3779b97f4a7c15U;
  return mixed ^ (mixed >> 32U);
}

/// Fills `message` with the pattern of message number `sequence`.
inline void write_pattern(std::span<std::byte> message, std::uint64_t sequence) {
  std::uint64_t word = 0;
  for (std::size_t offset = 0; offset < message.size(); ++offset, word >>= 8U) {
    word = offset % 8 == 0 ? pattern_word(sequence, offset) : word;
    message[offset] = static_cast<std::byte>(word);
  }
}

/// Throws, naming the first wrong byte, unless `message` is what write_pattern() makes.
inline void check_pattern(std::span<const std::byte> message, std::uint64_t sequence) {
  std::uint64_t word = 0;
  for (std::size_t offset = 0; offset < message.size(); ++offset, word >>= 8U) {
    word = offset % 8 == 0 ? pattern_word(sequence, offset) : word;
    if (message[offset] != static_cast<std::byte>(word)) {
      throw std::runtime_error("verification failed at byte " + std::to_string(offset) + " of message " +
                               std::to_string(sequence));
    }
  }
}

}  // namespace verbena::cli
