#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/pages.hpp"
#include "provider/software/memory/allocator.hpp"
#include "provider/software/memory/exposure.hpp"
#include "provider/software/queues/send_queue.hpp"
#include "provider/software/shm/turnstile.hpp"

// The memory that the two ends of a connection share. It starts as zeros. Every word has one writer at a
// time, apart from the doorbells, and whatever is read from it is copied once and then
// checked.

namespace verbena::software::shm {

/// Part of every socket's name, so that peers whose layouts or sessions differ do not meet.
inline constexpr int layout_version = 4;

/// Words that change at different times are this far apart, since cores fetch cache lines in pairs.
inline constexpr std::size_t apart = 2 * base::cache_line;

/// Where the bytes of a frame are.
enum class Payload : std::uint8_t {
  embedded,  ///< In the frame.
  bulk,      ///< In the ring's bulk area.
  pulled,    ///< In an arena of the sender's, from which the receiver copies them.
  placed,    ///< At their target already. The frame only brings a write's immediate data.
};

/// Where a pulled piece is.
struct Pull {
  std::uint64_t arena;
  std::uint64_t token;
  std::uint64_t offset;
  std::uint32_t cell;
  std::uint32_t size;
};

/// A request or response, or the next piece of one. With its ready mark it fills one cache line, so a small
/// message crosses between cores in one transfer.
struct alignas(base::cache_line) Frame {
  static constexpr std::uint8_t wants_invitation =
      1;  // The sender would use the target directly if it could.
  static constexpr auto signaled = static_cast<std::uint8_t>(SendFlags::signaled);
  static constexpr auto solicited = static_cast<std::uint8_t>(SendFlags::solicited);
  static constexpr auto invalidates = static_cast<std::uint8_t>(private_flags::invalidates);
  static constexpr std::uint8_t is_void = 0x80;  // The sender has taken it back. See Turnstile.
  static_assert(((wants_invitation | signaled | solicited | invalidates) & is_void) == 0);
  static constexpr std::size_t embedded_bytes = 32;

  struct Bulk {
    std::uint32_t end;  // The bulk position after this piece.
    std::uint32_t size;
    std::uint32_t offset;  // Into a write that has several pieces.
  };
  struct Operands {
    std::uint64_t compare_or_add;
    std::uint64_t swap;
  };

  static constexpr std::uint8_t flags_from(SendFlags request) noexcept {
    return static_cast<std::uint8_t>(
        request & (SendFlags::signaled | SendFlags::solicited | private_flags::invalidates));
  }

  /// Where a piece of a write, of `size` bytes, lies in it. Only the last can be short enough to be embedded.
  [[nodiscard]] std::uint32_t offset_of(std::size_t size) const noexcept {
    return size == length             ? 0
           : payload == Payload::bulk ? bulk.offset
                                      : length - static_cast<std::uint32_t>(size);
  }

  std::uint32_t mark;  // Stored last; see ready_mark().
  std::uint8_t opcode;
  Payload payload;
  std::uint8_t flags;
  std::uint8_t embedded_size;
  std::uint32_t position;  // Of the request in its send queue.
  std::uint32_t length;    // Of the whole request.
  std::uint32_t immediate;
  std::uint32_t key;
  std::uint64_t address;
  union {
    std::array<std::byte, embedded_bytes> bytes;
    Bulk bulk;
    Pull pull;
    Operands operands;
  };
};
static_assert(sizeof(Frame) == base::cache_line);

/// What marks the frame with this number as written. It differs from the last lap's, and from fresh zeros.
constexpr std::uint32_t ready_mark(std::uint32_t number) noexcept { return number | (1U << 31U); }

/// How far a ring's consumer has got. `frames` is stored last.
struct alignas(apart) Receipt {
  std::atomic<std::uint32_t> frames;
  std::atomic<std::uint32_t> bulk;
  std::atomic<std::uint32_t> requests;  // The position after the latest that was carried out.
};

/// Which end of a segment this is.
enum class Role : std::uint8_t { maker, taker, both };

constexpr std::size_t index_of(Role role) noexcept { return role == Role::taker ? 1 : 0; }

/// It only ever goes up. An end that is `claimed` is about to run.
enum class EndState : std::uint32_t { absent, claimed, running, failed, closed };

/// What rarely changes. `generation` is stored last, so a poll looks at that alone.
struct alignas(apart) Status {
  std::atomic<std::uint32_t> generation;
  std::atomic<EndState> state;
  std::atomic<std::uint32_t> refusal;  // The CompletionStatus of the peer's request at `refused_position`.
  std::atomic<std::uint32_t> refused_position;

  // These are stored before the end runs.
  std::atomic<bool> can_fence;  // Its process is registered for fence_all_processes().
  std::atomic<bool> claims_one_by_one;
  std::atomic<std::uint32_t> first_expected_psn;
  std::atomic<std::uint32_t> mtu;
  std::atomic<std::uint32_t> responder_resources;

  ExposureWords exposure;
};

/// See Doorbell. The arrays have one element for each Waker::Kind.
struct alignas(apart) DoorbellWords {
  std::atomic<std::uint32_t> work;
  std::atomic<std::uint32_t> secret;
  std::array<std::atomic<std::uint32_t>, 2> tokens;
  std::array<std::atomic<std::uint64_t>, 2> wishes;
};

/// What one end tells the other.
struct EndControl {
  Status status;
  Receipt request_receipt;
  Receipt response_receipt;
  DoorbellWords doorbell;
  alignas(apart) CopyMarker copies;
  std::atomic<std::uint32_t> direct_packets;  // Of this end's requests that the peer has not seen.
  CallWords call;
  std::atomic<std::uint64_t> served_for_peer;  // This end's requests that the kernel has carried out.
  alignas(apart) Turnstile turnstile;          // Of the ring that this end consumes.
  alignas(apart) std::atomic<std::uint32_t> receives_posted;
  alignas(apart) std::atomic<std::uint32_t> receiver_not_ready;
  std::atomic<std::uint32_t> retries;  // How often this end's sends are tried again. Stored before they are.
};

inline constexpr std::uint32_t request_frames = 1024;
inline constexpr std::uint32_t response_frames = 16;
/// More than a core's own cache, which the lines of a stream have then left before they are written again.
inline constexpr std::uint32_t bulk_bytes = 1024 * 1024;

/// Index 0 of each pair is what the maker writes. Only the first page is resident until there is traffic.
struct Segment {
  std::array<EndControl, 2> controls;
  alignas(apart) std::array<std::array<Frame, response_frames>, 2> responses;
  alignas(4096) std::array<std::array<Frame, request_frames>, 2> requests;
  std::array<std::array<std::byte, bulk_bytes>, 2> request_bulk;
  std::array<std::array<std::byte, bulk_bytes>, 2> response_bulk;
};
static_assert(offsetof(Segment, requests) == 4096);

/// Throws Errc::protocol_error.
[[noreturn]] inline void throw_protocol_error(std::string_view what) {
  base::fail(Errc::protocol_error, "read from the shm link", "the peer sent {}", what);
}

}  // namespace verbena::software::shm
