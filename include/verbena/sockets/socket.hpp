#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "verbena/sockets/basic_socket.hpp"
#include "verbena/sockets/io_result.hpp"

namespace verbena {

/// Which way of a connection to shut down.
enum class Shutdown : std::uint8_t {
  read,   ///< Reads end, and what the peer sends is dropped.
  write,  ///< The peer reads the end of the stream, after all that was written.
  both,   ///< Both of these.
};

/// How long connect() waits unless it is told otherwise.
inline constexpr std::chrono::seconds default_connect_timeout{30};

/// One end of a byte stream that speaks the rsocket protocol. Its calls block. One thread may read while
/// another writes. open_socket() and ServerSocket::accept() make it; ownership is as for BasicSocket.
///
/// Reads and writes fail with Errc::timed_out, which loses nothing; Errc::not_connected; Errc::closed;
/// Errc::disconnected when the peer has finished; or, once the data that arrived has been read, with what
/// broke the connection, such as Errc::connection_reset or Errc::protocol_error.
class VERBENA_API Socket : public BasicSocket {
 public:
  /// A closed socket.
  Socket() noexcept = default;

  /// The options of a client or accepted socket: all of them. Works on any machine.
  static std::span<const SocketOptionId> supported_options() noexcept;

  /// Takes the local address to connect from. Throws Errc::invalid_argument for one of the other family,
  /// Errc::address_in_use, Errc::address_unavailable, Errc::closed, or Errc::invalid_state after bind() or
  /// connect().
  void bind(const Address& address);
  /// Connects, trying each address of a name in turn, for its share of the time. The server need not be in
  /// accept(). Throws Errc::invalid_argument for an address of the other family, Errc::refused,
  /// Errc::rejected if the backlog is full, Errc::unreachable, Errc::timed_out or Errc::closed. A socket
  /// connects once, even if that fails: a second call throws Errc::invalid_state.
  void connect(const Address& address, Timeout timeout = default_connect_timeout);

  /// Reads at least one byte, unless `buffer` is empty.
  IoResult read(std::span<std::byte> buffer, Timeout timeout = forever) noexcept;
  /// Reads at least one character, unless `text` is empty.
  IoResult read(std::span<char> text, Timeout timeout = forever) noexcept {
    return read(std::as_writable_bytes(text), timeout);
  }
  /// Reads at least one byte, filling `buffers` in order.
  IoResult read(std::span<const std::span<std::byte>> buffers, Timeout timeout = forever) noexcept;
  /// Fills `buffer`, or fails and says how far it got.
  IoResult read_exactly(std::span<std::byte> buffer, Timeout timeout = forever) noexcept;
  /// Fills `text`, or fails and says how far it got.
  IoResult read_exactly(std::span<char> text, Timeout timeout = forever) noexcept {
    return read_exactly(std::as_writable_bytes(text), timeout);
  }
  /// Fills all of `buffers`, or fails and says how far it got.
  IoResult read_exactly(std::span<const std::span<std::byte>> buffers, Timeout timeout = forever) noexcept;
  /// How many bytes a read would give without waiting.
  [[nodiscard]] std::size_t available() noexcept;

  /// Writes at least one byte, unless `bytes` is empty. They are copied, and reach the peer with no further
  /// call.
  IoResult write(std::span<const std::byte> bytes, Timeout timeout = forever) noexcept;
  /// Writes at least one character, unless `text` is empty.
  IoResult write(std::string_view text, Timeout timeout = forever) noexcept {
    return write(std::as_bytes(std::span(text)), timeout);
  }
  /// Writes at least one byte, taking `buffers` in order.
  IoResult write(std::span<const std::span<const std::byte>> buffers, Timeout timeout = forever) noexcept;
  /// Writes all of `bytes`, or fails and says how far it got.
  IoResult write_all(std::span<const std::byte> bytes, Timeout timeout = forever) noexcept;
  /// Writes all of `buffers`, or fails and says how far it got.
  IoResult write_all(std::span<const std::span<const std::byte>> buffers, Timeout timeout = forever) noexcept;
  /// Writes all of `text`, or fails and says how far it got.
  IoResult write_all(std::string_view text, Timeout timeout = forever) noexcept {
    return write_all(std::as_bytes(std::span(text)), timeout);
  }

  /// Ends one or both ways, and wakes the calls blocked on them: reads then give the end of the stream, and
  /// writes Errc::closed. It never blocks. Idempotent. Throws Errc::not_connected or Errc::closed.
  void shutdown(Shutdown which);

  /// Whether it has connected, and has not been closed. The peer may have gone since.
  [[nodiscard]] bool is_connected() const noexcept;
  /// The peer's address. Like the next two, it stays known after the connection has ended, and throws
  /// Errc::not_connected before it has begun.
  [[nodiscard]] SocketAddress remote_address() const;
  /// What carries the connection.
  [[nodiscard]] Transport transport() const;
  /// Why it got that transport, in a few words.
  [[nodiscard]] std::string transport_reason() const;
  /// What broke the connection, or kept it from being made. An orderly end is not an error.
  [[nodiscard]] std::optional<Error> error() const;
};

/// A Socket that can be non-blocking, and can join a Selector. It starts out blocking, also when accepted.
///
/// In non-blocking mode connect() returns once it has looked the name up and begun. A read() or write() that
/// would have to wait succeeds with a count of 0; read_exactly() and write_all() fail with Errc::timed_out.
class VERBENA_API SocketChannel : public Socket {
 public:
  /// A closed channel.
  SocketChannel() noexcept = default;

  /// Changes the mode, for calls that start later. Throws Errc::closed, or Errc::invalid_state for making it
  /// blocking while it is in a selector.
  void set_blocking(bool blocking);
  /// Whether calls block.
  [[nodiscard]] bool is_blocking() const noexcept;
  /// True once connect() has succeeded, and false while the attempt goes on. In blocking mode it waits for
  /// the outcome; a `timeout` cancels nothing. If connecting failed, it throws that error, every time. Throws
  /// Errc::closed, or Errc::invalid_state before connect().
  bool finish_connect(Timeout timeout = forever);
  /// Gives up connecting, so that connect() may be called anew. A server that had answered sees a reset. Does
  /// nothing once the connection is in use, or finish_connect() has returned true.
  void cancel_connect() noexcept;
};

/// A new socket for addresses of `family`, or with none given, of either. Empty `transports` mean
/// `VERBENA_TRANSPORT`, or else all. Throws Errc::unsupported, with the cause, if none of them is available
/// or the machine lacks `family`. Thread-safe.
[[nodiscard]] VERBENA_API Socket open_socket(std::optional<AddressFamily> family = {},
                                             TransportSet transports = {});
/// As open_socket(), for a channel.
[[nodiscard]] VERBENA_API SocketChannel open_socket_channel(std::optional<AddressFamily> family = {},
                                                            TransportSet transports = {});

}  // namespace verbena
