#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace verbena::test {

// A pattern is an endless stream of bytes that depends on a seed. It does not repeat, so data that is
// shifted, repeated or stale does not pass for the right data. `offset` is where in the stream `bytes`
// starts.

/// Writes the pattern.
void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed, std::uint64_t offset = 0);
/// A new vector that holds the pattern.
std::vector<std::byte> make_pattern(std::size_t size, std::uint64_t seed, std::uint64_t offset = 0);
/// Whether `bytes` holds the pattern; if not, says where it first differs.
::testing::AssertionResult has_pattern(std::span<const std::byte> bytes, std::uint64_t seed,
                                       std::uint64_t offset = 0);
/// Whether both hold the same bytes; if not, says where they first differ.
::testing::AssertionResult same_bytes(std::span<const std::byte> actual, std::span<const std::byte> expected);
/// Whether every byte is zero.
::testing::AssertionResult is_zero(std::span<const std::byte> bytes);

}  // namespace verbena::test
