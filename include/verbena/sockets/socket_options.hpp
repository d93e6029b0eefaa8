#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include "verbena/base/export.hpp"

namespace verbena {

/// Names an option in a list. The constants in verbena::socket_option describe each, and add its type.
enum class SocketOptionId : std::uint8_t {
  send_queue_size,      ///< socket_option::send_queue_size
  receive_queue_size,   ///< socket_option::receive_queue_size
  inline_size,          ///< socket_option::inline_size
  send_buffer_size,     ///< socket_option::send_buffer_size
  receive_buffer_size,  ///< socket_option::receive_buffer_size
  reuse_address,        ///< socket_option::reuse_address
  no_delay,             ///< socket_option::no_delay
  keepalive,            ///< socket_option::keepalive
  linger,               ///< socket_option::linger
  crc,                  ///< socket_option::crc
};

/// The enumerator's name, such as "no_delay".
VERBENA_API std::string_view to_string(SocketOptionId id) noexcept;

/// An option whose values have the type `Value`. A plain value.
template <typename Value>
struct SocketOption {
  SocketOptionId id;  ///< Which option it is.
};

/// The options of sockets. Set sizes before a client connects or a server binds.
namespace socket_option {

/// Slots in the send queue: 384. A connection brings it within 16 and the device's limit.
inline constexpr SocketOption<int> send_queue_size{SocketOptionId::send_queue_size};
/// Messages that the peer may have under way: 384. A connection brings it within 16 and the device's limit.
inline constexpr SocketOption<int> receive_queue_size{SocketOptionId::receive_queue_size};
/// The longest message that travels within its request: 64 bytes. A connection lowers it to fit the device.
inline constexpr SocketOption<int> inline_size{SocketOptionId::inline_size};
/// How far writes may run ahead of the peer: 256 KiB. A hint, which is brought within 1 KiB and 256 MiB.
inline constexpr SocketOption<int> send_buffer_size{SocketOptionId::send_buffer_size};
/// How far the peer may run ahead of reads: 256 KiB. A hint, which is brought within 1 KiB and 256 MiB.
/// Over `shm`, 256 KiB or more becomes at least 1 MiB while data streams.
inline constexpr SocketOption<int> receive_buffer_size{SocketOptionId::receive_buffer_size};
/// Whether bind() may take a port that earlier connections still linger on: true. Set it before bind().
inline constexpr SocketOption<bool> reuse_address{SocketOptionId::reuse_address};
/// Whether a small write always leaves at once: false. When false, small writes are merged while the peer has
/// yet to take three quarters of its receive queue. May be changed at any time.
inline constexpr SocketOption<bool> no_delay{SocketOptionId::no_delay};
/// How long the peer may be silent before it is probed, so that a vanished host is noticed: 10 s. Zero is for
/// never. Set it before bind() and connect().
inline constexpr SocketOption<std::chrono::milliseconds> keepalive{SocketOptionId::keepalive};
/// How long a blocking close() waits for the peer to have the data: 10 s. Once it is set, it also bounds the
/// destructor, a close in the background and the exit of the process, which otherwise go on while the peer
/// lives. With zero, closing resets the connection. May be changed at any time.
inline constexpr SocketOption<std::chrono::milliseconds> linger{SocketOptionId::linger};
/// Whether to ask for CRC32C on `tcp`: true. It is off only if both sides decline. Set it before bind() and
/// connect().
inline constexpr SocketOption<bool> crc{SocketOptionId::crc};

}  // namespace socket_option
}  // namespace verbena
