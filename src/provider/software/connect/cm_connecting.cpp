// Request, reply, ready-to-use, reject and disconnect.

#include <sys/epoll.h>

#include "base/random.hpp"
#include "provider/software/connect/cm_id.hpp"
#include "provider/software/shm/shm_link.hpp"

namespace verbena::software {

void CmId::reach(const std::optional<SocketAddress>& source, const SocketAddress& destination,
                 Deadline deadline) {
  require(State::idle, "resolve an address", "the id is in use");
  source_ = source;
  path_.remote = destination;
  state_ = State::reaching;
  watch_.set_timer(DeviceTimer::deadline, deadline_ = deadline);
  run_when_reachable([this] { dial(setup_.options.transports); });
}

void CmId::dial(TransportSet allowed) {
  hang_up(state_);
  dialer_.reset();
  if (setup_.space == PortSpace::tcp) {
    binding_.reset();  // The dialer binds the same address again.
  }
  dialer_ = std::make_unique<Dialer>(
      manager_.switchboard(), watch_,
      Dialer::Target{
          .space = setup_.space, .source = source_, .destination = path_.remote, .allowed = allowed});
  is_dialing_ = true;
  dialed_at_ = Clock::now();
  advance_dial();
}

void CmId::advance_dial() {
  std::optional<Error> failure;
  try {
    if (!dialer_->advance()) {
      return;
    }
  } catch (const Error& error) {
    failure = error;
  }
  Dialer::Outcome& outcome = dialer_->outcome();
  has_seen_sign_ = outcome.has_seen_sign;
  path_.transport = outcome.transport;
  path_.local = outcome.local.port() != 0 ? outcome.local : path_.local;
  path_.reason = path_.reason.empty() ? std::move(outcome.reason) : std::move(path_.reason);
  if (failure) {
    return on_dial_failed(*failure);
  }
  is_dialing_ = false;
  session_ = std::move(outcome.session);
  if (state_ == State::request_sent) {
    return send_request();
  }
  state_ = State::route_resolved;
  watch_.set_timer(DeviceTimer::deadline, deadline_ = Deadline::max());
  raise({.type = CmEvent::Type::reached});
}

void CmId::on_dial_failed(const Error& error) {
  const bool had_route = static_cast<bool>(dialer_->outcome().socket);
  hang_up(state_);
  if (error.code() == Errc::refused && state_ == State::reaching) {
    state_ = State::route_resolved;
    raise({.type = CmEvent::Type::reached, .error = error});
  } else if (error.code() == Errc::refused) {
    on_refused(error, false);
  } else {
    const bool is_silent = state_ == State::reaching
                               ? had_route
                               : error.code() == Errc::timed_out || error.code() == Errc::unreachable;
    fail({.type = is_silent ? CmEvent::Type::unreachable : CmEvent::Type::failed, .error = error});
  }
}

// A session says that nothing listens when its listener has just closed, and another may have the name by
// now.
void CmId::on_refused(const Error& error, bool was_in_session) {
  constexpr std::chrono::milliseconds pause{10};
  constexpr std::uint8_t most_redials = 10;
  if (has_been_hung_up_on_) {
    fail({.type = CmEvent::Type::failed, .error = iwarp::handshake_hang_up()});  // It was going away.
  } else if ((setup_.is_patient || was_in_session) && redials_++ < most_redials) {
    hang_up(state_);
    dialer_.reset();
    is_dialing_ = true;
    watch_.set_timer(DeviceTimer::resume, setup_.is_patient ? Clock::now() + pause : Deadline());
  } else {
    // The kernel finds a listener by its port, and only then sees that the request is for another address.
    const bool is_misaddressed =
        has_seen_sign_ || (setup_.space != PortSpace::tcp && has_other_listener(setup_.space, path_.remote));
    fail({.type = CmEvent::Type::rejected,
          .error = error,
          .reason = is_misaddressed ? RejectReason::by_program : RejectReason::no_listener});
  }
}

void CmId::connect(Proposal proposal, Deadline deadline) {
  catch_up();
  require(State::route_resolved, "connect", "rdma_resolve_route() comes just before this");
  own_ = std::move(proposal);
  own_.first_psn = base::random_nonzero<std::uint32_t>() & psn_mask;
  state_ = State::request_sent;
  watch_.set_timer(DeviceTimer::deadline, deadline_ = deadline);
  run_when_reachable([this] {
    if (!path_.reason.empty()) {
      setup_.options.transports = path_.transport;  // It stays as reach() has reported it.
    }
    // A listener hangs up on a client that takes too long over its set-up.
    const base::Descriptor* const socket =
        dialer_ && dialer_->outcome().socket ? &dialer_->outcome().socket : nullptr;
    session_ || (socket != nullptr && !base::wait_readable(socket->get(), Deadline::min()))
        ? send_request()
        : dial(setup_.options.transports);
  });
}

void CmId::send_request() {
  if (!session_) {
    constexpr std::chrono::seconds patience_for_stranger{10};
    if (!drives_queue_pair()) {
      has_found_iwarp_ = true;
      watch_.set_timer(DeviceTimer::deadline,
                       deadline_ = std::min(deadline_, Clock::now() + patience_for_stranger));
    }
    handshake_ = std::make_unique<iwarp::Handshake>(
        iwarp::Side::initiator, std::move(dialer_->outcome().socket), setup_.options, mpa_revision_);
    watch_.watch_socket(handshake_->socket(), EPOLLIN);
    tell_sent(Kind::request, own_.parameters.private_data);
    return take(handshake_->propose(own_.parameters));
  }
  while (!manager_.connections_
              .emplace(Manager::ConnectionKey(session_.get(), ++manager_.latest_connection_, true), this)
              .second) {
  }
  connection_ = manager_.latest_connection_;
  tell_sent(Kind::request, own_.parameters.private_data);
  session_->send(message::Management{.kind = Kind::request,
                                     .connection = *connection_,
                                     .is_from_client = true,
                                     .proposal = own_,
                                     .source = path_.local,
                                     .destination = path_.remote});
}

void CmId::send(Kind kind, RejectReason reason, const PrivateData& private_data) noexcept {
  if (!connection_) {
    return;
  }
  message::Management message{.kind = kind,
                              .connection = *connection_,
                              .is_from_client = is_client_,
                              .reason = static_cast<std::uint16_t>(reason)};
  try {
    message.proposal.parameters.private_data = private_data;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the peer must hear of it all the same.
  }
  tell_sent(kind, private_data, reason);
  if (!is_cut_off_) {
    return session_->send(std::move(message));
  }
  try {
    manager_.delayed_.push_back({.session = Session::Use(*session_.get()),
                                 .message = std::move(message),
                                 .device = device_,
                                 .peer = other_end()});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a partition may lose it.
  }
}

void CmId::accept(Proposal proposal) {
  require(State::request_received, "accept",
          "the id is not that of an unanswered request, or its client has gone");
  proposal.first_psn = own_.first_psn;
  proposal.is_reliable = own_.is_reliable;
  proposal.parameters.retry_count = own_.parameters.retry_count;  // The client's holds for both.
  own_ = std::move(proposal);
  state_ = State::reply_sent;
  deadline_ = Timeout(handshake_ ? setup_.options.handshake_timeout : usual_timeout).deadline();
  tell_sent(Kind::reply, own_.parameters.private_data);
  watch_.set_timer(DeviceTimer::deadline, deadline_);
  run_when_reachable([this] {
    if (handshake_) {
      return take(handshake_->propose(own_.parameters));
    }
    const Session::Cork cork;
    const message::Management reply{.kind = Kind::reply, .connection = connection_.value(), .proposal = own_};
    if (drives_queue_pair()) {
      watch_.set_timer(DeviceTimer::deadline, deadline_ = Deadline::max());
      link_through_session();
    }
    session_->send(reply);
    if (setup_.is_datagram) {
      hang_up(State::ended);
    } else if (drives_queue_pair()) {
      state_ = State::established;
      raise({.type = CmEvent::Type::established});
    }
  });
}

void CmId::reject(const PrivateData& private_data, RejectReason reason) {
  if (state_ != State::reply_received && state_ != State::reply_sent) {
    require(State::request_received, "reject",
            "the id is not that of an unanswered request, or its client has gone");
  }
  if (handshake_ && state_ == State::request_received) {
    tell_sent(Kind::reject, private_data, RejectReason::by_program);
    handshake_->reject(private_data);
  }
  send(Kind::reject, reason, private_data);
  hang_up(State::ended);
}

void CmId::establish() {
  require(State::reply_received, "establish",
          "it comes after RDMA_CM_EVENT_CONNECT_RESPONSE, unless the server has gone");
  if (handshake_) {
    link_through_handshake();
  }
  state_ = State::established;
  send(Kind::ready_to_use);
}

bool CmId::notify() {
  if (state_ == State::established) {
    return false;
  }
  require(State::reply_sent, "notify", "the id has not been accepted");
  if (!handshake_) {
    on_ready_to_use();
  }
  return true;
}

void CmId::take(message::Management message) {
  if (message.proposal.parameters.private_data.size() > UINT8_MAX) {
    throw Error(Errc::protocol_error, "connect", "the peer sent too much private data");
  }
  // A request that the program has not been given is simply forgotten when its client gives up.
  if (constexpr std::size_t most_unheard = 8; is_cut_off_ && handler_) {
    if (unheard_.size() < most_unheard) {
      unheard_.push_back(std::move(message));
    }
    return;
  }
  if (message.kind == Kind::reply && state_ == State::request_sent) {
    return on_reply(std::move(message.proposal));
  }
  tell_taken(message.kind, message.proposal.parameters.private_data, RejectReason{message.reason});
  if (message.kind == Kind::ready_to_use && state_ == State::reply_sent) {
    on_ready_to_use();
  } else if (message.kind == Kind::reject) {
    on_reject(RejectReason{message.reason}, std::move(message.proposal.parameters.private_data));
  } else if (message.kind == Kind::disconnect_request) {
    on_disconnect_request(std::nullopt);
  } else if (message.kind == Kind::disconnect_reply && state_ == State::disconnect_sent &&
             !drives_queue_pair()) {
    on_disconnected(std::nullopt);
  }
}

void CmId::on_reply(Proposal proposal) {
  peer_ = std::move(proposal);
  tell_taken(Kind::reply, peer_.parameters.private_data);
  CmEvent event{.type = CmEvent::Type::established, .private_data = peer_.parameters.private_data};
  watch_.set_timer(DeviceTimer::deadline, deadline_ = Deadline::max());
  state_ = State::reply_received;
  if (setup_.is_datagram) {
    hang_up(State::ended);
  } else if (drives_queue_pair()) {
    link_through_session();
    establish();
  } else {
    own_.parameters.initiator_depth = peer_.parameters.responder_resources;
    own_.parameters.responder_resources = peer_.parameters.initiator_depth;
    manager_.port().directory().note(peer_.queue_pair, *session_.get());
    event.type = CmEvent::Type::reply;
  }
  raise(std::move(event));
}

void CmId::on_ready_to_use() {
  state_ = State::established;
  watch_.set_timer(DeviceTimer::deadline, deadline_ = Deadline::max());
  raise({.type = CmEvent::Type::established});
  if (is_to_disconnect_) {
    disconnect();
  }
}

void CmId::on_reject(RejectReason reason, PrivateData private_data) {
  if (state_ == State::request_sent && reason == RejectReason::no_listener) {
    on_refused(Error(Errc::refused, "connect"), true);
  } else if (state_ == State::established && drives_queue_pair()) {
    end_link(Error(Errc::connection_reset, "keep the connection with " + path_.remote.to_string(),
                   "the client gave up before the reply reached it"));
  } else if (state_ <= State::established) {
    const std::string_view cause =
        reason == RejectReason::no_resources ? "the peer ran out of resources" : "";
    fail({.type = CmEvent::Type::rejected,
          .error = is_client_ || !cause.empty() ? Error(Errc::rejected, "connect", cause)
                                                : iwarp::handshake_hang_up(),
          .reason = reason,
          .private_data = std::move(private_data)});
  }
}

void CmId::on_disconnect_request(const std::optional<Error>& error) {
  if (drives_queue_pair() && state_ == State::established) {
    send(Kind::disconnect_reply);
    hang_up(state_);
    end_link(error);
  } else if (state_ == State::disconnect_sent) {
    send(Kind::disconnect_reply);
    if (!drives_queue_pair()) {
      on_disconnected(std::nullopt);
    }
  } else if (state_ >= State::reply_sent && state_ <= State::established) {
    if (const std::shared_ptr<QueuePair> own = queue_pair()) {
      own->catch_up();  // On a wire, what the peer sent before has come before.
    }
    state_ = State::disconnect_received;
    raise({.type = CmEvent::Type::disconnected});
  }
}

// The peer's process has ended, and its kernel would have said so.
void CmId::on_session_lost(const Error& error) {
  hang_up(state_);
  if (state_ == State::request_sent && error.code() != Errc::connection_reset) {
    fail({.type = error.code() == Errc::timed_out || error.code() == Errc::unreachable
                      ? CmEvent::Type::unreachable
                      : CmEvent::Type::failed,
          .error = error});
  } else if (state_ >= State::request_sent && state_ < State::established) {
    fail({.type = CmEvent::Type::rejected,
          .error = is_client_ ? Error(Errc::rejected, "connect",
                                      "the listener closed, or ran out of resources, without answering")
                              : iwarp::handshake_hang_up(),
          .reason = RejectReason::by_program});
  } else if (state_ >= State::established) {
    on_disconnect_request(shm::peer_has_died(path_.remote.to_string()));
  }
}

void CmId::disconnect() {
  if (state_ < State::request_sent || setup_.is_datagram) {
    throw Error(Errc::invalid_state, "disconnect", "the id is not connected");
  }
  if (state_ == State::reply_sent) {
    // The client's first data may have overtaken its ready-to-use, which on a wire it seldom does.
    is_to_disconnect_ = true;
  } else if (state_ == State::disconnect_received) {
    send(Kind::disconnect_reply);
    enter_time_wait();
  } else if (state_ == State::established && drives_queue_pair()) {
    const Session::Cork cork;
    const std::shared_ptr<QueuePair> driven = queue_pair();
    const bool has_link = driven && driven->has_link();
    if (driven) {
      driven->disconnect();
    }
    send(Kind::disconnect_request);
    hang_up(State::disconnect_sent);
    take_link_news();
    if (!has_link) {
      on_link_ended(std::nullopt);
    }
  } else if (state_ == State::established) {
    send(Kind::disconnect_request);
    state_ = State::disconnect_sent;
    watch_.set_timer(DeviceTimer::deadline, deadline_ = Clock::now() + usual_timeout);
  }
}

void CmId::on_disconnected(std::optional<Error> error) {
  enter_time_wait();
  raise({.type = CmEvent::Type::disconnected, .error = std::move(error)});
}

void CmId::enter_time_wait() noexcept {
  constexpr std::chrono::seconds time_wait{1};
  hang_up(State::time_wait);
  watch_.set_timer(DeviceTimer::deadline, deadline_ = Clock::now() + time_wait);
}

}  // namespace verbena::software
