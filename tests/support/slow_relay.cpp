#include "support/slow_relay.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <utility>
#include <vector>

namespace verbena::test {
namespace {

constexpr std::size_t relay_steps_per_second = 500;
constexpr std::chrono::microseconds relay_step{1'000'000 / relay_steps_per_second};

sockaddr_in on_loopback(std::uint16_t port) {
  return {
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
}

/// With a window and segments like those of a real, slow path. Accepted sockets inherit them.
int open_narrow_socket(int flags) {
  const int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
  const auto set = [socket](int level, int name, int value) {
    ::setsockopt(socket, level, name, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_RCVBUF, 8192);
  set(IPPROTO_TCP, TCP_MAXSEG, 1400);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

struct RelayDirection {
  int from;
  int to;
  bool ended = false;

  /// Returns false once either socket has been reset.
  bool pass(std::size_t most) {
    if (ended || most == 0) {
      return true;
    }
    std::vector<std::byte> bytes(most);
    const ssize_t seen = ::recv(from, bytes.data(), most, MSG_DONTWAIT | MSG_PEEK);
    if (seen == 0) {
      ended = true;
      ::shutdown(to, SHUT_WR);
      return true;
    }
    const ssize_t sent =
        seen < 0 ? seen
                 : ::send(to, bytes.data(), static_cast<std::size_t>(seen), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) {
      return errno == EAGAIN;
    }
    return ::recv(from, bytes.data(), static_cast<std::size_t>(sent), MSG_DONTWAIT) == sent;
  }
};

}  // namespace

SlowRelay::SlowRelay(std::uint16_t server_port, std::size_t bytes_per_second)
    : listener_(open_narrow_socket(SOCK_NONBLOCK)), rate_(bytes_per_second) {
  sockaddr_in address = on_loopback(0);
  socklen_t size = sizeof address;
  auto* native = reinterpret_cast<sockaddr*>(&address);
  if (::bind(listener_, native, size) != 0 || ::listen(listener_, 1) != 0 ||
      ::getsockname(listener_, native, &size) != 0) {
    throw std::system_error(errno, std::generic_category(), "start a relay");
  }
  port_ = ntohs(address.sin_port);
  thread_ = std::jthread([this, server_port](const std::stop_token& stop) { run(stop, server_port); });
}

SlowRelay::~SlowRelay() {
  thread_ = {};
  ::close(listener_);
}

void SlowRelay::run(const std::stop_token& stop, std::uint16_t server_port) const {
  int client = -1;
  while ((client = ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) < 0) {
    if (stop.stop_requested()) {
      return;
    }
    std::this_thread::sleep_for(relay_step);
  }
  const int server = open_narrow_socket(0);
  const sockaddr_in address = on_loopback(server_port);
  bool intact = ::connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  std::array<RelayDirection, 2> directions{{{.from = client, .to = server}, {.from = server, .to = client}}};
  while (intact && !stop.stop_requested() && !std::ranges::all_of(directions, &RelayDirection::ended)) {
    const std::size_t most = rate_ / relay_steps_per_second;
    intact = directions[0].pass(most) && directions[1].pass(most);
    std::this_thread::sleep_for(relay_step);
  }
  for (const int socket : {client, server}) {
    const linger reset{.l_onoff = intact ? 0 : 1, .l_linger = 0};
    ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    ::close(socket);
  }
}

}  // namespace verbena::test
