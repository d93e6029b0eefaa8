#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <span>
#include <stdexcept>
#include <vector>

#include "bench/timing.hpp"
#include "floors.hpp"
#include "partner.hpp"

namespace verbena::floors {
namespace {

// Two connected sockets, which last as long as the process.
using SocketPair = std::array<int, 2>;

SocketPair loopback_tcp_pair() {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;

  const int listener = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  checked(bind(listener, generic, length), "bind");
  checked(listen(listener, 1), "listen");
  checked(getsockname(listener, generic, &length), "getsockname");
  const int client = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  checked(connect(client, generic, length), "connect");
  const SocketPair pair{client, checked(accept(listener, nullptr, nullptr), "accept")};
  for (const int end : pair) {
    const int on = 1;
    checked(setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  }
  return pair;
}

void send_whole(int socket, std::span<const std::byte> message) {
  while (!message.empty()) {
    const int count = checked(static_cast<int>(::send(socket, message.data(), message.size(), 0)), "send");
    message = message.subspan(static_cast<std::size_t>(count));
  }
}

void receive_whole(int socket, std::span<std::byte> message, int flags) {
  while (!message.empty()) {
    const ssize_t count = recv(socket, message.data(), message.size(), flags);
    if (count > 0) {
      message = message.subspan(static_cast<std::size_t>(count));
    } else if (count == 0 || errno != EAGAIN) {
      throw std::runtime_error("the connection broke");
    }
  }
}

Measurement socket_ping_pong(const Settings& settings, const SocketPair& pair, int receive_flags) {
  std::vector<std::byte> message(settings.size);
  const Partner partner(settings.partner_cpu, [&] {
    for (;;) {
      receive_whole(pair[1], message, receive_flags);
      send_whole(pair[1], message);
    }
  });
  return cli::time_latency(
      settings.duration, 2, [&] { send_whole(pair[0], message); },
      [&] { receive_whole(pair[0], message, receive_flags); });
}

}  // namespace

Measurement busy_polled_tcp(const Settings& settings) {
  return socket_ping_pong(settings, loopback_tcp_pair(), MSG_DONTWAIT);
}

Measurement blocking_tcp(const Settings& settings) {
  return socket_ping_pong(settings, loopback_tcp_pair(), 0);
}

Measurement blocking_unix(const Settings& settings) {
  SocketPair pair{};
  checked(socketpair(AF_UNIX, SOCK_STREAM, 0, pair.data()), "socketpair");
  return socket_ping_pong(settings, pair, 0);
}

}  // namespace verbena::floors
