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
// memory, and the receiver fetches it with an RDMA read: a rendezvous, in the words of MPI. See
// eager_ring.hpp for the third way.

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

/// The size of every eager ring. Only the pages that are in use at one time are touched.
inline constexpr std::uint32_t eager_ring_size = 4U << 20U;
/// Two of these fit. A longer message takes so long that two more trips across the wire add little.
inline constexpr std::uint32_t largest_eager_message = eager_ring_size / 2;

/// Where a message lies in an eager ring.
struct EagerPlace {
  static constexpr std::uint32_t encoded_size = 8;

  std::uint32_t offset = 0;
  std::uint32_t size = 0;

  /// Where the next message may begin: at a cache line.
  [[nodiscard]] std::uint32_t end() const noexcept { return offset + ((size + 63) / 64 * 64); }
  [[nodiscard]] std::array<std::byte, encoded_size> encode() const noexcept {
    return base::pack(offset, size);
  }
  static EagerPlace decode(std::span<const std::byte> bytes) noexcept {
    EagerPlace place;
    base::unpack(bytes, place.offset, place.size);
    return place;
  }
};

/// The start of the private data of a connect or an accept. Its flags may be missing, which is the same as
/// zero. GreetingLayout adds the application's part.
struct Greeting {
  static constexpr std::size_t least_size = 24;
  static constexpr std::uint32_t start = 0x766d7331;        // "vms1"
  static constexpr std::uint64_t end = 0x676f6f6462796531;  // "goodbye1"
  static constexpr std::uint8_t eager_flag = 1;

  MessageOptions options{};
  /// Eager rings are used only if both sides say so.
  bool uses_eager_rings = false;

  [[nodiscard]] std::array<std::byte, least_size + 1> encode() const noexcept {
    return base::pack(start, options.window, options.small_message_size, options.max_message_size, end,
                      uses_eager_rings ? eager_flag : std::uint8_t{0});
  }

  /// Empty unless `bytes` starts with a greeting whose fields are in range.
  static std::optional<Greeting> decode(std::span<const std::byte> bytes) noexcept {
    if (bytes.size() < least_size) {
      return std::nullopt;
    }
    std::uint32_t its_start = 0;
    std::uint64_t its_end = 0;
    Greeting greeting;
    MessageOptions& options = greeting.options;
    base::unpack(bytes, its_start, options.window, options.small_message_size, options.max_message_size,
                 its_end);
    greeting.uses_eager_rings =
        bytes.size() > least_size && (std::to_integer<std::uint8_t>(bytes[least_size]) & eager_flag) != 0;
    return its_start == start && its_end == end && is_valid(options) ? std::optional(greeting) : std::nullopt;
  }
};

static_assert(message_greeting_size == sizeof(Greeting().encode()) + 1);

enum class FrameKind : std::uint8_t {
  message = 1,  ///< The message follows.
  offer = 2,    ///< A RemoteBuffer follows, from which to read the message.
  update = 3,   ///< Nothing follows.
  goodbye = 4,  ///< No message follows this frame. Its credits count what has arrived, and cannot be spent.
  grant = 5,    ///< An update that reports a fetch. The RemoteBuffer of an eager ring follows.
  eager = 6,    ///< An EagerPlace follows, to which the message has been written.
  leave = 7,    ///< Nothing follows. The sender gives its eager ring back. This costs a credit.
};

/// The start of every send.
struct FrameHeader {
  static constexpr std::uint32_t size = 8;

  FrameKind kind = FrameKind::message;
  std::uint8_t fetched = 0;    ///< How many more offers have been read.
  std::uint16_t credits = 0;   ///< How many more messages and offers may be sent.
  std::uint32_t unloaded = 0;  ///< The end of the latest message that has left the eager ring; 0 if no news.

  void encode(std::byte* frame) const noexcept {
    base::store(frame, std::uint64_t{static_cast<std::uint8_t>(kind)} << 56U | std::uint64_t{fetched} << 48U |
                           std::uint64_t{credits} << 32U | unloaded);
  }

  /// Empty unless `frame` is a whole frame of a known kind.
  static std::optional<FrameHeader> decode(std::span<const std::byte> frame) noexcept;

  /// The credits of a message that reports nothing else. Any other header gives more than a window can have.
  static std::uint64_t credits_of_plain_message(const std::byte* frame) noexcept {
    return std::rotr(base::load<std::uint64_t>(frame), 32) ^
           (std::uint64_t{static_cast<std::uint8_t>(FrameKind::message)} << 24U);
  }

  bool operator==(const FrameHeader&) const = default;
};

/// The bytes that follow the header of an offer or a grant: RemoteBuffer::encoded_size.
inline constexpr std::uint32_t offer_size = 20;

inline std::optional<FrameHeader> FrameHeader::decode(std::span<const std::byte> frame) noexcept {
  if (frame.size() < size) [[unlikely]] {
    return std::nullopt;
  }
  const std::uint64_t word = base::load<std::uint64_t>(frame.data());
  const FrameHeader header{.kind = static_cast<FrameKind>(word >> 56U),
                           .fetched = static_cast<std::uint8_t>(word >> 48U),
                           .credits = static_cast<std::uint16_t>(word >> 32U),
                           .unloaded = static_cast<std::uint32_t>(word)};
  const std::size_t body = frame.size() - size;
  const bool fits_kind =
      header.kind == FrameKind::message || (header.kind == FrameKind::offer && body == offer_size) ||
      (header.kind == FrameKind::update && body == 0 && header.fetched + header.credits != 0) ||
      (header.kind == FrameKind::goodbye && body == 0) ||
      (header.kind == FrameKind::grant && body == offer_size && header.fetched != 0) ||
      (header.kind == FrameKind::eager && body == EagerPlace::encoded_size) ||
      (header.kind == FrameKind::leave && body == 0);
  return fits_kind ? std::optional(header) : std::nullopt;
}

}  // namespace verbena::messages
