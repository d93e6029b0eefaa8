#include "provider/software/connect/dialer.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/errors.hpp"
#include "base/socket.hpp"
#include "provider/software/shm/rendezvous.hpp"
#include "provider/software/software.hpp"

namespace verbena::software {

Dialer::Dialer(const std::optional<SocketAddress>& source, const SocketAddress& destination,
               TransportSet allowed)
    : source_(source),
      destination_(destination),
      allowed_(allowed),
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
}

bool Dialer::dial() {
  provider::Path& path = outcome_.path;
  const SocketAddress route = base::route_source(destination_);
  const SocketAddress host = source_ && !source_->is_wildcard() ? *source_ : route;
  path.local = host.with_port(source_ && source_->port() != 0 ? source_->port() : route.port());
  path.remote = destination_;
  if (!allowed_.contains(Transport::shm) || why_shm_is_unavailable()) {
    return dial_tcp(allowed_.contains(Transport::shm) ? "shared memory is unavailable"
                                                      : "shm is not allowed");
  }
  if (!destination_.is_loopback() && route.with_port(0) != destination_.with_port(0)) {
    if (!allowed_.contains(Transport::tcp)) {
      throw Error(Errc::unreachable, operation_, "shm reaches only this host", "allow the tcp transport");
    }
    return dial_tcp("the peer is on another host");
  }

  path.transport = Transport::shm;
  path.reason = "the listener is on this host and is the same user";
  const shm::Knock knock = shm::knock(destination_, outcome_.socket);
  if (knock == shm::Knock::answered) {
    return true;
  }
  if (knock == shm::Knock::busy) {
    // A Unix socket cannot wait for room in the backlog, nor tell whose that is. It may be a squatter's.
    constexpr std::chrono::milliseconds pause{5};
    constexpr int most_knocks = 40;
    if (++knocks_ >= most_knocks && allowed_.contains(Transport::tcp)) {
      return dial_tcp("the listener's shm socket stays busy");
    }
    reactor_.set_timer(*this, DeviceTimer::resume, Clock::now() + pause);
    return false;
  }
  const bool stranger = knock == shm::Knock::stranger;
  if (!allowed_.contains(Transport::tcp)) {
    throw Error(Errc::refused, operation_,
                stranger ? "connection refused: the listener belongs to another user"
                         : "connection refused: nothing listens there for shm",
                stranger ? "allow the tcp transport" : "");
  }
  return dial_tcp(stranger ? "the listener belongs to another user" : "the listener does not offer shm");
}

bool Dialer::dial_tcp(std::string reason) {
  outcome_.path.transport = Transport::tcp;
  outcome_.path.reason = std::move(reason);
  if (!allowed_.contains(Transport::tcp)) {
    throw why_shm_is_unavailable().value();
  }
  outcome_.socket = base::open_socket(destination_.family(), SOCK_STREAM, operation_);
  if (source_) {
    base::set_socket_option(outcome_.socket, SOL_SOCKET, SO_REUSEADDR, 1, operation_);
    base::bind_socket(outcome_.socket, *source_, operation_);
  }
  if (const int failure = base::connect_socket(outcome_.socket, destination_); failure != EINPROGRESS) {
    return finish_tcp(failure);
  }
  reactor_.watch(*this, outcome_.socket.get(), EPOLLOUT);
  watching_ = true;
  return false;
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
  if (failure == EADDRNOTAVAIL && !source_) {
    throw Error(Errc::limit_reached, operation_, "no local port is free",
                "close some connections, or widen net.ipv4.ip_local_port_range");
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
