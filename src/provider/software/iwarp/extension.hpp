#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "provider/software/iwarp/segment.hpp"
#include "provider/software/queue_pair/terms.hpp"

// What two verbena peers tell each other beyond the RFCs; docs/contributors/iwarp.md has the format. Each
// notice is an empty Write, whose key and offset RFC 5041 forbids a receiver to check. So it is valid iWARP,
// and a peer that was mistaken for verbena would ignore it.

namespace verbena::software::iwarp {

/// A peer with a later version speaks this one too.
inline constexpr std::uint8_t extension_version = 2;

/// The key of an empty message that says nothing. Not zero, which Chelsio's adapters refuse.
inline constexpr std::uint32_t blank_key = 1;

struct Notice {
  /// "VRB", and then the kind.
  static constexpr std::uint32_t key_prefix = 0x56524200;
  static constexpr std::uint32_t kind_mask = 0xff;

  /// A receiver ignores the kinds that it does not know.
  enum class Kind : std::uint8_t {
    hello = 1,      // A Hello: the first FPDU in each direction.
    credit = 2,     // The receives that the peer may have used up in all, since the connection began.
    demand = 3,     // The credit that would let a waiting request go.
    not_ready = 4,  // A demand found no receive. The credit, which still stands, and a delay.
    immediate = 5,  // The immediate data of the next Send or Write.
    goodbye = 6,    // An orderly close. A bare FIN is then a death.
    receipt = 7,    // How many of the peer's requests have been carried out, since the connection began.
    receipt_request = 8,
    invalidate = 9,  // The key that the next Send invalidates.
  };

  Kind kind = Kind::hello;
  std::uint64_t value = 0;

  [[nodiscard]] constexpr Segment encode() const noexcept {
    return {
        .type = MessageType::write, .key = key_prefix | static_cast<std::uint32_t>(kind), .offset = value};
  }
  static constexpr std::optional<Notice> decode(const Segment& segment) noexcept {
    if (segment.type != MessageType::write || !segment.last || segment.payload_size != 0 ||
        (segment.key & ~kind_mask) != key_prefix) {
      return std::nullopt;
    }
    return Notice{.kind = static_cast<Kind>(segment.key & kind_mask), .value = segment.offset};
  }

  /// Of `not_ready`: the pause between tries, in microseconds in the upper half. 0 stands for the usual one.
  [[nodiscard]] constexpr std::chrono::microseconds delay() const noexcept {
    return value >> 32U != 0 ? std::chrono::microseconds(value >> 32U) : usual_receiver_not_ready_delay;
  }
  constexpr void set_delay(std::chrono::microseconds pause) noexcept {
    value |= pause != usual_receiver_not_ready_delay ? static_cast<std::uint64_t>(pause.count()) << 32U : 0;
  }
  bool operator==(const Notice&) const = default;
};

struct Hello {
  std::uint8_t version = extension_version;
  /// ConnectionParameters::receiver_not_ready_retries of the side that says hello.
  std::uint8_t retries = 0;

  [[nodiscard]] constexpr Notice encode() const noexcept {
    return {.kind = Notice::Kind::hello,
            .value = std::uint64_t{version} << 56U | std::uint64_t{retries} << 48U};
  }
  static constexpr std::optional<Hello> decode(const Segment& segment) noexcept {
    const std::optional<Notice> notice = Notice::decode(segment);
    if (!notice || notice->kind != Notice::Kind::hello || notice->value >> 56U == 0) {
      return std::nullopt;
    }
    return Hello{.version = static_cast<std::uint8_t>(notice->value >> 56U),
                 .retries = static_cast<std::uint8_t>(notice->value >> 48U)};
  }
  bool operator==(const Hello&) const = default;
};

}  // namespace verbena::software::iwarp
