#include "provider/software/connect/dialer.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/kernel.hpp"
#include "base/socket.hpp"

namespace verbena::software {
namespace {

constexpr int most_port_picks = 1000;

/// Whether `socket` has got `address` to itself. If not, it can try another.
bool try_to_reserve(const base::Descriptor& socket, const SocketAddress& address) noexcept {
  sockaddr_storage native{};
  const socklen_t size = address.to_native(native);
  return kernel::bind(socket.get(), reinterpret_cast<const sockaddr*>(&native), size) == 0 ||
         errno != EADDRINUSE;
}

/// The local host comes last, since a very long name is cut short.
std::string name_of_pair(const SocketAddress& local, const SocketAddress& remote) {
  return fmt::format("{}/{}/{}", local.port(), remote.to_string(), local.host());
}

/// The TCP ports that follow from a listener's port.
std::uint16_t nth_tcp_port(PortSpace space, std::uint16_t port, std::uint32_t index) noexcept {
  constexpr std::uint32_t first = 24576;  // Just above those of the blocks of queue pairs.
  constexpr std::uint32_t count = 4096;
  constexpr std::uint32_t stride = 1021;
  const std::uint32_t start = port + (257 * (static_cast<std::uint32_t>(space) - 1));
  return static_cast<std::uint16_t>(first + ((start + (index * stride)) % count));
}

}  // namespace

std::array<std::uint16_t, 4> tcp_ports_for(PortSpace space, std::uint16_t port) noexcept {
  std::array<std::uint16_t, 4> ports{};
  for (std::uint32_t index = 0; std::uint16_t& one : ports) {
    one = nth_tcp_port(space, port, index++);
  }
  return ports;
}

Sign sign_for(PortSpace space, std::uint16_t port) noexcept {
  constexpr std::uint32_t of_sign = 1U << 31U;
  // The fifth of those ports is only 12 below the first, and so is wanted by the listeners of nearby ports.
  constexpr std::uint32_t index = 6;
  return {.tcp_port = nth_tcp_port(space, port, index), .service = service_for(space, port) | of_sign};
}

std::uint32_t service_for(PortSpace space, std::uint16_t port) noexcept {
  return (static_cast<std::uint32_t>(space) << 16U) | port;
}

Dialer::Dialer(Switchboard& switchboard, Watch& watch, const Target& target)
    : switchboard_(switchboard),
      watch_(watch),
      target_(target),
      operation_("connect to " + target.destination.to_string()) {}

Dialer::~Dialer() {
  if (is_connecting_) {
    watch_.forget_socket();
  }
}

// A listener opens shm before tcp. So one that has started between our two tries is found by a second look,
// and does not leave this connection on the slower transport for life.
bool Dialer::advance() {
  const auto answers = [this](const std::string& name) { return switchboard_.call(name).first != nullptr; };
  while (take_step()) {
    if (!std::exchange(has_missed_shm_, false) ||
        std::ranges::none_of(names_covering(target_.space, target_.destination), answers)) {
      return true;
    }
    outcome_ = {};
  }
  return false;
}

bool Dialer::take_step() {
  if (is_connecting_) {
    const int failure = base::outcome_of_connect(outcome_.socket);
    return failure != EINPROGRESS && finish_tcp(failure);
  }
  if (sign_) {
    return look_for_sign();
  }
  return candidates_.empty() ? start() : choose_session();
}

bool Dialer::start() {
  const auto& [space, source, destination, allowed] = target_;
  outcome_.transport = allowed.contains(Transport::tcp) ? Transport::tcp : Transport::shm;
  const SocketAddress route = base::route_source(destination);
  const SocketAddress host = source && !source->is_wildcard() ? *source : route;
  outcome_.local = host.with_port(source && source->port() != 0 ? source->port() : route.port());
  if (!allowed.contains(Transport::shm) || SegmentPool::why_unavailable()) {
    return dial_tcp(allowed.contains(Transport::shm) ? "shared memory is unavailable" : "shm is not allowed");
  }
  if (route.with_port(0) != destination.with_port(0) && !is_own_address(destination)) {
    if (!allowed.contains(Transport::tcp)) {
      throw Error(Errc::unreachable, operation_, "shm reaches only this host", "allow the tcp transport");
    }
    return dial_tcp("the peer is on another host");
  }
  return dial_shm();
}

bool Dialer::dial_shm() {
  outcome_.transport = Transport::shm;
  outcome_.reason = "the listener is on this host and is the same user";
  const bool may_use_tcp = target_.allowed.contains(Transport::tcp);
  bool is_other_users = false;
  for (const std::string& name : names_covering(target_.space, target_.destination)) {
    const auto [session, answer] = switchboard_.call(name);
    if (session != nullptr) {
      outcome_.session = Session::Use(*session, watch_.key());
      if (target_.space == PortSpace::tcp) {
        take_shm_address();
      }
      return true;
    }
    if (answer == names::Answer::backlog_full) {
      // A Unix socket cannot wait for room in the backlog, nor tell whose that is. It may be another user's.
      constexpr std::chrono::milliseconds pause{5};
      constexpr int most_attempts = 40;
      if (++shm_attempts_ >= most_attempts && may_use_tcp) {
        return dial_tcp("the listener's shm socket stays busy");
      }
      watch_.set_timer(DeviceTimer::resume, Clock::now() + pause);
      return false;
    }
    is_other_users |= answer == names::Answer::other_user;
  }
  if (!may_use_tcp) {
    throw Error(Errc::refused, operation_,
                is_other_users ? "connection refused: the listener belongs to another user"
                               : "connection refused: nothing listens there for shm",
                is_other_users ? "allow the tcp transport" : "");
  }
  has_missed_shm_ = !is_other_users;
  return dial_tcp(is_other_users ? "the listener belongs to another user"
                                 : "the listener does not offer shm");
}

// Linux gives bind() the ports of one parity and connect() the others, while they last. bind() cannot see the
// names, so we keep to connect()'s half too. TIME_WAIT often fills that half, and asking the kernel for a
// port costs ten tries. So from its second answer we walk toward its first, which keeps within its range.
template <typename Claim>
bool Dialer::pick_shm_port(const Claim& claim) {
  constexpr int picks_in_own_half = 32;
  SocketAddress& local = outcome_.local;
  const auto open = [&] { return base::open_socket(local.family(), SOCK_STREAM, operation_); };
  base::Descriptor socket = open();
  if (!try_to_reserve(socket, local.with_port(0))) {
    return false;
  }
  const int parity_of_bind = base::local_address_of(socket).port() % 2;
  socket.reset();
  const int first = local.port();
  for (int pick = 0, port = first; pick < most_port_picks; ++pick) {
    const bool is_in_own_half = pick < picks_in_own_half;
    if (is_in_own_half && std::abs(port - first) > 2) {
      port += port < first ? 2 : -2;
    } else if (pick != 0) {
      port = base::route_source(target_.destination).port();
    }
    port -= is_in_own_half && port % 2 == parity_of_bind ? 1 : 0;
    local = local.with_port(static_cast<std::uint16_t>(port));
    if (!socket) {
      socket = open();
    }
    if (try_to_reserve(socket, local)) {
      if (claim()) {
        return true;
      }
      socket.reset();
    }
  }
  return false;
}

// The address is unique among the listener's clients on both transports, and uses up no TCP port: TCP has the
// port free when the name is claimed, and a tcp client looks at the name once it has its port.
void Dialer::take_shm_address() {
  SocketAddress& local = outcome_.local;
  const auto claim = [&] {
    return static_cast<bool>(claim_ = names::claim(name_of_pair(local, target_.destination)));
  };
  if (target_.source) {
    reservation_ = open_tcp_socket();
    if (claim()) {
      return;
    }
  } else if (pick_shm_port(claim)) {
    return;
  }
  throw address_conflict();
}

base::Descriptor Dialer::open_tcp_socket() const {
  base::Descriptor socket =
      base::open_socket(target_.destination.family(), SOCK_STREAM, operation_, base::Numbering::aside);
  if (target_.source) {
    base::set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1, operation_);
    base::bind_socket(
        socket, target_.space == PortSpace::tcp ? *target_.source : target_.source->with_port(0), operation_);
  }
  return socket;
}

Error Dialer::address_conflict() const {
  if (target_.source) {
    return {Errc::address_in_use, operation_, target_.source->to_string() + " is connected there already"};
  }
  return {Errc::limit_reached, operation_, "no local port is free",
          "close some connections, or widen net.ipv4.ip_local_port_range"};
}

bool Dialer::dial_tcp(std::string reason) {
  const auto& [space, source, destination, allowed] = target_;
  outcome_.transport = Transport::tcp;
  outcome_.reason = std::move(reason);
  if (!allowed.contains(Transport::tcp)) {
    throw SegmentPool::why_unavailable().value();
  }
  return space == PortSpace::tcp ? dial_iwarp() : choose_session();
}

bool Dialer::dial_iwarp() {
  const auto& [space, source, destination, allowed] = target_;
  for (int pick = 0; pick < (source ? 1 : most_port_picks); ++pick) {
    outcome_.socket = open_tcp_socket();
    if (const int failure = base::connect_socket(outcome_.socket, destination); failure != EINPROGRESS) {
      return finish_tcp(failure);
    }
    if (!names::is_claimed(name_of_pair(base::local_address_of(outcome_.socket), destination))) {
      watch_.watch_socket(outcome_.socket, EPOLLOUT);
      is_connecting_ = true;
      return false;
    }
    outcome_.socket.reset();
  }
  throw address_conflict();
}

bool Dialer::finish_tcp(int failure) {
  if (std::exchange(is_connecting_, false)) {
    watch_.forget_socket();
  }
  if (failure == 0) {
    outcome_.local = base::local_address_of(outcome_.socket);
  }
  // With nobody on a local port, TCP may pick that very port for us and connect the socket to itself.
  if (failure == ECONNREFUSED || failure == ECONNRESET ||
      (failure == 0 && outcome_.local == target_.destination)) {
    throw Error(Errc::refused, operation_);
  }
  if (failure == EADDRNOTAVAIL) {
    outcome_.socket.reset();
    throw address_conflict();
  }
  if (failure != 0) {
    throw base::errno_error(failure, operation_);
  }
  return true;
}

// All the ports are dialled at once, since what has an earlier one may never answer.
bool Dialer::choose_session() {
  const auto is_open = [](const Session::Use& use) { return !use->failure(); };
  const auto is_there = [&](const Session::Use& use) { return is_open(use) && use->is_greeted(); };
  const SocketAddress& destination = target_.destination;
  if (candidates_.empty()) {
    for (const std::uint16_t port : tcp_ports_for(target_.space, destination.port())) {
      if (candidates_.empty() || !is_there(candidates_.back())) {
        candidates_.emplace_back(
            switchboard_.call(destination.with_port(port), service_for(target_.space, destination.port()),
                              outcome_.local.with_port(0)),
            watch_.key());
      }
    }
  }
  if (const auto found = std::ranges::find_if(candidates_, is_there); found != candidates_.end()) {
    outcome_.session = std::move(*found);
    candidates_.clear();
    return true;
  }
  if (std::ranges::any_of(candidates_, is_open)) {
    return false;
  }
  const Error first = candidates_.front()->failure().value();
  candidates_.clear();
  if (first.code() != Errc::connection_reset && first.code() != Errc::refused) {
    throw base::restate(first, operation_);
  }
  return look_for_sign();
}

bool Dialer::look_for_sign() {
  const SocketAddress& destination = target_.destination;
  // On this host, has_other_listener() needs no answer from a process.
  if (!sign_ && !is_own_address(destination)) {
    const Sign sign = sign_for(target_.space, destination.port());
    sign_ = Session::Use(
        switchboard_.call(destination.with_port(sign.tcp_port), sign.service, outcome_.local.with_port(0)),
        watch_.key());
  }
  if (sign_ && !sign_->failure() && !sign_->is_greeted()) {
    return false;
  }
  outcome_.has_seen_sign = sign_ && !sign_->failure();
  sign_ = {};
  if (target_.space != PortSpace::rdma) {
    throw Error(Errc::refused, operation_);
  }
  return dial_iwarp();
}

}  // namespace verbena::software
