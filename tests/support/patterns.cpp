#include "support/patterns.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

namespace verbena::test {
namespace {

// Tests are built without optimisation, so patterns are copied and compared in blocks, never byte by byte.
// Each block is a window on one table of noise, at a place that the seed and the block's number choose.
constexpr std::size_t pattern_block = 4096;
constexpr std::size_t pattern_windows = 32749;

std::span<const std::byte> pattern_window(std::uint64_t seed, std::uint64_t offset, std::size_t most) {
  static const auto noise = [] {
    std::array<std::uint64_t, (pattern_windows + pattern_block) / 8 + 1> words{};
    std::ranges::generate(words, std::mt19937_64());
    return words;
  }();
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  const std::uint64_t hash = ((seed * odd >> 7) + offset / pattern_block) * odd >> 20;
  const std::size_t within = offset % pattern_block;
  return std::as_bytes(std::span(noise))
      .subspan(hash % pattern_windows + within, std::min(most, pattern_block - within));
}

}  // namespace

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed, std::uint64_t offset) {
  for (std::size_t done = 0; done < bytes.size();) {
    const auto window = pattern_window(seed, offset + done, bytes.size() - done);
    std::memcpy(bytes.data() + done, window.data(), window.size());
    done += window.size();
  }
}

std::vector<std::byte> make_pattern(std::size_t size, std::uint64_t seed, std::uint64_t offset) {
  std::vector<std::byte> bytes(size);
  fill_pattern(bytes, seed, offset);
  return bytes;
}

::testing::AssertionResult has_pattern(std::span<const std::byte> bytes, std::uint64_t seed,
                                       std::uint64_t offset) {
  for (std::size_t done = 0; done < bytes.size();) {
    const auto window = pattern_window(seed, offset + done, bytes.size() - done);
    if (auto same = same_bytes(bytes.subspan(done, window.size()), window); !same) {
      return same << ", counting from byte " << done << " of " << bytes.size() << " in pattern " << seed;
    }
    done += window.size();
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult same_bytes(std::span<const std::byte> actual,
                                      std::span<const std::byte> expected) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return ::testing::AssertionSuccess();
  }
  const auto [found, wanted] = std::ranges::mismatch(actual, expected);
  if (found == actual.end()) {
    return ::testing::AssertionFailure() << "the bytes changed while they were compared";
  }
  return ::testing::AssertionFailure()
         << "byte " << found - actual.begin() << " is " << std::to_integer<int>(*found) << ", not "
         << std::to_integer<int>(*wanted);
}

::testing::AssertionResult is_zero(std::span<const std::byte> bytes) {
  // Equal to itself shifted by one, and starting with zero.
  if (bytes.empty() ||
      (bytes[0] == std::byte{} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0)) {
    return ::testing::AssertionSuccess();
  }
  return same_bytes(bytes, std::vector<std::byte>(bytes.size()));
}

}  // namespace verbena::test
