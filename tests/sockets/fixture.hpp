#pragma once

#include <future>
#include <string>
#include <utility>

#include "support/support.hpp"
#include "verbena/sockets/selector.hpp"

namespace verbena::test {

inline AddressFamily family_of(const Target& target) {
  return target.address().resolve(patience).front().family();
}

inline SocketChannel new_client(const Target& target) {
  return open_socket_channel(family_of(target), target.client);
}

inline ServerSocketChannel new_server(const Target& target) {
  return open_server_socket_channel(family_of(target), target.server);
}

inline ServerSocketChannel listen_on(const Target& target) {
  ServerSocketChannel server = new_server(target);
  server.bind(target.address());
  return server;
}

inline SocketAddress address_of(const BasicSocket& socket) { return socket.local_address(); }

inline SocketChannel dial(const Target& target, const Address& address) {
  SocketChannel client = new_client(target);
  client.connect(address, patience);
  return client;
}

/// Both ends of a connection.
struct Sockets {
  SocketChannel client;
  SocketChannel server;
};

/// `configure` is called with the client and with the listener.
template <typename Configure>
Sockets connect_sockets(const Target& target, Configure configure) {
  ServerSocketChannel listener = new_server(target);
  SocketChannel client = new_client(target);
  configure(listener);
  configure(client);
  listener.bind(target.address());
  client.connect(address_of(listener), patience);
  return {std::move(client), listener.accept(patience).value()};
}

inline Sockets connect_sockets(const Target& target) {
  return connect_sockets(target, [](BasicSocket&) {});
}

inline void use_smallest_sizes(BasicSocket& socket) {
  for (const auto option : {socket_option::send_queue_size, socket_option::receive_queue_size,
                            socket_option::send_buffer_size, socket_option::receive_buffer_size}) {
    socket.set_option(option, 1);
  }
}

/// Reads `size` bytes, or as many as come before the stream ends or fails.
inline std::string read_text(Socket& socket, std::size_t size) {
  std::string text(size, '\0');
  text.resize(socket.read_exactly(std::as_writable_bytes(std::span(text)), patience).count());
  return text;
}

/// How a read of one byte ends.
inline Errc next_read(Socket& socket, Timeout timeout = patience) {
  std::byte byte{};
  return socket.read({&byte, 1}, timeout).code();
}

inline void write_pattern(Socket& socket, std::size_t size, std::uint64_t seed) {
  EXPECT_OK(socket.write_all(make_pattern(size, seed), patience));
}

inline void expect_pattern(Socket& socket, std::size_t size, std::uint64_t seed) {
  std::vector<std::byte> bytes(size);
  EXPECT_OK(socket.read_exactly(bytes, patience));
  EXPECT_TRUE(has_pattern(bytes, seed));
}

/// Writes the pattern `seed` until a write has to wait for a moment, and returns how much that was.
inline std::size_t fill_window(Socket& socket, std::uint64_t seed) {
  std::size_t total = 0;
  for (IoResult written; written;) {
    written = socket.write_all(make_pattern(64 << 10, seed, total), a_moment);
    total += written.count();
  }
  return total;
}

/// Runs `call` on another thread.
template <typename Call>
auto in_background(Call call) {
  return std::async(std::launch::async, std::move(call));
}

/// Whether a background call is still running a moment from now.
template <typename Value>
bool is_blocked(const std::future<Value>& call) {
  return call.wait_for(a_moment) == std::future_status::timeout;
}

/// The code of the Error that `call` throws, or Errc::none.
template <typename Call>
std::error_code thrown_by(Call call) {
  try {
    call();
    return Errc::none;
  } catch (const Error& error) {
    return error.code();
  }
}

/// Starts a VERBENA_PEER whose first arguments are the target and the address to connect to.
inline ChildProcess start_client(const std::string& name, const Target& target, const BasicSocket& listener,
                                 const std::string& extra = {}) {
  return ChildProcess::peer(name, {target.to_string(), address_of(listener).to_string(), extra});
}

/// In such a peer.
inline SocketChannel dial_parent(const std::vector<std::string>& arguments) {
  return dial(Target::parse(arguments.at(0)), arguments.at(1));
}

}  // namespace verbena::test
