#include "provider/software/connect/listener.hpp"

#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/logging.hpp"
#include "base/scope_exit.hpp"
#include "base/socket.hpp"
#include "provider/software/shm/rendezvous.hpp"
#include "provider/software/software.hpp"

namespace verbena::software {
namespace {

using std::chrono::milliseconds;

/// A client gets at least this long before a new one pushes it out. New ones wait in the kernel meanwhile.
constexpr milliseconds handshake_grace{100};
/// After running out of descriptors or memory.
constexpr milliseconds accept_retry_pause{50};
constexpr int accepts_per_turn = 32;

/// Clients that say nothing must leave most descriptors to those that do, and to the application.
std::size_t most_pending_handshakes(const ConnectionOptions& options) noexcept {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::clamp<rlim_t>(descriptors.rlim_cur / 4, 1, options.max_pending_handshakes);
}

/// On failure the result is empty, and `errno` says why.
base::Descriptor accept_client(const base::Descriptor& listening, sockaddr_storage& remote) {
  socklen_t size = sizeof remote;
  return base::Descriptor::try_open([&] {
    return ::accept4(listening.get(), reinterpret_cast<sockaddr*>(&remote), &size,
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
  });
}

}  // namespace

Listener::Listener(const SocketAddress& address, const ConnectionOptions& options, bool port_is_held,
                   shm::PortSpace space)
    : options_(options), address_(address) {
  if (!port_is_held) {
    reserve_port(address);
  }
  const bool serves_tcp = options.transports.contains(Transport::tcp);
  if (serves_tcp) {
    sockets_.push_back({Transport::tcp, std::move(reservation_)});
  }
  if (!options.transports.contains(Transport::shm) || (serves_tcp && why_shm_is_unavailable())) {
    return;
  }
  try {
    sockets_.push_back({Transport::shm, shm::bind_name(space, address_, options.ipv6_only)});
  } catch (const Error& error) {
    if (!serves_tcp || space != shm::PortSpace::tcp || error.code() != Errc::address_in_use) {
      throw;
    }
    base::log(LogLevel::warning, "another process has the shm name of {}; serving only tcp",
              address_.to_string());
  }
}

void Listener::reserve_port(const SocketAddress& address) {
  const std::string operation = "bind to " + address.to_string();
  reservation_ = base::open_socket(address.family(), SOCK_STREAM, operation);
  if (address.family() == AddressFamily::ipv6) {
    base::set_socket_option(reservation_, IPPROTO_IPV6, IPV6_V6ONLY, options_.ipv6_only ? 1 : 0, operation);
  }
  // Sockets with SO_REUSEADDR can share a port until one listens, so we do without it if we can.
  try {
    base::bind_socket(reservation_, address, operation);
  } catch (const Error& error) {
    if (error.code() != Errc::address_in_use || !options_.reuse_address) {
      throw;
    }
    base::set_socket_option(reservation_, SOL_SOCKET, SO_REUSEADDR, 1, operation);
    base::bind_socket(reservation_, address, operation);
  }
  address_ = base::local_address_of(reservation_);
}

void Listener::listen(provider::RequestHandler handler) {
  const std::string operation = "listen on " + address_.to_string();
  const std::scoped_lock lock(mutex_);
  for (const ListeningSocket& listening : sockets_) {
    // The application's backlog counts requests, and is kept above us.
    base::check_call(::listen(listening.socket.get(), SOMAXCONN), operation);
    if (listening.transport == Transport::tcp) {
      // Connections inherit this, so that they do not keep the next listener off the port.
      base::set_socket_option(listening.socket, SOL_SOCKET, SO_REUSEADDR, 1, operation);
    }
  }
  handler_ = std::make_shared<const provider::RequestHandler>(std::move(handler));
  keep_a_spare();
  reactor_.add(*this);
  base::ScopeExit undo([&] { stop_watching(); });
  for (const ListeningSocket& listening : sockets_) {
    reactor_.watch(*this, listening.socket.get(), EPOLLIN);
  }
  undo.dismiss();
}

void Listener::stop_watching() noexcept {
  for (const ListeningSocket& listening : sockets_) {
    reactor_.unwatch(listening.socket.get());
  }
  reactor_.remove(*this);
}

void Listener::keep_a_spare() noexcept {
  if (!spare_ && !sockets_.empty()) {
    spare_ = base::Descriptor::try_open([] { return ::eventfd(0, EFD_CLOEXEC); });
  }
}

void Listener::close() noexcept {
  const std::scoped_lock lock(mutex_);
  stop_watching();
  sockets_.clear();
  reservation_.reset();
  spare_.reset();
  handler_.reset();
  while (!pending_.empty()) {
    drop_oldest({});
  }
}

void Listener::drop_oldest(std::string_view why) noexcept {
  if (!why.empty()) {
    base::log(LogLevel::warning, "dropped a client that had not said what it wants: {}", why);
  }
  pending_.front().connection->close();
  pending_.pop_front();
}

void Listener::pause_until(Deadline deadline) noexcept {
  const bool pause = deadline != Deadline::max();
  if (std::exchange(paused_, pause) != pause) {
    for (const ListeningSocket& listening : sockets_) {
      reactor_.change(*this, listening.socket.get(), pause ? 0U : EPOLLIN);
    }
  }
  reactor_.set_timer(*this, DeviceTimer::resume, deadline);
}

void Listener::serve() noexcept {
  const std::scoped_lock lock(mutex_);
  pause_until(Deadline::max());
  while (!pending_.empty() && Clock::now() >= pending_.front().until) {
    drop_oldest("its time is up");
  }
  keep_a_spare();
  try {
    const std::size_t most_pending = most_pending_handshakes(options_);
    for (const ListeningSocket& listening : sockets_) {
      for (int turn = 0; turn < accepts_per_turn && accept_from(listening, most_pending); ++turn) {
      }
    }
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "{}", error.what());
    pause_until(Clock::now() + accept_retry_pause);
  }
  reactor_.set_timer(*this, DeviceTimer::deadline,
                     pending_.empty() ? Deadline::max() : pending_.front().until);
}

bool Listener::accept_from(const ListeningSocket& listening, std::size_t most_pending) {
  const bool at_limit = pending_.size() >= most_pending;
  if (at_limit && Clock::now() < pending_.front().since + handshake_grace) {
    pause_until(pending_.front().since + handshake_grace);
    return false;
  }
  sockaddr_storage remote{};
  base::Descriptor socket = accept_client(listening.socket, remote);
  if (!socket) {
    return errno != EAGAIN && recover_from(errno, listening);
  }
  if (listening.transport == Transport::shm && !shm::is_same_user(socket)) {
    // A client sees the user that called listen(). If this process has since become another, this tells the
    // next client, which then takes tcp.
    ::listen(listening.socket.get(), SOMAXCONN);
    base::log(LogLevel::info, "turned another user away from the shm link of {}", address_.to_string());
    return true;
  }
  if (at_limit) {
    drop_oldest("too many handshakes are pending");
  }
  admit(listening.transport, std::move(socket),
        listening.transport == Transport::tcp
            ? SocketAddress::from_native(reinterpret_cast<sockaddr&>(remote))
            : address_.with_port(0));
  return true;
}

bool Listener::recover_from(int failure, const ListeningSocket& listening) {
  if (failure == ECONNABORTED) {
    return true;
  }
  const auto error = [&] {
    return base::errno_error(failure, "accept a connection on " + address_.to_string());
  };
  if (failure != EMFILE && failure != ENFILE) {
    throw error();  // The client may still be queued, so trying again at once could spin.
  }
  // With the table full, accept() fails even when nobody is waiting.
  if (!base::wait_readable(listening.socket.get(), Deadline::min())) {
    return false;
  }
  if (!pending_.empty() && Clock::now() >= pending_.front().since + handshake_grace) {
    drop_oldest("no descriptor is left");
    return true;
  }
  // Left in the kernel's queue, the client would hear nothing until its time was up.
  spare_.reset();
  sockaddr_storage remote{};
  const bool turned_away = static_cast<bool>(accept_client(listening.socket, remote));
  keep_a_spare();
  if (!turned_away) {
    throw error();
  }
  base::log(LogLevel::warning, "turned a client away: {}", error().what());
  return true;
}

void Listener::admit(Transport transport, base::Descriptor socket, const SocketAddress& remote) {
  const bool over_tcp = transport == Transport::tcp;
  const auto connection = base::make_owned<Connection>(
      provider::Path{
          .device = device(),
          .transport = transport,
          .reason = over_tcp ? "the client came over TCP" : "the client is on this host and is the same user",
          .local = over_tcp ? base::local_address_of(socket) : address_,
          .remote = remote},
      options_);
  pending_.push_back({.connection = connection,
                      .since = Clock::now(),
                      .until = Timeout(options_.handshake_timeout).deadline()});
  base::ScopeExit undo([&] { pending_.pop_back(); });
  connection->await_request(
      std::move(socket), [weak = weak_from_this()](Connection& client, std::optional<PrivateData> request) {
        if (const auto self = weak.lock()) {
          static_cast<Listener&>(*self).on_request(client, std::move(request));
        }
      });
  undo.dismiss();
}

void Listener::on_request(Connection& connection, std::optional<PrivateData> request) noexcept {
  std::unique_lock lock(mutex_);
  const auto found =
      std::ranges::find(pending_, &connection, [](const Pending& entry) { return entry.connection.get(); });
  if (found == pending_.end()) {
    return;  // It has been dropped, and closed.
  }
  const std::shared_ptr<Connection> client = std::move(found->connection);
  pending_.erase(found);
  if (pending_.empty()) {
    reactor_.set_timer(*this, DeviceTimer::deadline, Deadline::max());
  }
  if (paused_) {
    pause_until(Deadline::max());
  }
  const auto handler = handler_;
  lock.unlock();
  try {
    if (request) {
      (*handler)(client, std::move(*request));
      return;
    }
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "dropped a connection request: {}", error.what());
  }
  client->close();
}

}  // namespace verbena::software
