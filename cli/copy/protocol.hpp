#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "verbena/verbs/slice.hpp"
#include "wire.hpp"

// The exchange of `verbena copy`. The sender connects with the greeting as private data, and then:
//
//   sender                              receiver
//   Offer                         ->
//                                 <-    Grant: a window of `slots` slots
//   writes the next slot; Chunk   ->    stores it
//                                 <-    Credit: that slot is free
//   End                           ->    compares, and gives the file its name
//                                 <-    Stored
//
// Either side may send Failure instead. The size of the window is fixed, so no number from the peer decides
// how much memory is used.

namespace verbena::cli::copy {

inline constexpr std::string_view greeting = "verbena copy/1";
/// The receiver's private data.
inline constexpr std::string_view revision = "revision 2";
inline constexpr std::size_t slots = 8;
inline constexpr std::size_t slot_size = 256 << 10;
inline constexpr std::size_t window_size = slots * slot_size;
inline constexpr std::size_t max_failure_size = 240;
inline constexpr std::size_t max_name_size = 240;

/// The length and the CRC-64 of what has been read or stored so far.
struct Tally {
  std::uint64_t bytes = 0;
  std::uint64_t checksum = 0;

  void add(std::span<const std::byte> data);
  bool operator==(const Tally&) const = default;
};

struct Offer {
  std::uint64_t expected_size = 0;      ///< Only for showing progress; 0 if unknown.
  std::optional<std::uint16_t> mode{};  ///< A regular file's permissions.
  std::string name{};                   ///< Its name, with no folder. It is sent only with a mode.
};
struct Grant {
  RemoteBuffer window{};
};
struct Chunk {
  std::uint32_t length = 0;  ///< From 1 to slot_size.
};
struct Credit {};
struct End {
  Tally tally{};
};
struct Stored {};
struct Failure {
  std::string cause;
};
/// The sender waits for input. It takes a slot and is answered, as an empty Chunk would be.
struct Heartbeat {};

/// On the wire: the index of the alternative, in one byte, and then its fields.
using Message = std::variant<Offer, Grant, Chunk, Credit, End, Stored, Failure, Heartbeat>;

std::vector<std::byte> encode(const Message& message);

/// Throws ProtocolError unless `bytes` is exactly one message, with every field in range.
Message decode(std::span<const std::byte> bytes);

/// The peer said that it failed, and why.
class PeerFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The content of `message`. Throws PeerFailure for a Failure, and ProtocolError for any other kind.
template <typename Expected>
Expected expect(const Message& message) {
  if (const auto* failure = std::get_if<Failure>(&message)) {
    throw PeerFailure("the peer failed: " + failure->cause);
  }
  if (!std::holds_alternative<Expected>(message)) {
    throw ProtocolError("the peer sent a message out of turn");
  }
  return std::get<Expected>(message);
}

}  // namespace verbena::cli::copy
