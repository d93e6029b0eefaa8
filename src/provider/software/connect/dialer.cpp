#include "provider/software/connect/dialer.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/errors.hpp"
#include "base/socket.hpp"
#include "provider/software/software.hpp"

namespace verbena::software {
namespace {

constexpr int most_port_picks = 1000;

/// A TCP socket that has `address` to itself, or an empty one.
base::Descriptor try_to_reserve(const SocketAddress& address, std::string_view operation) {
  base::Descriptor socket = base::open_socket(address.family(), SOCK_STREAM, operation);
  sockaddr_storage native{};
  const socklen_t size = address.to_native(native);
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&native), size) != 0 && errno == EADDRINUSE) {
    socket.reset();
  }
  return socket;
}

}  // namespace

Dialer::Dialer(const std::optional<SocketAddress>& source, const SocketAddress& destination,
               TransportSet allowed, shm::PortSpace space)
    : source_(source),
      destination_(destination),
      allowed_(allowed),
      space_(space),
      operation_("connect to " + destination.to_string()) {}

template <typename Step>
void Dialer::advance(Step step) noexcept {
  std::unique_lock lock(mutex_);
  if (!handler_) {
    return;
  }
  try {
    if (!step()) {
      return;
    }
  } catch (...) {
    outcome_.error = base::restate(base::current_error(operation_), operation_);
  }
  withdraw();
  const Handler handler = std::exchange(handler_, nullptr);
  Outcome outcome = std::move(outcome_);
  lock.unlock();
  handler(std::move(outcome));
}

void Dialer::start(Deadline deadline, Handler handler) {
  {
    const std::scoped_lock lock(mutex_);
    reactor_.add(*this);
    handler_ = std::move(handler);
  }
  advance([&] {
    if (dial()) {
      return true;
    }
    reactor_.set_timer(*this, DeviceTimer::deadline, deadline);
    return false;
  });
}

void Dialer::withdraw() noexcept {
  if (std::exchange(watching_, false)) {
    reactor_.unwatch(outcome_.socket.get());
  }
  reactor_.remove(*this);
}

void Dialer::cancel() noexcept {
  const std::scoped_lock lock(mutex_);
  withdraw();
  handler_ = nullptr;
  outcome_.socket.reset();
  reservation_.reset();
}

bool Dialer::dial() {
  provider::Path& path = outcome_.path;
  path.transport = allowed_.contains(Transport::tcp) ? Transport::tcp : Transport::shm;
  // Queue pairs of one host find each other even if it has no interface up.
  const bool needs_route = space_ != shm::PortSpace::queue_pairs || allowed_.contains(Transport::tcp);
  const SocketAddress route = needs_route ? base::route_source(destination_) : destination_;
  const SocketAddress host = source_ && !source_->is_wildcard() ? *source_ : route;
  path.local = host.with_port(source_ && source_->port() != 0 ? source_->port() : route.port());
  path.remote = destination_;
  if (!allowed_.contains(Transport::shm) || why_shm_is_unavailable()) {
    return dial_tcp(allowed_.contains(Transport::shm) ? "shared memory is unavailable"
                                                      : "shm is not allowed");
  }
  if (!destination_.is_loopback() && route.with_port(0) != destination_.with_port(0) &&
      !base::has_local_route(destination_)) {
    if (!allowed_.contains(Transport::tcp)) {
      throw Error(Errc::unreachable, operation_, "shm reaches only this host", "allow the tcp transport");
    }
    return dial_tcp("the peer is on another host");
  }
  return dial_shm();
}

bool Dialer::dial_shm() {
  provider::Path& path = outcome_.path;
  path.transport = Transport::shm;
  path.reason = "the listener is on this host and is the same user";
  const shm::ConnectResult result = shm::connect_by_name(space_, destination_, outcome_.socket);
  if (result == shm::ConnectResult::connected) {
    if (space_ == shm::PortSpace::tcp) {
      take_shm_address();
    }
    return true;
  }
  if (result == shm::ConnectResult::backlog_full) {
    // A Unix socket cannot wait for room in the backlog, nor tell whose that is. It may be another user's.
    constexpr std::chrono::milliseconds pause{5};
    constexpr int most_attempts = 40;
    if (++shm_attempts_ >= most_attempts && allowed_.contains(Transport::tcp)) {
      return dial_tcp("the listener's shm socket stays busy");
    }
    reactor_.set_timer(*this, DeviceTimer::resume, Clock::now() + pause);
    return false;
  }
  const bool other_user = result == shm::ConnectResult::other_user;
  if (!allowed_.contains(Transport::tcp)) {
    throw Error(Errc::refused, operation_,
                other_user ? "connection refused: the listener belongs to another user"
                           : "connection refused: nothing listens there for shm",
                other_user ? "allow the tcp transport" : "");
  }
  return dial_tcp(other_user ? "the listener belongs to another user" : "the listener does not offer shm");
}

// The address is unique among the listener's clients on both transports, at no cost of a descriptor: TCP has
// the port free when the name is claimed, and a tcp client looks at the name once it has its port.
void Dialer::take_shm_address() {
  base::Descriptor socket = std::move(outcome_.socket);
  SocketAddress& local = outcome_.path.local;
  const auto claim = [&] {
    if (shm::claim_addresses(socket, local, destination_)) {
      outcome_.socket = std::move(socket);
    }
    return static_cast<bool>(outcome_.socket);
  };
  if (source_) {
    base::Descriptor reservation = open_tcp_socket();
    if (claim()) {
      reservation_ = std::move(reservation);
      return;
    }
  } else if (base::Descriptor sample = try_to_reserve(local.with_port(0), operation_)) {
    // Linux gives bind() the ports of one parity and connect() the others, while they last. bind() cannot see
    // the names, so we keep to connect()'s half too.
    constexpr int picks_in_own_half = 32;
    const int parity_of_bind = base::local_address_of(base::Descriptor(std::move(sample))).port() % 2;
    for (int pick = 0; pick < most_port_picks; ++pick) {
      const int port = pick == 0 ? local.port() : base::route_source(destination_).port();
      const bool avoid = pick < picks_in_own_half && port % 2 == parity_of_bind;
      local = local.with_port(static_cast<std::uint16_t>(avoid ? port - 1 : port));
      if (const base::Descriptor reservation = try_to_reserve(local, operation_); reservation && claim()) {
        return;
      }
    }
  }
  throw address_conflict();
}

base::Descriptor Dialer::open_tcp_socket() const {
  base::Descriptor socket = base::open_socket(destination_.family(), SOCK_STREAM, operation_);
  if (source_) {
    base::set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1, operation_);
    base::bind_socket(socket, space_ == shm::PortSpace::tcp ? *source_ : source_->with_port(0), operation_);
  }
  return socket;
}

Error Dialer::address_conflict() const {
  if (source_) {
    return {Errc::address_in_use, operation_, source_->to_string() + " is connected there already"};
  }
  return {Errc::limit_reached, operation_, "no local port is free",
          "close some connections, or widen net.ipv4.ip_local_port_range"};
}

bool Dialer::dial_tcp(std::string reason) {
  outcome_.path.transport = Transport::tcp;
  outcome_.path.reason = std::move(reason);
  if (!allowed_.contains(Transport::tcp)) {
    throw why_shm_is_unavailable().value();
  }
  for (int pick = 0; pick < (source_ ? 1 : most_port_picks); ++pick) {
    outcome_.socket = open_tcp_socket();
    if (const int failure = base::connect_socket(outcome_.socket, destination_); failure != EINPROGRESS) {
      return finish_tcp(failure);
    }
    if (!shm::are_claimed(base::local_address_of(outcome_.socket), destination_)) {
      reactor_.watch(*this, outcome_.socket.get(), EPOLLOUT);
      watching_ = true;
      return false;
    }
    outcome_.socket.reset();
  }
  throw address_conflict();
}

bool Dialer::finish_tcp(int failure) {
  if (failure == 0) {
    outcome_.path.local = base::local_address_of(outcome_.socket);
  }
  // With nobody on a local port, TCP may pick that very port for us and connect the socket to itself.
  if (failure == ECONNREFUSED || failure == ECONNRESET ||
      (failure == 0 && outcome_.path.local == destination_)) {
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

void Dialer::on_ready() noexcept {
  advance([this] {
    int failure = 0;
    socklen_t size = sizeof failure;
    base::check_call(::getsockopt(outcome_.socket.get(), SOL_SOCKET, SO_ERROR, &failure, &size), operation_);
    return finish_tcp(failure);
  });
}

void Dialer::on_timer(base::Reactor::Timer timer) noexcept {
  advance([&] {
    if (timer == DeviceTimer::deadline) {
      throw Error(Errc::timed_out, operation_, "timed out: the peer did not answer");
    }
    return dial();
  });
}

}  // namespace verbena::software
