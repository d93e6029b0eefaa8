#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "verbena/base/address.hpp"
#include "verbena/base/result.hpp"
#include "verbena/base/transport.hpp"
#include "verbena/sockets/socket_options.hpp"

namespace verbena {

namespace sockets {
class SocketState;
/// The library's own way into sockets.
struct Internals;
}  // namespace sockets

/// What all sockets and channels share. Each has one owner: it moves, and its destructor closes it. Every
/// call but moving and destroying is thread-safe. One that is default-constructed, moved from or inherited
/// through fork() acts as closed.
class VERBENA_API BasicSocket {
 public:
  BasicSocket(const BasicSocket&) = delete;
  BasicSocket& operator=(const BasicSocket&) = delete;

  /// Sets an option. Throws Errc::closed, Errc::unsupported if it is not among supported_options(),
  /// Errc::invalid_argument for a bad value, or Errc::invalid_state if the change comes too late.
  template <typename Value>
  void set_option(SocketOption<Value> which, std::type_identity_t<Value> value) {
    if constexpr (std::is_integral_v<Value>) {
      store_option(which.id, value);
    } else {
      store_option(which.id, value.count());
    }
  }
  /// An option's value. Throws Errc::closed or Errc::unsupported.
  template <typename Value>
  [[nodiscard]] Value option(SocketOption<Value> which) const {
    return static_cast<Value>(load_option(which.id));
  }

  /// This side's address, with the port that it got. It stays known after close(). Throws Errc::invalid_state
  /// until the socket is bound or connected.
  [[nodiscard]] SocketAddress local_address() const;
  /// False once close() has been called.
  [[nodiscard]] bool is_open() const noexcept;

  /// Closes it, and makes every blocked call fail with Errc::closed. Idempotent.
  ///
  /// A connection waits until the peer has all that was written. If socket_option::linger runs out, the
  /// connection is reset and the result is Errc::timed_out. If the peer went before it had everything, the
  /// result says how, and Errc::unconfirmed if that is not known. A non-blocking channel returns at once and
  /// finishes in the background, for which a normal exit of the process waits. The destructor does the same
  /// once the delivery has stalled for a second or two, unless socket_option::linger is set.
  CloseResult close() noexcept;

 protected:
  /// A closed socket.
  BasicSocket() noexcept = default;
  /// Takes over `other`, and leaves it closed.
  BasicSocket(BasicSocket&& other) noexcept = default;
  /// Closes this socket, and takes over `other`.
  BasicSocket& operator=(BasicSocket&& other) noexcept;
  ~BasicSocket();

 private:
  friend struct sockets::Internals;

  void store_option(SocketOptionId id, std::int64_t value);
  [[nodiscard]] std::int64_t load_option(SocketOptionId id) const;

  std::shared_ptr<sockets::SocketState> state_;
};

}  // namespace verbena
