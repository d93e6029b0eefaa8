// The stream sockets of rsockets, over verbena's sockets, which speak that protocol.

#include "dropin/rsocket/rsocket.hpp"

#include <fcntl.h>
#include <netinet/tcp.h>

#include <cstdarg>

#include "dropin/cm/id.hpp"

namespace verbena::dropin {
namespace {

struct Rsockets {
  std::mutex mutex;
  std::map<int, std::shared_ptr<Rsocket>> by_number;
};

TransportSet socket_transports() {
  return Adapter::all().front().device().network().is_open() ? TransportSet{Transport::shm, Transport::tcp}
                                                             : Transport::shm;
}

int add_socket(AddressFamily family, SocketChannel stream, bool has_dialed) {
  const auto socket = std::make_shared<Rsocket>();
  socket->number = base::Descriptor::open("number a socket", [] { return ::eventfd(0, EFD_CLOEXEC); });
  socket->family = family;
  socket->stream = std::move(stream);
  socket->stream.set_blocking(false);
  socket->has_dialed = has_dialed;
  auto& all = base::per_process<Rsockets>();
  const std::scoped_lock lock(all.mutex);
  return all.by_number.insert_or_assign(socket->number.get(), socket).first->first;
}

/// Runs `body(socket)`, and returns what that does, or -1.
template <typename Body>
auto socket_call(const char* call, int number, Body body) noexcept {
  return value_call(call, [&] {
    const std::shared_ptr<Rsocket> socket = Rsocket::find(number);
    if (!socket) {
      decline(EBADF, "{} is no rsocket", number);
    }
    return body(*socket);
  });
}

/// Returns false where the call is not to wait.
bool wait_for(const Rsocket& socket, short events, int flags) {
  if (!socket.blocks || (flags & MSG_DONTWAIT) != 0) {
    return false;
  }
  pollfd entry{.fd = socket.number.get(), .events = events, .revents = 0};
  poll_sockets({&entry, 1}, forever);
  return true;
}

/// What a transfer returns that has moved `count` bytes, and cannot go on.
ssize_t partial(std::size_t count, Errc code) noexcept {
  errno = code == Errc::none ? EAGAIN : errno_of(code == Errc::closed ? Errc::disconnected : code);
  return count != 0 ? static_cast<ssize_t>(count) : -1;
}

IoResult read_some(Rsocket& socket, std::span<std::byte> buffer, bool peeks) {
  const std::scoped_lock lock(socket.mutex);
  const std::size_t kept = std::min(buffer.size(), socket.peeked.size());
  std::copy_n(socket.peeked.begin(), kept, buffer.begin());
  const IoResult fresh = socket.stream.read(buffer.subspan(kept));
  if (peeks) {
    const auto bytes = buffer.subspan(kept, fresh.count());
    socket.peeked.insert(socket.peeked.end(), bytes.begin(), bytes.end());
  } else {
    socket.peeked.erase(socket.peeked.begin(), socket.peeked.begin() + static_cast<std::ptrdiff_t>(kept));
  }
  return kept != 0 ? IoResult(Errc::none, kept + fresh.count()) : fresh;
}

ssize_t receive_pieces(int number, std::span<const iovec> pieces, int flags) noexcept {
  return socket_call("rrecv", number, [&](Rsocket& socket) -> ssize_t {
    const bool peeks = (flags & MSG_PEEK) != 0;
    const bool fills = (flags & MSG_WAITALL) != 0 && !peeks;
    std::size_t count = 0;
    for (const iovec& piece : peeks ? pieces.first(std::min<std::size_t>(pieces.size(), 1)) : pieces) {
      for (std::span rest(static_cast<std::byte*>(piece.iov_base), piece.iov_len); !rest.empty();) {
        const IoResult read = read_some(socket, rest, peeks);
        count += read.count();
        rest = rest.subspan(read.count());
        if (read.is_end_of_stream() || (count != 0 && !fills && !rest.empty())) {
          return static_cast<ssize_t>(count);
        }
        if (!read || (read.count() == 0 && !wait_for(socket, POLLIN, flags))) {
          return partial(count, read.code());
        }
      }
    }
    return static_cast<ssize_t>(count);
  });
}

ssize_t send_pieces(int number, std::span<const iovec> pieces, int flags) noexcept {
  return socket_call("rsend", number, [&](Rsocket& socket) -> ssize_t {
    std::size_t count = 0;
    for (const iovec& piece : pieces) {
      for (std::span rest(static_cast<const std::byte*>(piece.iov_base), piece.iov_len); !rest.empty();) {
        const IoResult written = socket.stream.write(rest);
        count += written.count();
        rest = rest.subspan(written.count());
        if (!written || (written.count() == 0 && !wait_for(socket, POLLOUT, flags))) {
          return partial(count, written.code());
        }
      }
    }
    return static_cast<ssize_t>(count);
  });
}

int copy_address(const SocketAddress& address, sockaddr* to, socklen_t* size) {
  sockaddr_storage native{};
  const socklen_t length = address.to_native(native);
  std::memcpy(&required(to), &native, std::min(required(size), length));
  *size = length;
  return 0;
}

/// Options that change nothing here are only remembered, so that programs which set them go on.
void apply_option(BasicSocket& socket, std::pair<int, int> name, int value) {
  const auto is = [&](int level, int its_name) { return name == std::pair(level, its_name); };
  try {
    if (is(SOL_SOCKET, SO_SNDBUF) || is(SOL_SOCKET, SO_RCVBUF)) {
      socket.set_option(
          is(SOL_SOCKET, SO_SNDBUF) ? socket_option::send_buffer_size : socket_option::receive_buffer_size,
          value);
    } else if (is(SOL_RDMA, RDMA_SQSIZE) || is(SOL_RDMA, RDMA_RQSIZE)) {
      socket.set_option(
          is(SOL_RDMA, RDMA_SQSIZE) ? socket_option::send_queue_size : socket_option::receive_queue_size,
          value);
    } else if (is(IPPROTO_TCP, TCP_NODELAY)) {
      socket.set_option(socket_option::no_delay, value != 0);
    }
  } catch (const Error& error) {
    base::log(LogLevel::info, "rsetsockopt: {}",
              error.what());  // A size comes too late once it is connected.
  }
}

void listen_on(Rsocket& socket, const SocketAddress& address) {
  ServerSocketChannel server = open_server_socket_channel({}, socket_transports());
  const std::scoped_lock lock(socket.mutex);
  for (const auto& [name, value] : socket.options) {
    apply_option(server, name, value);
  }
  server.bind(address);
  server.set_blocking(false);
  socket.bound = server.local_address();
  socket.server = std::move(server);
}

}  // namespace

std::shared_ptr<Rsocket> Rsocket::find(int number) {
  auto& all = base::per_process<Rsockets>();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.by_number.find(number);
  return found != all.by_number.end() ? found->second : nullptr;
}

bool finish_connect(Rsocket& socket) noexcept {
  try {
    return socket.connect_failure == 0 && socket.stream.finish_connect();
  } catch (const Error& error) {
    base::log(error.code() == Errc::unreachable ? LogLevel::warning : LogLevel::info, "rconnect: {}",
              error.code() == Errc::unreachable && !Adapter::all().front().device().network().is_open()
                  ? software::needs_network("the peer")
                  : error.what());
    socket.connect_failure = errno_of(error.code());
    return false;
  }
}

extern "C" {

int rsocket(int domain, int type, int protocol) {
  return value_call("rsocket", [&] {
    if ((domain != AF_INET && domain != AF_INET6) || type != SOCK_STREAM ||
        (protocol != 0 && protocol != IPPROTO_TCP)) {
      decline(EOPNOTSUPP, "only stream sockets of IPv4 and IPv6 are offered");
    }
    return add_socket(domain == AF_INET ? AddressFamily::ipv4 : AddressFamily::ipv6,
                      open_socket_channel({}, socket_transports()), false);
  });
}

int rbind(int number, const sockaddr* address, socklen_t /*size*/) {
  return socket_call("rbind", number, [&](Rsocket& socket) {
    if (socket.bound || socket.has_dialed) {
      refuse(EINVAL, "the socket is bound already");
    }
    // It is not yet known to be a server or a client. This finds a conflict, and settles a port of 0.
    Socket probe = open_socket({}, socket_transports());
    probe.bind(address_from(address));
    socket.bound = probe.local_address();
    return 0;
  });
}

int rlisten(int number, int /*backlog*/) {
  return socket_call("rlisten", number, [](Rsocket& socket) {
    if (!socket.server.is_open()) {
      listen_on(socket, socket.bound.value_or(SocketAddress::wildcard(socket.family)));
    }
    return 0;
  });
}

int raccept(int number, sockaddr* address, socklen_t* size) {
  return socket_call("raccept", number, [&](Rsocket& socket) {
    do {
      if (std::optional<SocketChannel> accepted = socket.server.accept()) {
        if (address != nullptr) {
          copy_address(accepted->remote_address(), address, size);
        }
        return add_socket(socket.family, std::move(*accepted), true);
      }
    } while (wait_for(socket, POLLIN, 0));
    return static_cast<int>(partial(0, Errc::none));
  });
}

int rconnect(int number, const sockaddr* address, socklen_t /*size*/) {
  return socket_call("rconnect", number, [&](Rsocket& socket) {
    const SocketAddress peer = address_from(address);
    const bool is_first = !socket.has_dialed;
    if (is_first) {
      if (socket.bound) {
        socket.stream.bind(*socket.bound);
      }
      socket.stream.connect(peer);
      socket.has_dialed = true;
    }
    while (!finish_connect(socket)) {
      if (socket.connect_failure != 0 || !wait_for(socket, POLLOUT, 0)) {
        errno =
            socket.connect_failure != 0 ? socket.connect_failure.load() : (is_first ? EINPROGRESS : EALREADY);
        return -1;
      }
    }
    return 0;
  });
}

int rshutdown(int number, int how) {
  return socket_call("rshutdown", number, [&](Rsocket& socket) {
    if (socket.stream.is_connected()) {
      socket.stream.shutdown(how == SHUT_RD ? Shutdown::read
                                            : (how == SHUT_WR ? Shutdown::write : Shutdown::both));
    }
    return 0;
  });
}

int rclose(int number) {
  return socket_call("rclose", number, [&](Rsocket& socket) {
    socket.stream.close();
    socket.server.close();
    auto& all = base::per_process<Rsockets>();
    const std::scoped_lock lock(all.mutex);
    all.by_number.erase(number);
    return 0;
  });
}

ssize_t rrecv(int number, void* bytes, std::size_t size, int flags) {
  return receive_pieces(number, {{iovec{bytes, size}}}, flags);
}
ssize_t rread(int number, void* bytes, std::size_t size) { return rrecv(number, bytes, size, 0); }
ssize_t rreadv(int number, const iovec* pieces, int count) {
  return receive_pieces(number, {pieces, static_cast<std::size_t>(std::max(count, 0))}, 0);
}
ssize_t rrecvmsg(int number, msghdr* message, int flags) {
  message->msg_controllen = 0;
  message->msg_flags = 0;
  return receive_pieces(number, {message->msg_iov, message->msg_iovlen}, flags);
}
ssize_t rrecvfrom(int number, void* bytes, std::size_t size, int flags, sockaddr* source,
                  socklen_t* source_size) {
  const ssize_t count = rrecv(number, bytes, size, flags);
  return count > 0 && source != nullptr && rgetpeername(number, source, source_size) != 0 ? -1 : count;
}

ssize_t rsend(int number, const void* bytes, std::size_t size, int flags) {
  return send_pieces(number, {{iovec{const_cast<void*>(bytes), size}}}, flags);
}
ssize_t rwrite(int number, const void* bytes, std::size_t size) { return rsend(number, bytes, size, 0); }
ssize_t rwritev(int number, const iovec* pieces, int count) {
  return send_pieces(number, {pieces, static_cast<std::size_t>(std::max(count, 0))}, 0);
}
ssize_t rsendmsg(int number, const msghdr* message, int flags) {
  return send_pieces(number, {message->msg_iov, message->msg_iovlen}, flags);
}
ssize_t rsendto(int number, const void* bytes, std::size_t size, int flags, const sockaddr* /*to*/,
                socklen_t /*to_size*/) {
  return rsend(number, bytes, size, flags);
}

int rgetpeername(int number, sockaddr* address, socklen_t* size) {
  return socket_call("rgetpeername", number, [&](const Rsocket& socket) {
    return copy_address(socket.stream.remote_address(), address, size);
  });
}

int rgetsockname(int number, sockaddr* address, socklen_t* size) {
  return socket_call("rgetsockname", number, [&](const Rsocket& socket) {
    return copy_address(socket.stream.is_connected()
                            ? socket.stream.local_address()
                            : socket.bound.value_or(SocketAddress::wildcard(socket.family)),
                        address, size);
  });
}

int rsetsockopt(int number, int level, int name, const void* value, socklen_t size) {
  return socket_call("rsetsockopt", number, [&](Rsocket& socket) {
    int given = 0;
    std::memcpy(&given, &required(static_cast<const std::byte*>(value)),
                std::min<std::size_t>(size, sizeof given));
    apply_option(socket.stream, {level, name}, given);
    const std::scoped_lock lock(socket.mutex);
    socket.options[{level, name}] = given;
    return 0;
  });
}

int rgetsockopt(int number, int level, int name, void* value, socklen_t* size) {
  return socket_call("rgetsockopt", number, [&](Rsocket& socket) {
    const std::scoped_lock lock(socket.mutex);
    int result = socket.options[{level, name}];
    if (level == SOL_SOCKET && name == SO_ERROR) {
      result = socket.has_dialed && !finish_connect(socket) ? socket.connect_failure.load() : 0;
    } else if (level == SOL_SOCKET && (name == SO_SNDBUF || name == SO_RCVBUF)) {
      result = socket.stream.option(name == SO_SNDBUF ? socket_option::send_buffer_size
                                                      : socket_option::receive_buffer_size);
    } else if (level == SOL_SOCKET && name == SO_TYPE) {
      result = SOCK_STREAM;
    }
    *size = std::min<socklen_t>(required(size), sizeof result);
    std::memcpy(&required(static_cast<std::byte*>(value)), &result, *size);
    return 0;
  });
}

int rfcntl(int number, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  const int flags = command == F_SETFL ? va_arg(arguments, int) : 0;
  va_end(arguments);
  return socket_call("rfcntl", number, [&](Rsocket& socket) {
    if (command != F_GETFL && command != F_SETFL) {
      decline(EOPNOTSUPP, "only F_GETFL and F_SETFL are offered");
    }
    if (command == F_SETFL) {
      socket.blocks = (flags & O_NONBLOCK) == 0;
    }
    return command == F_SETFL ? 0 : O_RDWR | (socket.blocks ? 0 : O_NONBLOCK);
  });
}

}  // extern "C"

}  // namespace verbena::dropin
