#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "verbena/sockets/socket.hpp"

namespace verbena {

/// What both kinds of listening socket share. Ownership is as for BasicSocket. Closing one resets the
/// connections that nobody has accepted.
class VERBENA_API BasicServerSocket : public BasicSocket {
 public:
  /// The options of a listening socket, which the sockets that it accepts inherit: all but no delay and
  /// linger. Works on any machine.
  static std::span<const SocketOptionId> supported_options() noexcept;

  /// Takes `address` and listens there. Port 0 picks a free port, and `[::]` takes IPv4 clients too. Up to
  /// `backlog` clients connect ahead of accept(); more are rejected. Throws Errc::invalid_argument for an
  /// address of the other family, Errc::address_in_use, Errc::address_unavailable, Errc::closed, or
  /// Errc::invalid_state for a second call.
  void bind(const Address& address, std::uint32_t backlog = 1024);

 protected:
  /// A closed socket.
  BasicServerSocket() noexcept = default;
};

/// Listens for Sockets. open_server_socket() makes it.
class VERBENA_API ServerSocket : public BasicServerSocket {
 public:
  /// A closed socket.
  ServerSocket() noexcept = default;

  /// The next connection. Throws Errc::timed_out, Errc::closed, or Errc::invalid_state before bind(). If a
  /// client was turned away for want of memory or descriptors, one call throws Errc::limit_reached. Once its
  /// device has gone, every call that finds no connection throws Errc::device_failure.
  [[nodiscard]] Socket accept(Timeout timeout = forever);
};

/// Listens for SocketChannels, can be non-blocking, and can join a Selector. It starts out blocking.
/// open_server_socket_channel() makes it.
class VERBENA_API ServerSocketChannel : public BasicServerSocket {
 public:
  /// A closed channel.
  ServerSocketChannel() noexcept = default;

  /// The next connection, in blocking mode; or nothing if this channel is non-blocking and none waits.
  /// Throws as ServerSocket::accept() does.
  [[nodiscard]] std::optional<SocketChannel> accept(Timeout timeout = forever);
  /// Changes the mode, for calls that start later. Throws Errc::closed, or Errc::invalid_state for making it
  /// blocking while it is in a selector.
  void set_blocking(bool blocking);
  /// Whether accept() blocks.
  [[nodiscard]] bool is_blocking() const noexcept;
};

/// As open_socket(), for a listening socket.
[[nodiscard]] VERBENA_API ServerSocket open_server_socket(std::optional<AddressFamily> family = {},
                                                          TransportSet transports = {});
/// As open_socket(), for a listening channel.
[[nodiscard]] VERBENA_API ServerSocketChannel
open_server_socket_channel(std::optional<AddressFamily> family = {}, TransportSet transports = {});

}  // namespace verbena
