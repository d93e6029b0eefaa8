#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#include "verbena/asio/channel_waits.hpp"

namespace VERBENA_ASIO_PUBLIC {

/// A SocketChannel as an AsyncReadStream and AsyncWriteStream, so that `asio::async_read_until` and
/// `asio::ssl::stream` work over it. It moves, and its destructor closes it. As with Asio's own sockets, use
/// one from one strand at a time, and destroy it before its execution context.
///
/// Operations take any completion token, and can be cancelled one by one, which leaves no effect. Their
/// errors are `asio::error::eof`, `broken_pipe` and `operation_aborted`, or else an Errc.
class AsioSocket : public detail::AsioChannelOwner<SocketChannel> {
 public:
  /// For `asio::ssl::stream`.
  using lowest_layer_type = AsioSocket;

  /// An empty one, on which operations throw Errc::closed.
  AsioSocket() noexcept = default;
  /// Takes over `opened`, connected or not, and makes it non-blocking.
  AsioSocket(const executor_type& executor, SocketChannel opened)
      : AsioChannelOwner(executor, std::move(opened)) {}
  /// A new socket. Throws as open_socket_channel() does.
  explicit AsioSocket(const executor_type& executor, std::optional<AddressFamily> family = {},
                      TransportSet transports = {})
      : AsioSocket(executor, open_socket_channel(family, transports)) {}

  /// This object.
  lowest_layer_type& lowest_layer() noexcept { return *this; }
  /// This object.
  [[nodiscard]] const lowest_layer_type& lowest_layer() const noexcept { return *this; }

  /// Connects, and completes with `void(std::error_code)`. Looking a name up blocks the executor. If it is
  /// cancelled, the socket can connect again.
  template <typename Token>
  auto async_connect(Address address, Timeout timeout, Token&& token) {
    return retry<>(Interest::connect, ConnectAttempt{std::move(address), timeout},
                   std::forward<Token>(token));
  }

  /// Reads at least one byte, and completes with `void(std::error_code, std::size_t)`.
  template <typename Buffers, typename Token>
  auto async_read_some(const Buffers& buffers, Token&& token) {
    auto attempt = [buffers](SocketChannel& socket, std::size_t& count) {
      const IoResult result = socket.read(spans_of<std::byte>(buffers));
      count = result.count();
      return outcome_of(result, asio::buffer_size(buffers), asio::error::eof);
    };
    return retry<std::size_t>(Interest::read, std::move(attempt), std::forward<Token>(token));
  }

  /// Writes at least one byte, and completes with `void(std::error_code, std::size_t)`.
  template <typename Buffers, typename Token>
  auto async_write_some(const Buffers& buffers, Token&& token) {
    auto attempt = [buffers](SocketChannel& socket, std::size_t& count) {
      const IoResult result = socket.write(spans_of<const std::byte>(buffers));
      count = result.count();
      return outcome_of(result, asio::buffer_size(buffers), asio::error::broken_pipe);
    };
    return retry<std::size_t>(Interest::write, std::move(attempt), std::forward<Token>(token));
  }

 private:
  using Outcome = std::optional<AsioErrorCode>;
  static constexpr std::size_t most_buffers = 16;

  struct ConnectAttempt {
    Outcome operator()(SocketChannel& socket) {
      if (!begun) {
        socket.connect(address, timeout);
        begun = true;
      }
      return socket.finish_connect() ? Outcome(AsioErrorCode()) : std::nullopt;
    }
    void undo(SocketChannel& socket) const noexcept {
      if (begun) {
        socket.cancel_connect();
      }
    }

    Address address;
    Timeout timeout;
    bool begun = false;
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
      return result.count() != 0 || wanted == 0 ? Outcome(AsioErrorCode()) : std::nullopt;
    }
    return result.is_end_of_stream() ? at_end : AsioErrorCode(make_error_code(result.code()));
  }
};

/// A ServerSocketChannel that accepts AsioSockets. The rules are those of AsioSocket.
class AsioSocketAcceptor : public detail::AsioChannelOwner<ServerSocketChannel> {
 public:
  /// Takes over `listener`, and makes it non-blocking.
  AsioSocketAcceptor(const executor_type& executor, ServerSocketChannel listener)
      : AsioChannelOwner(executor, std::move(listener)) {}
  /// Listens on `address`. Throws as open_server_socket_channel() and bind() do.
  AsioSocketAcceptor(const executor_type& executor, const Address& address, TransportSet transports = {})
      : AsioSocketAcceptor(executor, open_server_socket_channel({}, transports)) {
    channel().bind(address);
  }

  /// Takes the next connection, and completes with `void(std::error_code, AsioSocket)`. The socket has this
  /// object's executor, and is empty after an error.
  template <typename Token>
  auto async_accept(Token&& token) {
    auto attempt = [executor = get_executor()](ServerSocketChannel& listener,
                                               AsioSocket& socket) -> std::optional<AsioErrorCode> {
      std::optional<SocketChannel> accepted = listener.accept();
      if (!accepted) {
        return std::nullopt;
      }
      socket = AsioSocket(executor, std::move(*accepted));
      return AsioErrorCode();
    };
    return retry<AsioSocket>(Interest::accept, std::move(attempt), std::forward<Token>(token));
  }
};

}  // namespace VERBENA_ASIO_PUBLIC
