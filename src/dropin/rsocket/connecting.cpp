// How an rsocket is made, connected and shut down, and its addresses.

#include <netinet/in.h>

#include <algorithm>
#include <cstring>

#include "dropin/cm/id.hpp"
#include "dropin/rsocket/waiting.hpp"
#include "dropin/rsocket/watch.hpp"
#include "sockets/librdmacm.hpp"

namespace verbena::dropin {
namespace {

/// rdma-core accepts every client in the background, whatever the backlog, so programs ask for as little
/// as 1.
constexpr int least_backlog = 4096;

SocketAddress sized_address(const sockaddr* address, socklen_t size) {
  if (size < sizeof(sockaddr_in) ||
      (required(address).sa_family == AF_INET6 && size < sizeof(sockaddr_in6))) {
    refuse(EINVAL, "{} bytes are too few for the address", size);
  }
  return address_from(address);
}

/// With a size of 0, it only tells the size.
int copy_address(const SocketAddress& address, sockaddr* to, socklen_t* size) {
  sockaddr_storage native{};
  const socklen_t length = address.to_native(native);
  if (required(size) != 0) {
    std::memcpy(&required(to), &native, std::min(*size, length));
  }
  *size = length;
  return 0;
}

void start_listening(Rsocket& socket, int backlog) {
  ServerSocketChannel server = open_server_socket_channel({}, Rsocket::transports());
  sockets::set_options(server, socket.options.channel);
  server.set_blocking(false);
  socket.stream.close();
  server.bind(socket.bound.value_or(SocketAddress::wildcard(socket.family)),
              static_cast<std::uint32_t>(std::max(backlog, least_backlog)));
  socket.bound = server.local_address();
  socket.server = std::move(server);
  socket.role = Rsocket::Role::listener;
  for (Watch* const watch : socket.watches) {
    watch->on_listening();
  }
}

Attempt try_to_accept(Rsocket& listener, sockaddr* address, socklen_t* size) {
  if (listener.role != Rsocket::Role::listener) {
    refuse(EINVAL, "the socket does not listen");
  }
  if (address != nullptr) {
    required(size);
  }
  base::Descriptor number = Rsocket::new_number();  // Without one, the client goes on waiting.
  std::optional<SocketChannel> accepted = listener.server.accept();
  if (!accepted) {
    listener.expect_edge(Rsocket::Direction::in);
    return Attempt::would_block();
  }
  if (address != nullptr) {
    copy_address(accepted->remote_address(), address, size);
  }
  const std::scoped_lock lock(listener.mutex);
  sockets::set_options(*accepted, listener.options.channel);
  return {File::publish(
      std::make_shared<Rsocket>(std::move(number), listener.family, std::move(*accepted), listener.options))};
}

Attempt try_to_connect(Rsocket& socket, const SocketAddress& peer) {
  const std::scoped_lock lock(socket.mutex);
  if (socket.role == Rsocket::Role::listener) {
    refuse(EINVAL, "the socket listens");
  }
  if (socket.role == Rsocket::Role::undecided) {
    socket.stream.connect(peer);
    socket.role = Rsocket::Role::connection;
    return Attempt::would_block();
  }
  if (socket.stream.is_connected()) {
    return {};
  }
  const int failure = socket.failure();
  return failure != 0 ? Attempt::failed(failure) : Attempt::would_block();
}

}  // namespace

extern "C" {

int rsocket(int domain, int type, int protocol) {
  return value_call("rsocket", [&] {
    if ((domain != AF_INET && domain != AF_INET6) ||
        (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != SOCK_STREAM ||
        (protocol != 0 && protocol != IPPROTO_TCP)) {
      decline(EOPNOTSUPP, "only stream sockets of IPv4 and IPv6 are offered");
    }
    const auto socket = std::make_shared<Rsocket>(
        Rsocket::new_number(), domain == AF_INET ? AddressFamily::ipv4 : AddressFamily::ipv6,
        open_socket_channel({}, Rsocket::transports()), RsocketOptions{});
    socket->status_flags = (type & SOCK_NONBLOCK) != 0 ? O_NONBLOCK : 0;
    socket->descriptor_flags = (type & SOCK_CLOEXEC) != 0 ? FD_CLOEXEC : 0;
    return File::publish(socket);
  });
}

int rbind(int number, const sockaddr* address, socklen_t size) {
  return file_call<Rsocket>("rbind", number, [&](Rsocket& socket) {
    const std::scoped_lock lock(socket.mutex);
    if (socket.bound || socket.role != Rsocket::Role::undecided) {
      refuse(EINVAL, "the socket is bound already");
    }
    socket.stream.bind(sized_address(address, size));
    socket.bound = socket.stream.local_address();
    return 0;
  });
}

int rlisten(int number, int backlog) {
  return file_call<Rsocket>("rlisten", number, [&](Rsocket& socket) {
    const std::scoped_lock lock(socket.mutex);
    if (socket.is_closed) {
      decline(EBADF, "another thread has closed the socket");
    }
    if (socket.role == Rsocket::Role::connection) {
      refuse(EINVAL, "the socket is a connection");
    }
    if (socket.role == Rsocket::Role::undecided) {
      start_listening(socket, backlog);
    }
    return 0;
  });
}

int raccept(int number, sockaddr* address, socklen_t* size) {
  return static_cast<int>(blocking_call("raccept", number, Rsocket::Direction::in, 0, [&](Rsocket& listener) {
    return try_to_accept(listener, address, size);
  }));
}

int rconnect(int number, const sockaddr* address, socklen_t size) {
  const auto attempt = [&](Rsocket& socket) { return try_to_connect(socket, sized_address(address, size)); };
  if (blocking_call("rconnect", number, Rsocket::Direction::out, 0, attempt) == 0) {
    return 0;
  }
  // rdma-core never says EALREADY, on which librspreload would give the socket up for one of TCP.
  errno = errno == EAGAIN ? EINPROGRESS : errno;
  return -1;
}

int rshutdown(int number, int how) {
  return file_call<Rsocket>("rshutdown", number, [&](Rsocket& socket) {
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR) {
      refuse(EINVAL, "{} is none of SHUT_RD, SHUT_WR and SHUT_RDWR", how);
    }
    if (!socket.stream.is_connected()) {
      return 0;
    }
    if (how == SHUT_RDWR) {
      sockets::disconnect(socket.stream);
    } else {
      socket.stream.shutdown(how == SHUT_RD ? Shutdown::read : Shutdown::write);
    }
    return 0;
  });
}

int rgetpeername(int number, sockaddr* address, socklen_t* size) {
  return file_call<Rsocket>("rgetpeername", number, [&](const Rsocket& socket) {
    if (!socket.stream.is_connected()) {
      decline(ENOTCONN, "the socket is not connected");
    }
    return copy_address(socket.stream.remote_address(), address, size);
  });
}

int rgetsockname(int number, sockaddr* address, socklen_t* size) {
  return file_call<Rsocket>("rgetsockname", number, [&](Rsocket& socket) {
    const std::scoped_lock lock(socket.mutex);
    return copy_address(socket.stream.is_connected()
                            ? socket.stream.local_address()
                            : socket.bound.value_or(SocketAddress::wildcard(socket.family)),
                        address, size);
  });
}

}  // extern "C"

}  // namespace verbena::dropin
