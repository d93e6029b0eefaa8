// The options of an rsocket. Each either works or is refused.

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include <climits>
#include "dropin/rsocket/waiting.hpp"
#include "sockets/librdmacm.hpp"

namespace verbena::dropin {
namespace {

/// A connection has no segments. This is the MTU of the device, which is what rdma-core reports.
constexpr int segment_size = 4096;

/// One number for a level and a name, to switch on.
constexpr std::uint64_t option_id(int level, int name) noexcept {
  return (std::uint64_t{static_cast<std::uint32_t>(level)} << 32U) | static_cast<std::uint32_t>(name);
}

/// An option that is only remembered.
struct PlainOption {
  std::uint64_t id;
  int RsocketOptions::* value;
  bool is_flag;
};

constexpr std::array plain_options{
    PlainOption{option_id(SOL_SOCKET, SO_REUSEADDR), &RsocketOptions::reuses_address, true},
    PlainOption{option_id(SOL_SOCKET, SO_KEEPALIVE), &RsocketOptions::keeps_alive, true},
    PlainOption{option_id(SOL_SOCKET, SO_OOBINLINE), &RsocketOptions::has_urgent_inline, true},
    PlainOption{option_id(IPPROTO_TCP, TCP_KEEPIDLE), &RsocketOptions::keepalive_idle, false},
    PlainOption{option_id(IPPROTO_TCP, TCP_KEEPINTVL), &RsocketOptions::keepalive_interval, false},
    PlainOption{option_id(IPPROTO_TCP, TCP_KEEPCNT), &RsocketOptions::keepalive_count, false}};

/// One that is a size of the channel's.
struct SizeOption {
  std::uint64_t id;
  SocketOption<int> option;
};

constexpr std::array size_options{
    SizeOption{option_id(SOL_SOCKET, SO_SNDBUF), socket_option::send_buffer_size},
    SizeOption{option_id(SOL_SOCKET, SO_RCVBUF), socket_option::receive_buffer_size},
    SizeOption{option_id(SOL_RDMA, RDMA_SQSIZE), socket_option::send_queue_size},
    SizeOption{option_id(SOL_RDMA, RDMA_RQSIZE), socket_option::receive_queue_size},
    SizeOption{option_id(SOL_RDMA, RDMA_INLINE), socket_option::inline_size}};

template <typename Entry, std::size_t count>
const Entry* find_option(const std::array<Entry, count>& table, std::uint64_t id) noexcept {
  const auto* const found = std::ranges::find(table, id, &Entry::id);
  return found != table.end() ? found : nullptr;
}

[[noreturn]] void decline_option(int level, int name) {
  decline(EOPNOTSUPP, "option {} of level {} is not offered", name, level);
}

template <typename Value>
Value given_as(std::span<const std::byte> given) {
  Value value{};
  if (given.size() < sizeof value) {
    refuse(EINVAL, "the value has {} bytes, and needs {}", given.size(), sizeof value);
  }
  std::memcpy(&value, given.data(), sizeof value);
  return value;
}

int given_at_least(std::span<const std::byte> given, int least) {
  const int value = given_as<int>(given);
  if (value < least) {
    refuse(EINVAL, "the value is {}, and must be at least {}", value, least);
  }
  return value;
}

std::chrono::microseconds given_timeout(std::span<const std::byte> given) {
  const auto time = given_as<timeval>(given);
  if (time.tv_sec < 0 || time.tv_usec < 0 || time.tv_usec >= std::micro::den) {
    refuse(EDOM, "the timeout is negative, or has a second or more of microseconds");
  }
  return duration_of(time);
}

void set_size(Rsocket& socket, int level, SocketOption<int> option, std::span<const std::byte> given) {
  // A buffer's size is a hint, which is doubled as the kernel doubles it.
  const std::int64_t size =
      level == SOL_SOCKET ? (2 * std::int64_t{given_as<unsigned>(given)}) : given_at_least(given, 0);
  if (socket.role != Rsocket::Role::connection) {
    socket.options.channel.set(option.id,
                               std::max<std::int64_t>(size, option.id == SocketOptionId::inline_size ? 0 : 1),
                               sockets::Progress::fresh);
  }
}

void set_other_option(Rsocket& socket, int level, int name, std::span<const std::byte> given) {
  RsocketOptions& options = socket.options;
  switch (option_id(level, name)) {
    case option_id(SOL_SOCKET, SO_RCVTIMEO):
      options.receive_timeout = given_timeout(given);
      break;
    case option_id(SOL_SOCKET, SO_SNDTIMEO):
      options.send_timeout = given_timeout(given);
      break;
    case option_id(SOL_SOCKET, SO_LINGER): {
      const auto [is_on, seconds] = given_as<::linger>(given);
      options.linger = {.l_onoff = is_on != 0 ? 1 : 0, .l_linger = seconds >= 0 ? seconds : INT_MAX};
      break;
    }
    case option_id(IPPROTO_TCP, TCP_NODELAY):
      options.channel.set(SocketOptionId::no_delay, given_as<int>(given) != 0 ? 1 : 0,
                          sockets::Progress::fresh);
      break;
    case option_id(IPPROTO_TCP, TCP_MAXSEG):
      given_at_least(given, 0);
      break;
    case option_id(IPPROTO_IPV6, IPV6_V6ONLY):
      if (socket.bound || socket.role != Rsocket::Role::undecided) {
        refuse(EINVAL, "IPV6_V6ONLY comes before rbind() and rconnect()");
      }
      options.channel.ipv6_only = given_as<int>(given) != 0;
      break;
    case option_id(SOL_RDMA, RDMA_IOMAPSIZE):
      options.channel.mappings =
          sockets::mappings_within(static_cast<std::uint32_t>(given_at_least(given, 0)));
      break;
    default:
      decline_option(level, name);
  }
}

void set_rsocket_option(Rsocket& socket, int level, int name, std::span<const std::byte> given) {
  if (level == SOL_RDMA && socket.role == Rsocket::Role::connection) {
    decline(EINVAL, "options of SOL_RDMA come before rconnect(), or go on the listener");
  }
  if (const PlainOption* const plain = find_option(plain_options, option_id(level, name))) {
    socket.options.*plain->value = plain->is_flag ? int{given_as<int>(given) != 0} : given_at_least(given, 1);
  } else if (const SizeOption* const size = find_option(size_options, option_id(level, name))) {
    set_size(socket, level, size->option, given);
  } else {
    set_other_option(socket, level, name, given);
  }
  sockets::set_options(socket.channel(), socket.options.channel);
}

/// Where rgetsockopt() puts a value. As in the kernel, one that is too long is cut.
struct Answer {
  template <typename Value>
  void operator()(const Value& value) const {
    size = std::min<socklen_t>(size, sizeof value);
    std::memcpy(&place, &value, size);
  }
  void operator()(bool flag) const { (*this)(flag ? 1 : 0); }
  void operator()(std::chrono::microseconds time) const {
    (*this)(timeval{.tv_sec = time.count() / std::micro::den, .tv_usec = time.count() % std::micro::den});
  }

  std::byte& place;
  socklen_t& size;
};

/// iperf3 asks for it. Nothing is ever sent again or held back for congestion, so the counts are 0.
tcp_info describe_as_tcp(Rsocket& socket) noexcept {
  tcp_info info{};
  info.tcpi_state = socket.role == Rsocket::Role::listener ? TCP_LISTEN : TCP_CLOSE;
  if (socket.stream.is_connected()) {
    info.tcpi_state = TCP_ESTABLISHED;
  }
  info.tcpi_snd_mss = info.tcpi_rcv_mss = info.tcpi_pmtu = segment_size;
  return info;
}

int take_error(Rsocket& socket) {
  const int failure = socket.failure();
  return failure != 0 && !std::exchange(socket.has_reported_error, true) ? failure : 0;
}

void get_rsocket_option(Rsocket& socket, int level, int name, const Answer& answer) {
  const RsocketOptions& options = socket.options;
  if (const PlainOption* const plain = find_option(plain_options, option_id(level, name))) {
    return answer(options.*plain->value);
  }
  if (const SizeOption* const size = find_option(size_options, option_id(level, name))) {
    return answer(options.channel[size->option]);
  }
  switch (option_id(level, name)) {
    case option_id(SOL_SOCKET, SO_RCVTIMEO):
      return answer(options.receive_timeout);
    case option_id(SOL_SOCKET, SO_SNDTIMEO):
      return answer(options.send_timeout);
    case option_id(SOL_SOCKET, SO_LINGER):
      return answer(options.linger);
    case option_id(SOL_SOCKET, SO_ERROR):
      return answer(take_error(socket));
    case option_id(SOL_SOCKET, SO_TYPE):
      return answer(int{SOCK_STREAM});
    case option_id(SOL_SOCKET, SO_DOMAIN):
      return answer(socket.family == AddressFamily::ipv4 ? AF_INET : AF_INET6);
    case option_id(SOL_SOCKET, SO_PROTOCOL):
      return answer(int{IPPROTO_TCP});
    case option_id(SOL_SOCKET, SO_ACCEPTCONN):
      return answer(socket.role == Rsocket::Role::listener);
    case option_id(IPPROTO_TCP, TCP_NODELAY):
      return answer(options.channel[socket_option::no_delay]);
    case option_id(IPPROTO_TCP, TCP_MAXSEG):
      return answer(segment_size);
    case option_id(IPPROTO_TCP, TCP_INFO):
      return answer(describe_as_tcp(socket));
    case option_id(IPPROTO_IPV6, IPV6_V6ONLY):
      return answer(options.channel.ipv6_only);
    case option_id(SOL_RDMA, RDMA_IOMAPSIZE):
      return answer(int{options.channel.mappings});
    default:
      decline_option(level, name);
  }
}

}  // namespace

extern "C" {

int rsetsockopt(int number, int level, int name, const void* value, socklen_t size) {
  return file_call<Rsocket>("rsetsockopt", number, [&](Rsocket& socket) {
    const std::scoped_lock lock(socket.mutex);
    set_rsocket_option(socket, level, name, {&required(static_cast<const std::byte*>(value)), size});
    return 0;
  });
}

int rgetsockopt(int number, int level, int name, void* value, socklen_t* size) {
  return file_call<Rsocket>("rgetsockopt", number, [&](Rsocket& socket) {
    const std::scoped_lock lock(socket.mutex);
    get_rsocket_option(socket, level, name, {required(static_cast<std::byte*>(value)), required(size)});
    return 0;
  });
}

}  // extern "C"

}  // namespace verbena::dropin
