#include "provider/software/connect/connection.hpp"

#include "base/logging.hpp"
#include "provider/software/connect/links.hpp"
#include "provider/software/queue_pair/queue_pair.hpp"
#include "provider/software/software.hpp"

namespace verbena::software {

Connection::Connection(const std::optional<SocketAddress>& source, const SocketAddress& destination,
                       const ConnectionOptions& options)
    : options_(options),
      role_(Role::client),
      source_(source),
      phase_(Phase::resolving),
      path_{.device = device(), .remote = destination} {}

Connection::Connection(provider::Path path, const ConnectionOptions& options)
    : options_(options), role_(Role::server), phase_(Phase::greeting), path_(std::move(path)) {}

std::string Connection::operation() const {
  return (role_ == Role::client ? "connect to " : "accept a connection from ") + peer_name();
}

Error Connection::as_own(const Error& error) const {
  return base::error_from([&] { return base::restate(error, operation()); });
}

void Connection::emit(provider::Event event) {
  if (handler_) {
    handler_(std::move(event));
  }
}

void Connection::attach(Role role, base::Descriptor socket) {
  install_link(make_link(role, std::move(socket), path_, *this));
  capabilities_ = link_->capabilities();
}

void Connection::greet(base::Descriptor socket, Greeter greeter) {
  const base::Held lock(lock_);
  greeter_ = std::move(greeter);
  attach(Role::server, std::move(socket));
}

void Connection::tell_listener() noexcept {
  if (!greeter_) {
    return;
  }
  std::unique_lock lock(lock_);
  if (phase_ == Phase::greeting) {
    return;
  }
  std::optional<PrivateData> request = phase_ == Phase::requested ? std::move(request_) : std::nullopt;
  lock.unlock();
  std::exchange(greeter_, nullptr)(*this, std::move(request));
}

void Connection::adopt(provider::EventHandler handler) {
  const base::Held lock(lock_);
  handler_ = std::move(handler);
}

void Connection::resolve(Deadline deadline, provider::EventHandler handler) {
  adopt(std::move(handler));
  dial(options_.transports, deadline);
}

void Connection::dial(TransportSet allowed, Deadline deadline) {
  const auto dialer = base::make_owned<Dialer>(source_, path().remote, allowed);
  {
    const base::Held lock(lock_);
    dialer_ = dialer;
  }
  dialer->start(deadline, [weak = weak_from_this()](Dialer::Outcome outcome) {
    if (const auto self = weak.lock()) {
      static_cast<Connection&>(*self).on_dialed(std::move(outcome));
    }
  });
}

void Connection::start_over(const ConnectionParameters& parameters) {
  after_dialing_ = parameters;
  started_over_ = must_dial_again_ = true;
}

void Connection::dial_again_if_asked() noexcept {
  std::unique_lock lock(lock_);
  if (!std::exchange(must_dial_again_, false) || phase_ != Phase::handshaking) {
    return;
  }
  const Deadline deadline = handshake_deadline_;
  lock.unlock();
  try {
    dial(Transport::tcp, deadline);
  } catch (...) {
    lock.lock();
    guard([this] { on_ended(base::current_error("connect"), {}); });
  }
}

void Connection::on_dialed(Dialer::Outcome outcome) {
  const base::Held lock(lock_);
  if (phase_ == Phase::ended) {
    return;
  }
  if (phase_ == Phase::resolving) {
    path_.transport = outcome.path.transport;
    path_.reason = std::move(outcome.path.reason);
    capabilities_ = {.iwarp_framing = path_.transport == Transport::tcp};
  }
  path_.local = outcome.path.local;
  try {
    if (!outcome.error) {
      attach(Role::client, std::move(outcome.socket));
    }
  } catch (...) {
    outcome.error = as_own(base::current_error("connect"));
  }

  const std::error_code code = outcome.error ? outcome.error->code() : Errc::none;
  if (phase_ == Phase::resolving) {
    const bool usable = !outcome.error || code == Errc::refused;
    const bool had_address = code == Errc::timed_out || outcome.socket;
    phase_ = usable ? Phase::resolved : Phase::ended;
    emit({.type = usable ? EventType::route_resolved
                         : (had_address ? EventType::route_error : EventType::address_error),
          .error = std::move(outcome.error)});
  } else if (code == Errc::refused && started_over_) {
    on_ended(std::nullopt, {});  // It hung up because it was going away.
  } else if (outcome.error) {
    const bool silent = code == Errc::timed_out || code == Errc::unreachable;
    end_handshake(code == Errc::refused ? EventType::rejected
                                        : (silent ? EventType::unreachable : EventType::connect_error),
                  *outcome.error);
  } else {
    start_handshake(std::exchange(after_dialing_, std::nullopt).value());
  }
}

provider::Path Connection::path() const {
  const base::Held lock(lock_);
  return path_;
}

Capabilities Connection::capabilities() const {
  const base::Held lock(lock_);
  return capabilities_;
}

QueuePairCounters Connection::counters() const noexcept {
  const base::Held lock(lock_);
  if (phase_ == Phase::established) {
    link_->update_counters();
  }
  return engine_->counters();
}

std::shared_ptr<provider::QueuePair> Connection::create_queue_pair(provider::QueuePairSetup setup) {
  constexpr std::uint32_t most_inline_bytes = 1024;
  if (setup.limits.inline_bytes > most_inline_bytes) {
    base::fail(Errc::invalid_argument, "create a queue pair",
               "{} inline bytes were asked for, but device software allows at most {}",
               setup.limits.inline_bytes, most_inline_bytes);
  }
  const auto self = std::static_pointer_cast<Connection>(shared_from_this());
  auto queue_pair = base::make_owned<QueuePair>(std::move(setup), self);
  auto engine =
      std::make_unique<Engine>(queue_pair->setup(), queue_pair->number(), path().remote.to_string(), self);
  const base::Held lock(lock_);
  install_engine(std::move(engine));
  return queue_pair;
}

void Connection::start_handshake(const ConnectionParameters& parameters) {
  phase_ = Phase::handshaking;
  guard([&] {
    role_ == Role::client ? link_->connect(*engine_, parameters) : link_->accept(*engine_, parameters);
  });
  if (phase_ == Phase::handshaking) {
    reactor_.set_timer(*this, DeviceTimer::deadline, handshake_deadline_);
  }
  settle();
}

void Connection::connect(const ConnectionParameters& parameters, Deadline deadline) {
  std::unique_lock lock(lock_);
  handshake_deadline_ = deadline;
  if (link_) {
    guard([this] { link_->on_ready(); });  // Notices if the listener has given up on us meanwhile.
    settle();
  }
  if (link_) {
    start_handshake(parameters);
    return;
  }
  // Nothing listened, or the set-up took longer than the listener would wait. The transport stays as
  // reported.
  after_dialing_ = parameters;
  phase_ = Phase::handshaking;
  const Transport transport = path_.transport;
  lock.unlock();
  dial(transport, deadline);
}

void Connection::accept(const ConnectionParameters& parameters) {
  const base::Held lock(lock_);
  if (phase_ == Phase::requested) {
    handshake_deadline_ = Timeout(options_.handshake_timeout).deadline();
    start_handshake(parameters);
  } else {
    engine_->end(failure_);
  }
}

void Connection::reject(const PrivateData& private_data) noexcept {
  const base::Held lock(lock_);
  if (phase_ == Phase::requested) {
    guard([&] { link_->reject(private_data); });
  }
  shut_down();
}

void Connection::shut_down() noexcept {
  if (std::exchange(phase_, Phase::ended) != Phase::ended && link_) {
    reactor_.set_timer(*this, DeviceTimer::deadline, Deadline::max());
    guard([this] { link_->shut_down(); });
  }
  stop_running();
  if (engine_) {
    engine_->end(std::nullopt);
  }
  settle();
}

void Connection::disconnect() noexcept {
  const base::Held lock(lock_);
  if (phase_ == Phase::established) {
    shut_down();
    guard([this] { emit({.type = EventType::disconnected}); });
  }
}

Errc Connection::close() noexcept {
  std::shared_ptr<Dialer> dialer;
  {
    const base::Held lock(lock_);
    dialer = dialer_;
    handler_ = nullptr;
    shut_down();
    if (engine_) {
      engine_->close();
    }
  }
  if (dialer) {
    dialer->cancel();
  }
  leave_polled_sets();
  return wait_until_settled();
}

Errc Connection::wait_until_settled() noexcept {
  constexpr std::chrono::milliseconds longest_wait{250};
  constexpr std::chrono::microseconds pause{200};  // A peer that leaves a copy does not announce it.
  const Deadline deadline = Clock::now() + longest_wait;
  std::unique_lock lock(lock_);
  while (link_ && link_->unsettled() != Link::Unsettled::nothing) {
    const Deadline now = Clock::now();
    if (now >= deadline) {
      return link_->unsettled() == Link::Unsettled::peer_copying ? Errc::peer_stalled : Errc::none;
    }
    const int descriptor = link_->interest().input ? link_->descriptor() : -1;
    lock.unlock();
    base::wait_readable(descriptor, now + pause);
    Driver::on_ready();
    lock.lock();
  }
  return Errc::none;
}

void Connection::on_ready() noexcept {
  Driver::on_ready();
  tell_listener();
  if (role_ == Role::client) {
    dial_again_if_asked();
  }
}

void Connection::on_timer(base::Reactor::Timer timer) noexcept {
  if (timer != DeviceTimer::deadline) {
    Driver::on_timer(timer);
    tell_listener();
    return;
  }
  const base::Held lock(lock_);
  if (phase_ == Phase::handshaking) {
    guard([this] {
      end_handshake(role_ == Role::client ? EventType::unreachable : EventType::connect_error,
                    Error(Errc::timed_out, operation(), "timed out: the peer did not answer"));
    });
    finish_link();
    settle();
  }
}

void Connection::on_request(PrivateData private_data) {
  request_ = std::move(private_data);
  capabilities_ = link_->capabilities();
  phase_ = Phase::requested;
}

void Connection::on_addresses(const SocketAddress& local, const SocketAddress& remote) {
  path_.local = local;
  path_.remote = remote;
}

void Connection::on_established(Agreement agreement) {
  if (phase_ != Phase::handshaking) {
    return;
  }
  reactor_.set_timer(*this, DeviceTimer::deadline, Deadline::max());
  phase_ = Phase::established;
  capabilities_ = link_->capabilities();
  engine_->start(capabilities_, agreement.initiator_depth);
  start_running();
  emit({.type = EventType::established, .private_data = std::move(agreement.private_data)});
}

void Connection::end_handshake(EventType type, const Error& error, PrivateData private_data) {
  phase_ = Phase::ended;
  failure_ = error;
  if (engine_) {
    engine_->end(error);
  }
  if (handler_) {
    emit({.type = type, .error = error, .private_data = std::move(private_data)});
  } else {
    base::log(LogLevel::warning, "{}", error.what());
  }
}

void Connection::on_ended(std::optional<Error> error, PrivateData private_data) {
  if (phase_ == Phase::resolved) {
    finish_link();  // connect() dials again.
  } else if (phase_ == Phase::established) {
    report_engine_failure();
    phase_ = Phase::ended;
    stop_running();
    engine_->end(error);
    emit({.type = EventType::disconnected, .error = std::move(error)});
  } else if (phase_ != Phase::ended) {
    const Error failure = as_own(error ? *error : base::error_from([] {
      return Error(Errc::connection_reset, "shake hands", "the peer hung up during the handshake");
    }));
    end_handshake(failure.code() == Errc::rejected ? EventType::rejected : EventType::connect_error, failure,
                  std::move(private_data));
  }
}

void Connection::on_engine_error(const Error& error) {
  emit({.type = EventType::queue_pair_error, .error = error});
}

}  // namespace verbena::software
