#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

// The formats of rdma-core's rsocket protocol, and verbena's extensions to it.

namespace verbena::sockets {

/// The slots in the table where the peer says where data may go, and the buffers advertised at one time.
inline constexpr std::uint32_t slot_count = 2;

/// A buffer that the peer may fill, laid out as in the table.
struct Slot {
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t length = 0;

  [[nodiscard]] bool wraps() const noexcept { return address + length < address; }
  /// A table is in its owner's byte order.
  [[nodiscard]] Slot in_byte_order(bool big_endian) const noexcept;
  bool operator==(const Slot&) const = default;
};
static_assert(sizeof(Slot) == 16);

/// Memory that the peer may write to at an offset. A table of these follows that of the slots.
struct Mapping {
  std::uint64_t offset = 0;
  Slot memory{};

  [[nodiscard]] Mapping in_byte_order(bool big_endian) const noexcept;
};
static_assert(sizeof(Mapping) == 24);

// The size of that table travels in the low byte of a word. Above 128, the low seven bits count 256 each.
std::uint32_t encode_mappings(std::uint32_t count) noexcept;
std::uint16_t decode_mappings(std::uint32_t word) noexcept;

/// The private data of a connect or an accept.
struct Greeting {
  static constexpr std::size_t encoded_size = 40;

  bool big_endian = false;
  /// The peer is verbena: it takes the extended controls, and data whose bytes were placed ahead of the
  /// message. On iWARP it answers Control::disconnect by disconnecting. The flag is one that rdma-core
  /// ignores.
  bool extended = false;
  std::uint16_t credits = 0;
  Slot table{};  // Its length counts slots.
  Slot first_buffer{};
  std::uint16_t mappings = 0;  // The size of their table.

  [[nodiscard]] std::array<std::byte, encoded_size> encode() const noexcept;
  /// Throws Errc::protocol_error, saying what is wrong.
  static Greeting decode(std::span<const std::byte> bytes);
  bool operator==(const Greeting&) const = default;
};

enum class Operation : std::uint32_t {
  data = 0,     // The value counts the bytes written.
  grant = 4,    // The value is the new message limit. A slot may have been written.
  mapping = 6,  // The value is the index of the entry that was written. It costs a credit.
  control = 7,  // The value is a Control.
};

enum class Control : std::uint32_t {
  disconnect = 0,
  shutdown = 2,
  release = 0x100,  // Extended: the sender gives the rest of its current buffer back.
  // Extended: data waits in the sender's buffer. If the receiver comes to wait for it, it sends `wake`.
  blocked = 0x101,
  // Extended: the sender waits for data or a grant. It is solicited, and so wakes the receiver's service.
  wake = 0x102,
  // Extended, and ahead of any data that waits: the sender reads no more, and has at most its send buffer
  // left to send. The low 16 bits count the data messages that it has received.
  closing = 0x10000,
};

/// An immediate, or on iWARP a send of four bytes.
struct Message {
  static constexpr unsigned value_bits = 29;

  std::uint32_t word;

  static constexpr Message of(Operation operation, std::uint32_t value) noexcept {
    return {(static_cast<std::uint32_t>(operation) << value_bits) | value};
  }
  static constexpr Message of(Control control) noexcept {
    return of(Operation::control, static_cast<std::uint32_t>(control));
  }
  [[nodiscard]] constexpr Operation operation() const noexcept { return Operation{word >> value_bits}; }
  [[nodiscard]] constexpr std::uint32_t value() const noexcept { return word & ((1U << value_bits) - 1); }
};

/// The rule that the peer broke, as a literal; or null.
using Violation = const char*;

}  // namespace verbena::sockets
