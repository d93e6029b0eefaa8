#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#include "verbena/asio/detail/socket_state.hpp"

namespace VERBENA_ASIO_PUBLIC {

/// A SocketChannel as an AsyncReadStream and AsyncWriteStream, so that `asio::async_read_until` and
/// `asio::ssl::stream` work over it. It moves, and its destructor closes it. As with Asio's own sockets, use
/// one from one strand at a time, and destroy it before its execution context.
///
/// Operations take any completion token, and can be cancelled one by one, which leaves no effect. Their
/// errors are `asio::error::eof`, `broken_pipe` and `operation_aborted`, or else an Errc.
class AsioSocket : public detail::AsioSocketBase<SocketChannel, std::size_t> {
 public:
  /// For `asio::ssl::stream`.
  using lowest_layer_type = AsioSocket;

  /// An empty one, on which operations throw Errc::closed.
  AsioSocket() noexcept = default;
  /// Takes over `opened`, connected or not, and makes it non-blocking.
  AsioSocket(const executor_type& executor, SocketChannel opened)
      : AsioSocketBase(executor, std::move(opened)) {}
  /// A new socket. Throws as open_socket_channel() does.
  explicit AsioSocket(const executor_type& executor, std::optional<AddressFamily> family = {},
                      TransportSet transports = {})
      : AsioSocket(executor, open_socket_channel(family, transports)) {}

  /// This object.
  lowest_layer_type& lowest_layer() noexcept { return *this; }
  /// This object.
  [[nodiscard]] const lowest_layer_type& lowest_layer() const noexcept { return *this; }

  /// Socket::remote_address().
  [[nodiscard]] SocketAddress remote_address() const { return channel().remote_address(); }
  /// remote_address(), as Asio's own sockets give it.
  [[nodiscard]] endpoint_type remote_endpoint() const { return endpoint_of(remote_address()); }
  /// remote_endpoint() that sets `code` instead of throwing.
  endpoint_type remote_endpoint(AsioErrorCode& code) const {
    return with_code(code, [this] { return remote_endpoint(); });
  }

  /// Socket::shutdown(), for `shutdown_receive`, `shutdown_send` or `shutdown_both`.
  void shutdown(shutdown_type which) {
    channel().shutdown(which == shutdown_both ? Shutdown::both
                                              : (which == shutdown_send ? Shutdown::write : Shutdown::read));
  }
  /// shutdown() that sets `code` instead of throwing.
  void shutdown(shutdown_type which, AsioErrorCode& code) {
    with_code(code, [this, which] { shutdown(which); });
  }

  /// Connects, and completes with `void(std::error_code)`. Looking a name up blocks the executor. If it fails
  /// or is cancelled, the socket can connect again.
  template <typename Token>
  auto async_connect(Address address, Timeout timeout, Token&& token) {
    return start<void(AsioErrorCode), detail::DropValue>(std::forward<Token>(token), Interest::connect,
                                                         ConnectAttempt{std::move(address), timeout});
  }

  /// Completes with `void(std::error_code)` once a read (`wait_read`) or a write (`wait_write`) would not
  /// have to wait, which is also so when the connection has ended. There is no urgent data, so `wait_error`
  /// gives `asio::error::operation_not_supported`.
  template <typename Token>
  auto async_wait(wait_type which, Token&& token) {
    return wait_for(
        which == wait_read ? Interest::read : (which == wait_write ? Interest::write : Interest::none),
        std::forward<Token>(token));
  }

  /// Reads at least one byte, and completes with `void(std::error_code, std::size_t)`.
  template <typename Buffers, typename Token>
  auto async_read_some(const Buffers& buffers, Token&& token) {
    return start<void(AsioErrorCode, std::size_t), detail::KeepValue>(
        std::forward<Token>(token), Interest::read, [buffers](SocketChannel& socket) {
          return outcome_of(socket.read(spans_of<std::byte>(buffers)), asio::buffer_size(buffers),
                            asio::error::eof);
        });
  }

  /// Writes at least one byte, and completes with `void(std::error_code, std::size_t)`.
  template <typename Buffers, typename Token>
  auto async_write_some(const Buffers& buffers, Token&& token) {
    return start<void(AsioErrorCode, std::size_t), detail::KeepValue>(
        std::forward<Token>(token), Interest::write, [buffers](SocketChannel& socket) {
          return outcome_of(socket.write(spans_of<const std::byte>(buffers)), asio::buffer_size(buffers),
                            asio::error::broken_pipe);
        });
  }

 private:
  static constexpr std::size_t most_buffers = 16;

  struct ConnectAttempt {
    Outcome operator()(SocketChannel& socket) const {
      if (!*has_begun) {
        if (!socket.is_connected() && socket.error()) {
          socket.cancel_connect();  // Of the attempt that failed.
        }
        socket.connect(address, timeout);
        *has_begun = true;
      }
      return socket.finish_connect() ? Outcome(State::Outcome{.code = {}}) : std::nullopt;
    }
    void undo(SocketChannel& socket) const noexcept {
      if (*has_begun) {
        socket.cancel_connect();
      }
    }

    Address address;
    Timeout timeout;
    std::shared_ptr<bool> has_begun = std::make_shared<bool>(false);  // Shared, since an attempt is copied.
  };

  template <typename Byte, typename Buffers>
  static std::array<std::span<Byte>, most_buffers> spans_of(const Buffers& buffers) {
    std::array<std::span<Byte>, most_buffers> spans;
    std::size_t count = 0;
    for (auto next = asio::buffer_sequence_begin(buffers);
         next != asio::buffer_sequence_end(buffers) && count < most_buffers; ++next) {
      const std::conditional_t<std::is_const_v<Byte>, asio::const_buffer, asio::mutable_buffer> buffer(*next);
      spans[count] = {static_cast<Byte*>(buffer.data()), buffer.size()};
      count += buffer.size() != 0 ? 1U : 0U;
    }
    return spans;
  }

  static Outcome outcome_of(IoResult result, std::size_t wanted, AsioErrorCode at_end) {
    if (result) {
      return result.count() != 0 || wanted == 0 ? Outcome(State::Outcome{.code = {}, .value = result.count()})
                                                : std::nullopt;
    }
    return {{.code = result.is_end_of_stream() ? at_end : AsioErrorCode(make_error_code(result.code())),
             .value = result.count()}};
  }
};

/// A ServerSocketChannel that accepts AsioSockets. The rules are those of AsioSocket.
class AsioSocketAcceptor : public detail::AsioSocketBase<ServerSocketChannel, AsioSocket> {
 public:
  /// Takes over `listener`, and makes it non-blocking.
  AsioSocketAcceptor(const executor_type& executor, ServerSocketChannel listener)
      : AsioSocketBase(executor, std::move(listener)) {}
  /// Listens on `address`. Throws as open_server_socket_channel() and bind() do.
  AsioSocketAcceptor(const executor_type& executor, const Address& address, TransportSet transports = {})
      : AsioSocketAcceptor(executor, open_server_socket_channel({}, transports)) {
    channel().bind(address);
  }

  /// Takes the next connection, and completes with `void(std::error_code, AsioSocket)`. The socket has this
  /// object's executor, and is empty after an error.
  template <typename Token>
  auto async_accept(Token&& token) {
    return async_accept(get_executor(), std::forward<Token>(token));
  }
  /// async_accept() of a socket that has `executor`, such as a strand of its own.
  template <typename Token>
  auto async_accept(const executor_type& executor, Token&& token) {
    return start<void(AsioErrorCode, AsioSocket), detail::KeepValue>(
        std::forward<Token>(token), Interest::accept, [executor](ServerSocketChannel& listener) -> Outcome {
          std::optional<SocketChannel> accepted = listener.accept();
          if (!accepted) {
            return std::nullopt;
          }
          return {{.code = {}, .value = AsioSocket(executor, std::move(*accepted))}};
        });
  }
  /// async_accept() of a socket that has the executor of `context`, such as another `asio::io_context`.
  template <std::derived_from<asio::execution_context> Context, typename Token>
  auto async_accept(Context& context, Token&& token) {
    return async_accept(context.get_executor(), std::forward<Token>(token));
  }

  /// Completes with `void(std::error_code)` once a connection is waiting. It takes only `wait_read`.
  template <typename Token>
  auto async_wait(wait_type which, Token&& token) {
    return wait_for(which == wait_read ? Interest::accept : Interest::none, std::forward<Token>(token));
  }
};

}  // namespace VERBENA_ASIO_PUBLIC
