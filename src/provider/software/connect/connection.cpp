#include "provider/software/connect/connection.hpp"

#include <sys/epoll.h>

#include "base/logging.hpp"
#include "base/scope_exit.hpp"
#include "provider/software/shm/shm_link.hpp"
#include "provider/software/software.hpp"

namespace verbena::software {

Connection::Connection(const std::optional<SocketAddress>& source, const SocketAddress& destination,
                       const ConnectionOptions& options, shm::PortSpace space)
    : options_(options),
      role_(Role::client),
      source_(source),
      space_(space),
      phase_(Phase::resolving),
      path_{.device = device(), .remote = destination} {}

Connection::Connection(provider::Path path, const ConnectionOptions& options)
    : options_(options), role_(Role::server), phase_(Phase::awaiting_request), path_(std::move(path)) {}

std::string Connection::operation() const {
  return (role_ == Role::client ? "connect to " : "accept a connection from ") + path_.remote.to_string();
}

void Connection::open_handshake(base::Descriptor socket) {
  auto handshake = path_.transport == Transport::shm
                       ? make_shm_handshake(role_, std::move(socket), path_)
                       : make_tcp_handshake(role_, std::move(socket), options_, downgraded_);
  reactor_.add(*this);
  handshake_ = std::move(handshake);
  base::ScopeExit undo([&] { close_handshake(); });
  reactor_.watch(*this, handshake_->descriptor(), EPOLLIN);
  undo.dismiss();
}

std::unique_ptr<Handshake> Connection::close_handshake() noexcept {
  if (handshake_) {
    reactor_.unwatch(handshake_->descriptor());
    reactor_.remove(*this);
  }
  return std::move(handshake_);
}

void Connection::await_request(base::Descriptor socket, RequestHandler handler) {
  const std::scoped_lock lock(mutex_);
  request_handler_ = std::move(handler);
  open_handshake(std::move(socket));
}

void Connection::adopt(provider::EventHandler handler) {
  const std::scoped_lock lock(mutex_);
  handler_ = std::move(handler);
}

void Connection::resolve(Deadline deadline, provider::EventHandler handler) {
  adopt(std::move(handler));
  dial(options_.transports, deadline);
}

void Connection::dial(TransportSet allowed, Deadline deadline) {
  const auto dialer = base::make_owned<Dialer>(source_, path().remote, allowed, space_);
  {
    const std::scoped_lock lock(mutex_);
    dialer_ = dialer;
  }
  dialer->start(deadline, [weak = weak_from_this()](Dialer::Outcome outcome) {
    if (const auto self = weak.lock()) {
      static_cast<Connection&>(*self).on_dialed(std::move(outcome));
    }
  });
}

void Connection::on_dialed(Dialer::Outcome outcome) {
  const std::scoped_lock lock(mutex_);
  if (phase_ == Phase::ended) {
    return;
  }
  path_.transport = outcome.path.transport;
  if (phase_ == Phase::resolving) {
    path_.reason = std::move(outcome.path.reason);
  }
  path_.local = outcome.path.local;
  try {
    if (!outcome.error) {
      open_handshake(std::move(outcome.socket));
    }
  } catch (...) {
    outcome.error =
        base::error_from([&] { return base::restate(base::current_error("connect"), operation()); });
  }

  const std::error_code code = outcome.error ? outcome.error->code() : Errc::none;
  if (phase_ == Phase::resolving) {
    const bool usable = !outcome.error || code == Errc::refused;
    const bool had_address = code == Errc::timed_out || outcome.socket;
    phase_ = usable ? Phase::resolved : Phase::ended;
    provider::deliver(handler_,
                      {.type = usable ? EventType::route_resolved
                                      : (had_address ? EventType::route_error : EventType::address_error),
                       .error = std::move(outcome.error)});
  } else if (code == Errc::refused && downgraded_) {
    fail(EventType::connect_error, base::error_from(handshake_hang_up));  // It was going away.
  } else if (outcome.error) {
    const bool silent = code == Errc::timed_out || code == Errc::unreachable;
    fail(code == Errc::refused ? EventType::rejected
                               : (silent ? EventType::unreachable : EventType::connect_error),
         *outcome.error);
  } else {
    propose();
  }
}

provider::Path Connection::path() const {
  const std::scoped_lock lock(mutex_);
  return path_;
}

Capabilities Connection::capabilities() const {
  const std::scoped_lock lock(mutex_);
  return path_.transport == Transport::shm ? shm::capabilities : Capabilities{.iwarp_framing = true};
}

std::shared_ptr<provider::QueuePair> Connection::create_queue_pair(provider::QueuePairSetup setup) {
  static constinit std::atomic<std::uint32_t> latest_number = 0;
  auto queue_pair = QueuePair::create(std::move(setup), ++latest_number);
  queue_pair->expect(capabilities());
  const std::scoped_lock lock(mutex_);
  own_.queue_pair_number = queue_pair->number();
  own_.shares_receives = queue_pair->setup().shared_receives != nullptr;
  return queue_pair_ = std::move(queue_pair);
}

void Connection::yield_link(std::uint32_t queue_pair_number, bool shares_receives, LinkHandler handler) {
  const std::scoped_lock lock(mutex_);
  own_.queue_pair_number = queue_pair_number;
  own_.shares_receives = shares_receives;
  link_handler_ = std::move(handler);
}

Proposal Connection::peer() const {
  const std::scoped_lock lock(mutex_);
  return peer_;
}

std::optional<Error> Connection::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

template <typename Call>
void Connection::run(Call call) noexcept {
  try {
    Handshake::Step step = call();
    if (auto* request = std::get_if<Handshake::Request>(&step)) {
      take(*request);
    } else if (auto* established = std::get_if<Handshake::Established>(&step)) {
      take(*established);
    } else if (auto* rejected = std::get_if<Handshake::Rejected>(&step)) {
      fail(EventType::rejected, Error(Errc::rejected, "connect", rejected->cause),
           std::move(rejected->private_data));
    } else if (std::holds_alternative<Handshake::Downgrade>(step)) {
      close_handshake();
      downgraded_ = true;
      phase_ = Phase::redialing;
    }
  } catch (...) {
    if (phase_ == Phase::resolved) {
      close_handshake();  // The listener has given up on us, so connect() dials again.
    } else {
      fail(EventType::connect_error, base::current_error("shake hands"));
    }
  }
}

void Connection::propose() noexcept {
  phase_ = Phase::handshaking;
  reactor_.set_timer(*this, DeviceTimer::deadline, deadline_);
  run([this] { return handshake_->propose(own_); });
}

void Connection::take(Handshake::Request& request) {
  peer_ = std::move(request.client);
  path_.local = request.local.value_or(path_.local);
  path_.remote = request.remote.value_or(path_.remote);
  phase_ = Phase::requested;
}

// The link comes last, so that its events follow `established`. Requests wait for it meanwhile.
void Connection::take(Handshake::Established& established) {
  QueuePair::Attachment attachment{.peer_name = path_.remote.to_string(), .handler = handler_};
  std::unique_ptr<Handshake> handshake = close_handshake();
  phase_ = Phase::established;
  if (link_handler_) {
    return std::exchange(link_handler_, nullptr)(std::move(handshake), std::move(established));
  }
  queue_pair_->start(established.terms);
  provider::deliver(handler_, {.type = EventType::established,
                               .private_data = std::move(established.server.parameters.private_data)});
  queue_pair_->attach([&](LinkHost& host) { return handshake->make_link(host); }, std::move(attachment));
}

void Connection::fail(EventType type, const Error& error, PrivateData private_data) noexcept {
  close_handshake();
  failure_ = base::error_from([&] { return base::restate(error, operation()); });
  if (queue_pair_) {
    queue_pair_->flush(failure_);
  }
  if (!handler_) {
    base::log(LogLevel::warning, "{}", failure_->what());
  }
  const bool was_established = std::exchange(phase_, Phase::ended) == Phase::established;
  provider::deliver(handler_, {.type = was_established ? EventType::disconnected : type,
                               .error = failure_,
                               .private_data = std::move(private_data)});
}

void Connection::connect(const ConnectionParameters& parameters, Deadline deadline) {
  std::unique_lock lock(mutex_);
  own_.parameters = parameters;
  deadline_ = deadline;
  if (handshake_) {
    run([this] { return handshake_->advance(); });
  }
  if (handshake_) {
    propose();
    return;
  }
  // Nothing listened, or the set-up took longer than the listener would wait. The transport stays as
  // reported.
  const bool is_resolved = std::exchange(phase_, Phase::handshaking) != Phase::resolving;
  const TransportSet allowed = is_resolved ? TransportSet(path_.transport) : options_.transports;
  lock.unlock();
  dial(allowed, deadline);
}

void Connection::accept(const ConnectionParameters& parameters) {
  const std::scoped_lock lock(mutex_);
  if (phase_ == Phase::requested) {
    own_.parameters = parameters;
    deadline_ = Timeout(options_.handshake_timeout).deadline();
    propose();
  } else if (queue_pair_) {
    queue_pair_->flush(failure_);
  }
}

void Connection::reject(const PrivateData& private_data) noexcept {
  const std::scoped_lock lock(mutex_);
  try {
    if (phase_ == Phase::requested) {
      handshake_->reject(private_data);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the hang-up tells the client too.
  }
  abandon();
}

void Connection::abandon() noexcept {
  phase_ = Phase::ended;
  close_handshake();
  if (queue_pair_) {
    queue_pair_->disconnect();
  }
}

void Connection::disconnect() noexcept {
  const std::scoped_lock lock(mutex_);
  abandon();
}

Errc Connection::close() noexcept {
  std::unique_lock lock(mutex_);
  phase_ = Phase::ended;
  handler_ = nullptr;
  link_handler_ = nullptr;
  close_handshake();
  const auto dialer = std::move(dialer_);
  const auto queue_pair = std::move(queue_pair_);
  lock.unlock();
  if (dialer) {
    dialer->cancel();
  }
  return queue_pair ? queue_pair->close() : Errc::none;
}

void Connection::on_ready() noexcept {
  std::unique_lock lock(mutex_);
  if (handshake_) {
    run([this] { return handshake_->advance(); });
  }
  if (request_handler_ && phase_ != Phase::awaiting_request) {
    auto request =
        phase_ == Phase::requested ? std::optional(std::move(peer_.parameters.private_data)) : std::nullopt;
    lock.unlock();
    std::exchange(request_handler_, nullptr)(*this, std::move(request));
  } else if (phase_ == Phase::redialing) {
    phase_ = Phase::handshaking;
    const Deadline deadline = deadline_;
    lock.unlock();
    try {
      dial(Transport::tcp, deadline);
    } catch (...) {
      on_dialed({.error = base::current_error("connect")});
    }
  }
}

void Connection::on_timer(base::Reactor::Timer /*timer*/) noexcept {
  const std::scoped_lock lock(mutex_);
  if (phase_ == Phase::handshaking) {
    fail(role_ == Role::client ? EventType::unreachable : EventType::connect_error, base::error_from([] {
           return Error(Errc::timed_out, "shake hands", "timed out: the peer did not answer");
         }));
  }
}

}  // namespace verbena::software
