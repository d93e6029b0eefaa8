// The public socket classes, which only forward to their state.

#include <sys/socket.h>

#include "base/socket.hpp"
#include "sockets/listener.hpp"
#include "verbena/sockets/server_socket.hpp"

namespace verbena {
namespace {

using sockets::Listener;
using sockets::SocketState;
using sockets::Stream;
using Inside = sockets::Internals;

template <typename Owner, typename State>
Owner open_any(std::optional<AddressFamily> family, TransportSet transports) {
  constexpr std::string_view operation = "open a socket";
  const TransportSet allowed = sockets::require_available(transports, operation);
  if (family == AddressFamily::ipv6) {
    base::open_socket(*family, SOCK_DGRAM, "open an IPv6 socket");  // Throws if the kernel has no IPv6.
  } else if (family && family != AddressFamily::ipv4) {
    throw Error(Errc::unsupported, operation, "the address family is neither IPv4 nor IPv6");
  }
  return Inside::wrap<Owner>(base::make_owned<State>(family, allowed, sockets::Options()));
}

template <typename Buffers>
IoResult read_socket(const Socket& socket, Buffers buffers, Timeout timeout, Stream::Amount amount) noexcept {
  auto* stream = Inside::live_or_null<Stream>(socket);
  return stream != nullptr ? stream->read(buffers, timeout, amount) : Errc::closed;
}

template <typename Buffers>
IoResult write_socket(const Socket& socket, Buffers buffers, Timeout timeout,
                      Stream::Amount amount) noexcept {
  auto* stream = Inside::live_or_null<Stream>(socket);
  const IoResult result = stream != nullptr ? stream->write(buffers, timeout, amount) : Errc::closed;
  return {result.code(), result.count(), detail::IoCall::write};
}

Stream::Route route_of(const Socket& socket, std::string_view operation) {
  return Inside::live<Stream>(socket, operation).route(operation);
}

/// Asks a socket's state, or gives `otherwise` if it has none.
template <typename State, typename Answer>
Answer ask(const BasicSocket& socket, Answer (State::*question)() const,
           std::type_identity_t<Answer> otherwise = {}) {
  const auto* state = Inside::live_or_null<State>(socket);
  return state != nullptr ? (state->*question)() : std::move(otherwise);
}

void drop(const BasicSocket& socket) noexcept {
  if (auto* state = Inside::live_or_null<SocketState>(socket)) {
    state->drop();
  }
}

}  // namespace

Socket open_socket(std::optional<AddressFamily> family, TransportSet transports) {
  return open_any<Socket, Stream>(family, transports);
}
SocketChannel open_socket_channel(std::optional<AddressFamily> family, TransportSet transports) {
  return open_any<SocketChannel, Stream>(family, transports);
}
ServerSocket open_server_socket(std::optional<AddressFamily> family, TransportSet transports) {
  return open_any<ServerSocket, Listener>(family, transports);
}
ServerSocketChannel open_server_socket_channel(std::optional<AddressFamily> family, TransportSet transports) {
  return open_any<ServerSocketChannel, Listener>(family, transports);
}

BasicSocket& BasicSocket::operator=(BasicSocket&& other) noexcept {
  if (this != &other) {
    drop(*this);
    state_ = std::move(other.state_);
  }
  return *this;
}

BasicSocket::~BasicSocket() { drop(*this); }

CloseResult BasicSocket::close() noexcept {
  auto* state = Inside::live_or_null<SocketState>(*this);
  return state != nullptr ? state->close() : Result();
}

bool BasicSocket::is_open() const noexcept { return ask(*this, &SocketState::is_open); }
SocketAddress BasicSocket::local_address() const {
  return Inside::live<SocketState>(*this, "get a socket's local address").local_address();
}

void BasicSocket::store_option(SocketOptionId id, std::int64_t value) {
  Inside::live<SocketState>(*this, "set a socket option").set_option(id, value);
}
std::int64_t BasicSocket::load_option(SocketOptionId id) const {
  return Inside::live<SocketState>(*this, "get a socket option").option(id);
}

std::span<const SocketOptionId> Socket::supported_options() noexcept { return sockets::client_options(); }
void Socket::bind(const Address& address) { Inside::live<Stream>(*this, "bind a socket").bind(address); }
void Socket::connect(const Address& address, Timeout timeout) {
  Inside::live<Stream>(*this, "connect a socket").connect(address, timeout);
}

IoResult Socket::read(std::span<std::byte> buffer, Timeout timeout) noexcept {
  return read_socket(*this, buffer, timeout, Stream::Amount::some);
}
IoResult Socket::read(std::span<const std::span<std::byte>> buffers, Timeout timeout) noexcept {
  return read_socket(*this, buffers, timeout, Stream::Amount::some);
}
IoResult Socket::read_exactly(std::span<std::byte> buffer, Timeout timeout) noexcept {
  return read_socket(*this, buffer, timeout, Stream::Amount::all);
}
IoResult Socket::read_exactly(std::span<const std::span<std::byte>> buffers, Timeout timeout) noexcept {
  return read_socket(*this, buffers, timeout, Stream::Amount::all);
}
IoResult Socket::write(std::span<const std::byte> bytes, Timeout timeout) noexcept {
  return write_socket(*this, bytes, timeout, Stream::Amount::some);
}
IoResult Socket::write(std::span<const std::span<const std::byte>> buffers, Timeout timeout) noexcept {
  return write_socket(*this, buffers, timeout, Stream::Amount::some);
}
IoResult Socket::write_all(std::span<const std::byte> bytes, Timeout timeout) noexcept {
  return write_socket(*this, bytes, timeout, Stream::Amount::all);
}
IoResult Socket::write_all(std::span<const std::span<const std::byte>> buffers, Timeout timeout) noexcept {
  return write_socket(*this, buffers, timeout, Stream::Amount::all);
}

std::size_t Socket::available() noexcept {
  auto* stream = Inside::live_or_null<Stream>(*this);
  return stream != nullptr ? stream->available() : 0;
}

void Socket::shutdown(Shutdown which) { Inside::live<Stream>(*this, "shut a socket down").shutdown(which); }
bool Socket::is_connected() const noexcept { return ask(*this, &Stream::is_connected); }
SocketAddress Socket::remote_address() const {
  return route_of(*this, "get a socket's remote address").remote;
}
Transport Socket::transport() const { return route_of(*this, "get a socket's transport").transport; }
std::string Socket::transport_reason() const { return route_of(*this, "get a socket's transport").reason; }
std::optional<Error> Socket::error() const { return ask(*this, &Stream::error); }

void SocketChannel::set_blocking(bool blocking) {
  Inside::live<Stream>(*this, "change a channel's blocking mode").set_blocking(blocking);
}
bool SocketChannel::is_blocking() const noexcept { return ask(*this, &SocketState::is_blocking, true); }
bool SocketChannel::finish_connect(Timeout timeout) {
  return Inside::live<Stream>(*this, "finish connecting").finish_connect(timeout);
}
void SocketChannel::cancel_connect() noexcept {
  if (auto* stream = Inside::live_or_null<Stream>(*this)) {
    stream->cancel_connect();
  }
}

std::span<const SocketOptionId> BasicServerSocket::supported_options() noexcept {
  return sockets::server_options();
}
void BasicServerSocket::bind(const Address& address, std::uint32_t backlog) {
  Inside::live<Listener>(*this, "bind a socket").bind(address, backlog);
}

Socket ServerSocket::accept(Timeout timeout) {
  return Inside::wrap<Socket>(Inside::live<Listener>(*this, "accept a connection").accept(timeout));
}

std::optional<SocketChannel> ServerSocketChannel::accept(Timeout timeout) {
  auto stream = Inside::live<Listener>(*this, "accept a connection").accept(timeout);
  return stream ? std::optional(Inside::wrap<SocketChannel>(std::move(stream))) : std::nullopt;
}
void ServerSocketChannel::set_blocking(bool blocking) {
  Inside::live<Listener>(*this, "change a channel's blocking mode").set_blocking(blocking);
}
bool ServerSocketChannel::is_blocking() const noexcept { return ask(*this, &SocketState::is_blocking, true); }

}  // namespace verbena
