// The ends that use byte streams and an event loop of their own.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>

#include "partner.hpp"
#include "servers/servers.hpp"
#include "verbena/sockets/selector.hpp"

namespace verbena::servers {
namespace {

using floors::checked;

constexpr std::chrono::seconds stream_patience{10};

/// Where one connection is in its round trip.
class Exchange {
 public:
  explicit Exchange(const End& end) : end_(&end), bytes_(end.request()), is_writing_(end.is_client()) {}

  [[nodiscard]] bool is_writing() const noexcept { return is_writing_; }

  /// Goes on until it has to wait. `move(is_writing, bytes)` returns how many it has moved, or nothing once
  /// the stream has ended. Then this returns false.
  template <typename Move>
  bool advance(Move move) {
    while (const std::optional<std::size_t> count = move(is_writing_, std::span(bytes_).subspan(done_))) {
      done_ += *count;
      if (done_ != bytes_.size()) {
        return true;
      }
      done_ = 0;
      is_writing_ = !is_writing_;
      if (!is_writing_) {
        return true;  // The peer cannot have answered yet.
      }
      end_->has_arrived(bytes_);
    }
    return false;
  }

 private:
  const End* end_;
  std::vector<std::byte> bytes_;
  std::size_t done_ = 0;
  bool is_writing_;
};

int open_kernel_socket(const End& end) {
  const int opened = checked(::socket(end.is_unix ? AF_UNIX : AF_INET, SOCK_STREAM, 0), "socket");
  if (const int on = 1; !end.is_unix) {  // A listener passes this on.
    checked(::setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  }
  return opened;
}

/// Binds or connects. A Unix socket's name is abstract, and is made of the id of the run.
template <typename Call>
void at_kernel_address(const End& end, int socket, std::uint16_t port, Call call) {
  sockaddr_un local{.sun_family = AF_UNIX, .sun_path = {}};
  std::ranges::copy("verbena-servers-" + std::to_string(end.board->run), &local.sun_path[1]);
  const sockaddr_in loopback{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  checked(end.is_unix ? call(socket, reinterpret_cast<const sockaddr*>(&local), sizeof local)
                      : call(socket, reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback),
          "bind or connect");
}

int connect_kernel_socket(const End& end) {
  const int socket = open_kernel_socket(end);
  at_kernel_address(end, socket, end.server().port(), ::connect);
  return socket;
}

int listen_on_kernel_socket(const End& end) {
  const int socket = open_kernel_socket(end);
  at_kernel_address(end, socket, 0, ::bind);
  checked(::listen(socket, SOMAXCONN), "listen");
  sockaddr_in bound{};
  socklen_t length = sizeof bound;
  checked(::getsockname(socket, reinterpret_cast<sockaddr*>(&bound), &length), "getsockname");
  end.board->port = end.is_unix ? 1 : ntohs(bound.sin_port);
  return socket;
}

std::optional<std::size_t> move_by_kernel(int socket, bool is_writing, std::span<std::byte> bytes,
                                          int flags) {
  const ssize_t count = is_writing ? ::send(socket, bytes.data(), bytes.size(), flags | MSG_NOSIGNAL)
                                   : ::recv(socket, bytes.data(), bytes.size(), flags);
  if (count > 0 || (count < 0 && errno == EAGAIN)) {
    return std::max<ssize_t>(count, 0);
  }
  return std::nullopt;
}

void watch(int epoll, int change, int descriptor, bool for_writing) {
  epoll_event event{.events = for_writing ? EPOLLOUT : EPOLLIN, .data = {.fd = descriptor}};
  checked(::epoll_ctl(epoll, change, descriptor, &event), "epoll_ctl");
}

struct Selected {
  SocketChannel channel;
  Exchange exchange;
};

/// `select()` waits for the next keys.
template <typename Select>
void run_selecting(const End& end, Selector& selector, Select select) {
  const auto interest = [](const Selected& each) {
    return each.exchange.is_writing() ? Interest::write : Interest::read;
  };
  const auto add = [&](SocketChannel channel) {
    channel.set_option(socket_option::no_delay, true);
    channel.set_blocking(false);
    const auto added = std::make_shared<Selected>(Selected{std::move(channel), Exchange(end)});
    selector.add(added->channel, interest(*added), added);
  };
  ServerSocketChannel listener = open_server_socket_channel();
  if (!end.is_client()) {
    listener.bind("127.0.0.1:0");
    listener.set_blocking(false);
    selector.add(listener, Interest::accept);
    end.board->port = listener.local_address().port();
  }
  for (std::size_t made = 0; made < end.connections; ++made) {
    SocketChannel channel = open_socket_channel();
    channel.connect(end.server(), stream_patience);
    add(std::move(channel));
  }
  while (true) {
    for (const SelectionKey& key : select()) {
      const auto* const attached = std::any_cast<std::shared_ptr<Selected>>(&key.attachment());
      if (attached == nullptr) {
        add(listener.accept().value());
        continue;
      }
      Selected& ready = **attached;
      const auto move = [&](bool is_writing, std::span<std::byte> bytes) {
        const IoResult result = is_writing ? ready.channel.write(bytes) : ready.channel.read(bytes);
        return result ? std::optional(result.count()) : std::nullopt;
      };
      if (!ready.exchange.advance(move)) {
        ready.channel.close();
      } else if (interest(ready) != key.interests()) {
        key.set_interests(interest(ready));
      }
    }
  }
}

class KernelCaller final : public Caller {
 public:
  explicit KernelCaller(const End& end) : socket_(connect_kernel_socket(end)), bytes_(end.request()) {}
  KernelCaller(const KernelCaller&) = delete;
  KernelCaller& operator=(const KernelCaller&) = delete;
  ~KernelCaller() override { ::close(socket_); }

  void ask() override { move_by_kernel(socket_, true, bytes_, 0).value(); }
  bool take_answer(bool waits) override {
    const std::span rest = std::span(bytes_).subspan(done_);
    done_ = (done_ + move_by_kernel(socket_, false, rest, waits ? MSG_WAITALL : MSG_DONTWAIT).value());
    return done_ == bytes_.size() && std::exchange(done_, 0) != 0;
  }

 private:
  int socket_;
  std::vector<std::byte> bytes_;
  std::size_t done_ = 0;
};

class SocketCaller final : public Caller {
 public:
  explicit SocketCaller(const End& end) : bytes_(end.request()) {
    socket_.connect(end.server(), stream_patience);
  }

  void ask() override { socket_.write_all(bytes_, stream_patience).throw_if_failed(); }
  bool take_answer(bool waits) override {
    const IoResult result = socket_.read_exactly(std::span(bytes_).subspan(done_),
                                                 waits ? stream_patience : std::chrono::seconds(0));
    done_ += waits || result.code() != Errc::timed_out ? result.throw_if_failed() : result.count();
    return done_ == bytes_.size() && std::exchange(done_, 0) != 0;
  }

 private:
  Socket socket_ = open_socket();
  std::vector<std::byte> bytes_;
  std::size_t done_ = 0;
};

}  // namespace

int epoll_with(int descriptor) {
  const int epoll = checked(::epoll_create1(0), "epoll_create1");
  watch(epoll, EPOLL_CTL_ADD, descriptor, false);
  return epoll;
}

void sleep_in(int epoll) {
  epoll_event event{};
  ::epoll_wait(epoll, &event, 1, -1);
}

void run_kernel_sockets(const End& end) {
  const int listener = end.is_client() ? -1 : listen_on_kernel_socket(end);
  const int epoll = end.is_client() ? checked(::epoll_create1(0), "epoll_create1") : epoll_with(listener);
  std::unordered_map<int, Exchange> exchanges;
  const auto add = [&](int socket) {
    watch(epoll, EPOLL_CTL_ADD, socket,
          exchanges.insert_or_assign(socket, Exchange(end)).first->second.is_writing());
  };
  while (exchanges.size() < end.connections) {
    add(connect_kernel_socket(end));
  }
  for (std::array<epoll_event, 64> events{};;) {
    const int count = ::epoll_wait(epoll, events.data(), events.size(), -1);
    for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
      const int socket = event.data.fd;
      if (socket == listener) {
        add(checked(::accept(listener, nullptr, nullptr), "accept"));
        continue;
      }
      Exchange& exchange = exchanges.at(socket);
      const bool was_writing = exchange.is_writing();
      if (!exchange.advance([socket](bool is_writing, std::span<std::byte> bytes) {
            return move_by_kernel(socket, is_writing, bytes, MSG_DONTWAIT);
          })) {
        ::close(socket);
      } else if (exchange.is_writing() != was_writing) {
        watch(epoll, EPOLL_CTL_MOD, socket, exchange.is_writing());
      }
    }
  }
}

void run_selector(const End& end) {
  Selector selector = open_selector();
  run_selecting(end, selector, [&] { return selector.select(); });
}

void run_selector_in_epoll(const End& end) {
  Selector selector = open_selector();
  run_selecting(end, selector, [&, epoll = epoll_with(selector.descriptor())] {
    sleep_in(epoll);
    return selector.select_now();
  });
}

std::unique_ptr<Caller> call_by_kernel_socket(const End& end) { return std::make_unique<KernelCaller>(end); }
std::unique_ptr<Caller> call_by_socket(const End& end) { return std::make_unique<SocketCaller>(end); }

}  // namespace verbena::servers
