// What the kernel and the clock do to a connection.

#include "provider/hardware/cm_id.hpp"
#include "provider/hardware/connection.hpp"

namespace verbena::hardware {
namespace {

// The reasons in an InfiniBand REJ message, which come as a positive status.
constexpr int no_such_service = 8;
constexpr int rejected_by_application = 28;

/// A negative status is an `errno`.
Error status_error(const CmEvent& event, Errc otherwise, std::string_view operation) {
  if (event.status >= 0) {
    return {otherwise, operation};
  }
  return {event.status == -ETIMEDOUT && otherwise != Errc::unreachable ? Errc::timed_out : otherwise,
          operation, std::generic_category().message(-event.status)};
}

}  // namespace

void Connection::on_cm_event(CmEvent event) {
  const std::scoped_lock lock(mutex_);
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    adapter_->mark_removed();
    return;
  }
  if (stage_ == Stage::ended) {
    return;
  }
  try {
    if (event.type == RDMA_CM_EVENT_ADDR_CHANGE) {
      if (stage_ >= Stage::resolved) {
        handler_({.type = EventType::address_changed});
      }
    } else if (stage_ < Stage::resolved) {
      on_resolving_event(event);
    } else if (stage_ == Stage::connecting) {
      on_connecting_event(std::move(event));
    } else if (stage_ == Stage::requested || stage_ == Stage::accepting) {
      on_accepting_event(event);
    } else if (stage_ >= Stage::established && event.type != RDMA_CM_EVENT_ESTABLISHED) {
      finish_disconnect();
    }
  } catch (...) {
    break_off(base::current_error(operation()));
  }
}

void Connection::on_resolving_event(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
    stage_ = Stage::resolving_route;
    base::check_call(library().rdma_resolve_route(id_.get(), resolve_timeout_ms), "resolve a route");
  } else if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
    stage_ = Stage::resolved;
    deadline_ = Deadline::max();
    handler_({.type = EventType::route_resolved});
  } else {
    break_off(status_error(event, Errc::unreachable, operation()));
  }
}

void Connection::on_connecting_event(CmEvent event) {
  kernel_is_connecting_ = false;
  switch (event.type) {
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
      connect_queue_pair(*id_, *queue_pair_->native_handle(), parameters_, is_server_, queue_pair_->quirks());
      base::check_call(library().rdma_establish(id_.get()), "confirm a connection");
      [[fallthrough]];
    case RDMA_CM_EVENT_ESTABLISHED:
      peer_allows_depth_ = event.initiator_depth;
      peer_asks_resources_ = event.responder_resources;
      establish(std::move(event.private_data));
      break;
    case RDMA_CM_EVENT_REJECTED:
      refuse(event);
      break;
    case RDMA_CM_EVENT_UNREACHABLE:
      end(EventType::unreachable, status_error(event, Errc::unreachable, operation()));
      break;
    default:
      break_off(status_error(event, Errc::connection_reset, operation()));
  }
}

bool Connection::is_closed_port(const CmEvent& rejection) const noexcept {
  if (adapter_->quirks().resets_for_a_closed_port && rejection.status < 0) {
    return rejection.status == -ECONNRESET;  // Its private data, if any, is this side's own.
  }
  return rejection.status == no_such_service ||
         (rejection.status == -ECONNREFUSED && rejection.private_data.empty());
}

void Connection::refuse(const CmEvent& event) {
  if (is_closed_port(event)) {
    end(EventType::rejected, Error(Errc::refused, operation()));
  } else if (event.status == rejected_by_application || event.status < 0) {
    end(EventType::rejected, Error(Errc::rejected, operation()), event.private_data);
  } else {
    end(EventType::rejected,
        Error(Errc::rejected, operation(),
              fmt::format("the peer's connection manager gave reject reason {}", event.status)));
  }
}

void Connection::on_accepting_event(const CmEvent& event) {
  kernel_is_connecting_ = false;
  if (event.type == RDMA_CM_EVENT_ESTABLISHED && is_iwarp()) {
    // irdma's request has only one of them. cxgb4 swaps them here, which can_read() does not mind.
    peer_allows_depth_ = event.initiator_depth;
    peer_asks_resources_ = event.responder_resources;
  }
  if (event.type == RDMA_CM_EVENT_ESTABLISHED && adapter_->quirks().races_its_reply) {
    constexpr std::chrono::milliseconds time_to_read_reply{20};
    awaits_reply_read_ = true;
    set_deadline(Clock::now() + time_to_read_reply);
  } else if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
    establish({});
  } else if (event.type == RDMA_CM_EVENT_DISCONNECTED && stage_ == Stage::accepting) {
    // Only a client that was connected disconnects. Its confirmation was lost or overtaken.
    establish({});
    finish_disconnect();
  } else {
    break_off(Error(Errc::connection_reset, operation(), "the client gave up"));
  }
}

void Connection::establish(PrivateData private_data) {
  keepalive_.emplace(options_.keepalive,
                     is_iwarp() && can_read() ? detail::SendOpcode::read : detail::SendOpcode::write);
  stage_ = Stage::established;
  queue_pair_->mark_ready();
  set_deadline(keepalive_->next_check());
  handler_({.type = EventType::established, .private_data = std::move(private_data)});
  if (queue_pair_->state() == QueuePairState::error) {
    on_queue_pair_failure();
  }
}

void Connection::finish_disconnect() {
  queue_pair_->collect();
  if (stage_ == Stage::established && queue_pair_->state() == QueuePairState::error) {
    explain_queue_pair_failure();
  }
  queue_pair_->flush();
  report_queue_pair_error();
  if (stage_ != Stage::disconnecting) {
    library().rdma_disconnect(id_.get());  // The answer to the peer's request.
  }
  std::optional<Error> error = queue_pair_->error();
  if (!error && is_unconfirmed_) {
    error = Error(Errc::unconfirmed, "disconnect from " + remote_.to_string());
  }
  end(EventType::disconnected, std::move(error));
}

void Connection::end(EventType type, std::optional<Error> error, PrivateData private_data) {
  stage_ = Stage::ended;
  if (queue_pair_) {
    queue_pair_->fail(error);
    queue_pair_->flush();
  }
  handler_({.type = type, .error = std::move(error), .private_data = std::move(private_data)});
}

void Connection::break_off(const Error& error) {
  const Error restated = base::restate(error, operation());
  if (stage_ < Stage::resolved) {
    end(stage_ == Stage::resolving_address ? EventType::address_error : EventType::route_error, restated);
  } else {
    end(stage_ < Stage::established ? EventType::connect_error : EventType::disconnected, restated);
  }
  release_id();  // Which tells the peer.
}

void Connection::on_timer(base::Reactor::Timer timer) {
  const std::scoped_lock lock(mutex_);
  if (timer == WatcherTimer::reminder && stage_ == Stage::connecting) {
    provider::deliver(handler_, {.is_reminder = true});
  }
  if (timer == WatcherTimer::fence && queue_pair_) {
    queue_pair_->release_fenced_sends();
  }
  if (stage_ == Stage::accepting && queue_pair_->take_early_data()) {
    library().rdma_notify(id_.get(), IBV_EVENT_COMM_EST);
  }
  if (stage_ != Stage::ended && Clock::now() >= deadline_) {
    on_deadline();
  }
  if (stage_ == Stage::established && queue_pair_->state() == QueuePairState::error) {
    on_queue_pair_failure();
  }
  if (stage_ != Stage::ended) {
    set_deadline(deadline_);
  }
}

void Connection::on_deadline() {
  if (stage_ == Stage::established) {
    keepalive_.value().check(*queue_pair_);
    deadline_ = keepalive_.value().next_check();
  } else if (stage_ == Stage::accepting && awaits_reply_read_) {
    establish({});
  } else if (stage_ == Stage::confirming) {
    continue_confirming();
  } else if (stage_ == Stage::disconnecting) {
    finish_disconnect();
  } else if (stage_ == Stage::connecting) {
    end(EventType::unreachable, Error(Errc::timed_out, operation(), "the peer did not answer in time"));
    release_id();
  } else {
    break_off(Error(Errc::timed_out, operation(), "the peer did not answer in time"));
  }
}

void Connection::on_queue_pair_failure() {
  queue_pair_->collect();
  explain_queue_pair_failure();
  queue_pair_->flush();
  report_queue_pair_error();
  if (queue_pair_->has_lost_peer()) {
    finish_disconnect();
  }
}

// An iWARP queue pair is also flushed when the peer disconnects. Any other leaves its state only for a fault.
void Connection::explain_queue_pair_failure() {
  queue_pair_->judge_refusal();
  if (!is_iwarp()) {
    queue_pair_->fail(
        Error(CompletionStatus::general_error, operation(),
              "the queue pair failed, as after a bad request from the peer; the device gave no cause"));
  }
}

void Connection::report_queue_pair_error() {
  if (auto error = queue_pair_->error(); error && !std::exchange(reported_queue_pair_error_, true)) {
    handler_({.type = EventType::queue_pair_error, .error = std::move(error)});
  }
}

void Connection::on_adapter_event(const Adapter& adapter, EventType type, std::uint8_t port) {
  const std::scoped_lock lock(mutex_);
  if (adapter_.get() != &adapter || stage_ == Stage::ended || (port != 0 && port != id_->port_num)) {
    return;
  }
  std::optional<Error> error;
  if (type != EventType::port_up) {
    error = Error(Errc::device_failure, operation(),
                  type == EventType::port_down
                      ? fmt::format("port {} of device {} is down", port, adapter.description().name)
                      : fmt::format("device {} has been removed", adapter.description().name));
  }
  if (stage_ >= Stage::resolved) {
    handler_({.type = type, .error = error});
  }
  if (type == EventType::device_removed) {
    break_off(error.value());
  }
}

}  // namespace verbena::hardware
