// How a Stream comes to be connected. The service takes each step, so none waits for a call.

#include <algorithm>

#include "base/errors.hpp"
#include "sockets/stream.hpp"

namespace verbena::sockets {

/// How long a server waits for the client to speak first. rdma-core's is silent until its first call.
constexpr std::chrono::milliseconds first_message_timeout{500};

std::span<const SocketOptionId> Stream::supported_options() const noexcept { return client_options(); }

Progress Stream::progress() const noexcept {
  return phase_ == Phase::fresh ? Progress::fresh
                                : (phase_ == Phase::bound ? Progress::bound : Progress::committed);
}

void Stream::bind(const Address& address) {
  const std::vector<SocketAddress> candidates = resolve_local(address);
  const std::string operation = "bind to " + address.to_string();
  const Lock lock(mutex_);
  require_open(operation);
  if (phase_ != Phase::fresh) {
    throw Error(Errc::invalid_state, operation, "the socket is already bound, or has begun to connect");
  }
  open_id(candidates);
  source_ = {local_.value()};
  phase_ = Phase::bound;
}

void Stream::connect(const Address& address, Timeout timeout) {
  const Deadline deadline = timeout.deadline();
  const std::string operation = "connect to " + address.to_string();
  std::vector<SocketAddress> candidates = address.resolve(deadline);
  Lock lock(mutex_);
  require_open(operation);
  if (phase_ > Phase::bound) {
    throw Error(Errc::invalid_state, operation, "connect() has been called on this socket before",
                "open a new socket");
  }
  keep_family(candidates, source_.empty() ? family_ : source_.front().family(), operation);
  untried_ = base::Candidates(std::move(candidates));
  connect_operation_ = operation;
  deadline_ = deadline;
  try {
    try_next_address();
  } catch (...) {
    fail_to_connect(base::current_error(operation));
    throw Error(error_.value());
  }
  if (is_blocking()) {
    await_connection(lock, Deadline::max());  // The connection id keeps the deadline.
  }
}

void Stream::try_next_address() {
  if (phase_ != Phase::bound || !id_) {
    close_id();
    connection_.reset();
    open_id(source_);
  }
  phase_ = Phase::connecting;
  const SocketAddress destination = untried_.take_next();
  id_.resolve_address(destination, attempt_deadline());
}

// With no deadline, an equal share would be for ever too.
Deadline Stream::attempt_deadline() const noexcept {
  return untried_.empty()
             ? deadline_
             : std::min(untried_.attempt_deadline(deadline_), Clock::now() + default_connect_timeout);
}

void Stream::cancel_connect() noexcept {
  const Lock lock(mutex_);
  if (!is_open() || phase_ < Phase::connecting || connect_reported_ || has_leader_ ||
      (connection_ && !connection_->has_written_nothing())) {
    return;
  }
  leave_selector();
  close_id();
  connection_.reset();
  phase_ = source_.empty() ? Phase::fresh : Phase::bound;
  is_with_service_ = false;
  ending_ = Ending::none;
  trim_ = Trim::unplanned;
  ticking_ = false;
  error_.reset();
  route_.reset();
  local_ = source_.empty() ? std::nullopt : std::optional(source_.front());
  announce();
}

bool Stream::finish_connect(Timeout timeout) {
  const Deadline deadline = is_blocking() ? timeout.deadline() : Deadline::min();
  Lock lock(mutex_);
  require_open("finish connecting");
  if (phase_ < Phase::connecting) {
    throw Error(Errc::invalid_state, "finish connecting", "connect() has not been called");
  }
  return await_connection(lock, deadline);
}

bool Stream::await_connection(Lock& lock, Deadline deadline) {
  while (phase_ == Phase::connecting) {
    if (!sleep_until(lock, deadline)) {
      return false;
    }
  }
  require_open(connect_operation_);
  if (phase_ == Phase::failed) {
    throw Error(error_.value());
  }
  if (!has_connected()) {
    throw Error(Errc::not_connected, connect_operation_, "the attempt was cancelled");
  }
  return connect_reported_ = true;
}

void Stream::answer(const ConnectionEvent& event, OutcomeHandler on_outcome) {
  const Lock lock(mutex_);
  client_greeting_ = Greeting::decode(event.private_data.bytes());
  on_outcome_ = std::move(on_outcome);
  connect_reported_ = true;
  phase_ = Phase::connecting;
  adopt_id(event.id);
  make_connection();
  id_.accept(connection_->parameters());
}

void Stream::make_connection() {
  service::Service& service = service::Service::get();
  const DeviceShare share{.domain = service.protection_domain(id_.device()),
                          .channel = service.completion_channel(id_.device())};
  connection_ = std::make_unique<Connection>(id_, share, options_);
}

void Stream::on_connection_event(const ConnectionEvent& event) {
  Lock lock(mutex_);
  if (event.id != id_) {
    return;
  }
  if (phase_ == Phase::connecting) {
    try {
      continue_connecting(event);
    } catch (...) {
      fail_to_connect(base::current_error(connect_operation_));
    }
  } else if (phase_ == Phase::connected &&
             (event.type == EventType::disconnected || event.type == EventType::queue_pair_error ||
              event.type == EventType::device_removed)) {
    ending_ = std::max(ending_, Ending::link_down);
    connection_->completions().interrupt();
    advance();
  }
  if (phase_ != Phase::connecting && on_outcome_) {
    const OutcomeHandler on_outcome = std::exchange(on_outcome_, nullptr);
    const bool established = has_connected();
    lock.unlock();
    on_outcome(shared<Stream>(), established);
  }
}

void Stream::continue_connecting(const ConnectionEvent& event) {
  switch (event.type) {
    case EventType::address_resolved:
      connection_.reset();  // There is one if an adapter has been tried.
      id_.resolve_route();
      return;
    case EventType::route_resolved:
      make_connection();
      id_.connect_with_fallback(attempt_deadline(), connection_->parameters());
      return;
    case EventType::established:
      connection_->start(client_greeting_ ? *client_greeting_ : Greeting::decode(event.private_data.bytes()),
                         id_.capabilities(), client_greeting_.has_value());
      if (connection_->awaits_client()) {
        set_timer(TimerName::first_message, Clock::now() + first_message_timeout);
      }
      local_ = id_.local_address();
      route_ = {id_.remote_address().value(), id_.transport().value(), id_.transport_reason()};
      phase_ = Phase::connected;
      if (connection_->awaits_client() || !connection_->protocol().peer().extended ||
          is_parked_on_service()) {
        hand_to_service();
      } else {
        arm(Notify::solicited);
      }
      announce();
      return;
    case EventType::port_down:
    case EventType::port_up:
    case EventType::address_changed:
      return;
    default:
      break;
  }
  // A listener that rejects has been found, so no other address is tried.
  const bool rejected = event.error && event.error->code() == Errc::rejected;
  if (!rejected && !untried_.empty() && Clock::now() < deadline_) {
    try_next_address();
    return;
  }
  fail_to_connect(event.error.value_or(Error(Errc::connection_reset, connect_operation_)));
}

void Stream::fail_to_connect(const Error& error) {
  close_id();
  connection_.reset();
  phase_ = Phase::failed;
  announce();
  error_ = base::error_from([&] {
    if (error.code() == Errc::rejected) {
      return Error(Errc::rejected, connect_operation_, "the listener rejected the connection",
                   "its backlog may be full, or it may not be a socket");
    }
    if (error.code() == Errc::unreachable && Clock::now() >= deadline_) {
      return Error(Errc::timed_out, connect_operation_, error.cause(), error.remedy());
    }
    return base::restate(error, connect_operation_);
  });
}

bool Stream::is_connected() const noexcept {
  const Lock lock(mutex_);
  return is_open() && has_connected();
}

Stream::Route Stream::route(std::string_view operation) const {
  const Lock lock(mutex_);
  if (!route_) {
    throw Error(Errc::not_connected, operation);
  }
  return *route_;
}

std::optional<Error> Stream::error() const {
  const Lock lock(mutex_);
  return error_;
}

}  // namespace verbena::sockets
