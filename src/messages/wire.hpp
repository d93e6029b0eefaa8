#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/bytes.hpp"
#include "verbena/messages/message.hpp"

// What message channels say to each other; docs/contributors/protocols.md has the tables. Numbers are
// big-endian. Nothing here knows of a connection.
//
// A small message travels in a send. For a large one the sender sends an offer, which names the message's
// memory, and the receiver fetches it with an RDMA read: a rendezvous, in the words of MPI.

namespace verbena::messages {

inline constexpr std::uint32_t largest_message = 1U << 30U;
inline constexpr std::uint32_t largest_small_message = 1U << 20U;
inline constexpr std::uint32_t largest_window = 1U << 14U;

/// How many offers a sender may have that it does not know to be fetched.
inline constexpr std::uint32_t max_offers = 8;
/// An update that is sent for its credits alone returns at least this part of the window.
inline constexpr std::uint32_t window_parts = 4;

// Updates take no credit, so there must be a receive for each that can be unread at once. Each either returns
// a part of the window, or reports a fetch, or goes to a sender with no credit left. The last kind does not
// recur until that sender has read it, and leaves room in the window for one fewer of the first. The goodbye
// takes the receive that is left.
static_assert(spare_message_receives == window_parts + max_offers + 1);

constexpr bool is_valid(const MessageOptions& options) noexcept {
  return options.max_message_size <= largest_message && options.small_message_size <= largest_small_message &&
         options.window >= 1 && options.window <= largest_window;
}

inline constexpr std::size_t greeting_size = 24;
inline constexpr std::uint32_t greeting_start = 0x766d7331;        // "vms1"
inline constexpr std::uint64_t greeting_end = 0x676f6f6462796531;  // "goodbye1"

/// The private data of a connect or an accept.
inline std::array<std::byte, greeting_size> encode_greeting(const MessageOptions& options) noexcept {
  return base::pack(greeting_start, options.window, options.small_message_size, options.max_message_size,
                    greeting_end);
}

/// Empty unless `bytes` starts with a greeting whose fields are in range.
inline std::optional<MessageOptions> decode_greeting(std::span<const std::byte> bytes) noexcept {
  if (bytes.size() < greeting_size) {
    return std::nullopt;
  }
  std::uint32_t start = 0;
  std::uint64_t end = 0;
  MessageOptions options;
  base::unpack(bytes, start, options.window, options.small_message_size, options.max_message_size, end);
  return start == greeting_start && end == greeting_end && is_valid(options) ? std::optional(options)
                                                                             : std::nullopt;
}

enum class FrameKind : std::uint8_t {
  message = 1,  ///< The message follows.
  offer = 2,    ///< A RemoteBuffer follows, from which to read the message.
  update = 3,   ///< Nothing follows.
  goodbye = 4,  ///< No message follows this frame. Its credits count what has arrived, and cannot be spent.
};

/// The start of every send.
struct FrameHeader {
  static constexpr std::uint32_t size = 8;

  FrameKind kind = FrameKind::message;
  std::uint8_t fetched = 0;   ///< How many more offers have been read.
  std::uint16_t credits = 0;  ///< How many more messages and offers may be sent.

  void encode(std::byte* frame) const noexcept {
    base::store(frame, std::uint64_t{static_cast<std::uint8_t>(kind)} << 56U | std::uint64_t{fetched} << 48U |
                           std::uint64_t{credits} << 32U);
  }

  /// Empty unless `frame` is a whole frame of a known kind.
  static std::optional<FrameHeader> decode(std::span<const std::byte> frame) noexcept;

  /// The credits of a message that reports no fetch. Any other header gives more than a window can have.
  static std::uint64_t credits_of_plain_message(const std::byte* frame) noexcept {
    return std::rotr(base::load<std::uint64_t>(frame), 32) ^
           (std::uint64_t{static_cast<std::uint8_t>(FrameKind::message)} << 24U);
  }

  bool operator==(const FrameHeader&) const = default;
};

/// The bytes that follow the header of an offer: RemoteBuffer::encoded_size.
inline constexpr std::uint32_t offer_size = 20;

inline std::optional<FrameHeader> FrameHeader::decode(std::span<const std::byte> frame) noexcept {
  if (frame.size() < size) [[unlikely]] {
    return std::nullopt;
  }
  const std::uint64_t word = base::load<std::uint64_t>(frame.data());
  const FrameHeader header{.kind = static_cast<FrameKind>(word >> 56U),
                           .fetched = static_cast<std::uint8_t>(word >> 48U),
                           .credits = static_cast<std::uint16_t>(word >> 32U)};
  const bool fits_kind =
      header.kind == FrameKind::message ||
      (header.kind == FrameKind::offer && frame.size() == size + offer_size) ||
      (header.kind == FrameKind::goodbye && frame.size() == size) ||
      (header.kind == FrameKind::update && frame.size() == size && header.fetched + header.credits != 0);
  return fits_kind && static_cast<std::uint32_t>(word) == 0 ? std::optional(header) : std::nullopt;
}

}  // namespace verbena::messages
