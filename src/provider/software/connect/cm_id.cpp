// An id's addresses, its timers and its end.

#include "provider/software/connect/cm_id.hpp"

#include "base/socket.hpp"

namespace verbena::software {
namespace {

bool has_run_out(base::Reactor::Timer timer, Deadline deadline) noexcept {
  return timer == DeviceTimer::deadline && Clock::now() >= deadline;
}

}  // namespace

CmId::CmId(Manager& manager, const Setup& setup)
    : manager_(manager),
      setup_(setup),
      watch_(manager.switchboard().device(), [this](base::Reactor::Timer timer) { on_timer(timer); }) {
  manager_.ids_.insert(this);
}

CmId::~CmId() {
  manager_.ids_.erase(this);
  const bool is_unseen = state_ == State::request_received && std::uncaught_exceptions() != 0;
  take_leave(state_ == State::request_sent
                 ? RejectReason::timeout
                 : (is_unseen ? RejectReason::no_resources : RejectReason::by_program));
  if (const std::shared_ptr<QueuePair> driven =
          link_news_ && state_ == State::established ? queue_pair() : nullptr) {
    driven->disconnect();
  }
  hang_up(State::ended);
  std::erase_if(manager_.listeners_,
                [this](const auto& entry) { return listening_ && entry.second == this; });
}

void CmId::require(State wanted, std::string_view operation, std::string_view otherwise) const {
  if (state_ != wanted) {
    throw Error(Errc::invalid_state, operation, otherwise);
  }
}

Host CmId::peer_host() const {
  Directory& directory = manager_.port().directory();
  const Host host = Host::of(path_.remote);
  return path_.transport == Transport::shm || directory.is_local(host) ? directory.network().host : host;
}

Peer CmId::other_end() const {
  return {.address = path_.remote,
          .is_on_this_host = peer_host() == manager_.port().directory().network().host};
}

void CmId::bind(const SocketAddress& address, PortTable::Holder holder) {
  require(State::idle, "bind", "the id is bound already");
  if (!drives_queue_pair() && !is_own_address(address)) {
    base::fail(Errc::address_unavailable, "bind", "{} is not an address of this host", address.host());
  }
  path_.local = binding_.emplace(manager_.ports_, setup_.space, address, setup_.options, holder).address();
  state_ = State::bound;
}

void CmId::resolve_address(const SocketAddress& destination) {
  if (state_ != State::bound) {
    require(State::idle, "resolve an address", "the id is listening, or has been resolved already");
  }
  const bool is_group = setup_.is_datagram && is_multicast(destination);
  if (!is_group && !setup_.options.transports.contains(Transport::tcp) && !is_own_address(destination)) {
    throw Error(Errc::unreachable, "resolve an address", needs_network(destination.host()));
  }
  const SocketAddress route =
      is_group ? SocketAddress::loopback(destination.family()) : base::route_source(destination);
  if (state_ == State::idle) {
    bind(route.with_port(0), PortTable::Holder::client);
  }
  source_ = path_.local = path_.local.is_wildcard() ? route.with_port(path_.local.port()) : path_.local;
  path_.remote = destination;
  state_ = State::address_resolved;
}

void CmId::resolve_route() {
  require(State::address_resolved, "resolve a route", "rdma_resolve_addr() comes just before this");
  state_ = State::route_resolved;
}

bool CmId::raise(CmEvent event) noexcept {
  try {
    if (handler_) {
      handler_(std::move(event));
    }
    return true;
  } catch (const std::exception& error) {
    base::log(LogLevel::error, "an event of the connection manager was lost: {}", error.what());
    return false;
  }
}

void CmId::tell(Kind kind, const PrivateData& private_data, RejectReason reason, bool is_own) const noexcept {
  const message::Management message{.kind = kind, .reason = static_cast<std::uint16_t>(reason)};
  manager_.switchboard().device().seams().tell(happening::Managed{.id = *this,
                                                                  .message = message,
                                                                  .private_data = private_data.bytes(),
                                                                  .is_own = is_own,
                                                                  .is_over_mpa = handshake_ != nullptr});
}

void CmId::on_timer(base::Reactor::Timer timer) noexcept {
  run([&] {
    if (listening_) {
      return timer == DeviceTimer::ready ? turn_away_earlier_release() : release_held();
    }
    take_link_news();
    if (is_cut_off_) {
      return has_run_out(timer, deadline_) ? on_deadline() : void();
    }
    if (is_dialing_ && (dialer_ || timer == DeviceTimer::resume)) {
      dialer_ ? advance_dial() : dial(setup_.options.transports);
    } else if (handshake_ && state_ != State::reply_received) {
      take(handshake_->advance());
    }
    if (session_ && session_->failure()) {
      on_session_lost(Error(*session_->failure()));
    }
    if (has_run_out(timer, deadline_)) {
      on_deadline();
    }
  });
}

void CmId::catch_up() noexcept {
  if (session_) {
    session_->catch_up();
  }
  on_timer(DeviceTimer::ready);
}

void CmId::on_deadline() {
  if (state_ == State::reaching || state_ == State::request_sent || state_ == State::reply_sent) {
    take_leave(RejectReason::timeout);
    fail({.type = is_client_ || !handshake_ ? CmEvent::Type::unreachable : CmEvent::Type::failed,
          .error = Error(Errc::timed_out, "connect", "timed out: the peer did not answer")});
  } else if (state_ == State::disconnect_sent) {
    on_disconnected(Error(Errc::timed_out, "disconnect", "timed out: the peer did not answer"));
  } else if (state_ == State::time_wait) {
    state_ = State::ended;
    raise({.type = CmEvent::Type::time_wait_over});
  }
}

void CmId::fail_for_exception() noexcept {
  const Error error = base::current_error("connect");
  if (state_ >= State::reaching && state_ < State::established) {
    take_leave(RejectReason::no_resources);
    fail({.type = CmEvent::Type::failed, .error = error});
  } else if (state_ == State::established) {
    if (const std::shared_ptr<QueuePair> driven = drives_queue_pair() ? queue_pair() : nullptr) {
      driven->flush(error);
    }
    on_link_ended(error);
  } else {
    base::log(LogLevel::warning, "{}", error.what());
  }
}

void CmId::fail(CmEvent event) noexcept {
  if (has_found_iwarp_ && state_ == State::request_sent && event.type != CmEvent::Type::rejected) {
    event.type = CmEvent::Type::rejected;  // What has that TCP port is something else.
    event.reason = has_seen_sign_ ? RejectReason::by_program : RejectReason::no_listener;
  }
  event.error = base::error_from([&] {
    return base::restate(event.error.value(), (is_client_ ? "connect to " : "accept a connection from ") +
                                                  path_.remote.to_string());
  });
  hang_up(State::ended);
  if (const std::shared_ptr<QueuePair> driven = drives_queue_pair() ? queue_pair() : nullptr) {
    driven->flush(event.error);
  }
  raise(std::move(event));
}

// As cm_destroy_id() in the kernel.
void CmId::take_leave(RejectReason reason) noexcept {
  if (state_ == State::request_received && handshake_) {
    try {
      handshake_->reject({});
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the hang-up tells the client too.
    }
  } else if (state_ >= State::request_sent && state_ < State::established) {
    send(Kind::reject, reason);
  } else if (state_ == State::established || state_ == State::disconnect_received) {
    send(state_ == State::established ? Kind::disconnect_request : Kind::disconnect_reply);
  }
}

void CmId::hang_up(State next) noexcept {
  state_ = next;
  if (connection_) {
    manager_.connections_.erase({session_.get(), *std::exchange(connection_, std::nullopt), is_client_});
  }
  session_ = {};
  watch_.forget_socket();
  handshake_.reset();
  if (std::exchange(is_dialing_, false)) {
    dialer_.reset();
  }
  if (next >= State::time_wait) {
    put_off_ = nullptr;
    watch_.set_timer(DeviceTimer::deadline, deadline_ = Deadline::max());
  }
}

}  // namespace verbena::software
