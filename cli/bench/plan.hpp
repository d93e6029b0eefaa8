#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "verbena/verbs/completion_queue.hpp"

namespace verbena::cli {

/// Where the messages lie.
enum class Memory : std::uint8_t { allocated, ordinary };

/// What the two sides do with a message's bytes.
enum class Payload : std::uint8_t {
  untouched,  ///< Nothing, as in perftest and ucx_perftest.
  rewritten,  ///< The sender writes each one, and the receiver reads each one.
  verified,   ///< The sender writes a pattern, and the receiver checks it.
};

/// One test at one size, on a connection of its own. The client decides it, and tells the server.
struct Plan {
  static constexpr std::size_t encoded_size = 40;
  static constexpr std::uint32_t max_size = 1U << 30U;
  static constexpr std::uint32_t max_chain = 256;
  static constexpr std::uint32_t max_idle_connections = 1'000'000;
  /// How many bursts are under way in a throughput test.
  static constexpr std::uint32_t bursts = 4;

  std::string test{};  ///< The first 12 characters travel. Admission restores the rest.
  std::uint32_t size = 8;
  std::uint32_t chain = 1;
  std::uint32_t idle_connections = 0;
  std::chrono::milliseconds duration{500};
  Memory memory = Memory::allocated;
  Payload payload = Payload::untouched;
  WaitMode wait = WaitMode::spin;
  bool last = true;  ///< Whether the server is finished after this one.

  /// Whether one message at a time is under way.
  [[nodiscard]] bool is_latency() const { return !test.ends_with("-bw") && !test.ends_with("-rate"); }
  /// How many messages share one completion and one credit: a whole number of chains, at most max_chain.
  [[nodiscard]] std::uint32_t burst() const;
  /// How many messages need a place of their own. Those that nobody touches share one.
  [[nodiscard]] std::uint32_t slots() const;
  /// The distance between those places: whole cache lines.
  [[nodiscard]] std::uint64_t stride() const { return (std::uint64_t{size} + 63) / 64 * 64; }
  /// The bytes that one side needs for its outgoing and incoming messages.
  [[nodiscard]] std::uint64_t footprint() const { return 2 * stride() * slots(); }

  /// Short enough for a connect's private data.
  [[nodiscard]] std::vector<std::byte> encode() const;
  /// Reads the start of `bytes`. Throws ProtocolError unless every field is in range.
  static Plan decode(std::span<const std::byte> bytes);

  bool operator==(const Plan&) const = default;
};

/// What a server agrees to. These bound its memory, whatever a client asks for.
struct Admission {
  std::string test{};
  std::uint64_t max_memory = 256U << 20U;
  std::uint32_t max_idle_connections = 10'000;

  /// Decodes a client's plan. Throws ProtocolError, with a reason for the client, if it is not acceptable.
  [[nodiscard]] Plan admit(std::span<const std::byte> request) const;
};

}  // namespace verbena::cli
