#include "endpoints/endpoint_core.hpp"

namespace verbena::detail {

void EndpointCore::join(std::shared_ptr<GroupCore> group, const std::shared_ptr<Endpoint>& endpoint) {
  const auto lock = lock_state();
  if (group_ || state_ != EndpointState::created) {
    throw Error(Errc::invalid_argument, "create an endpoint", "the factory returned one that is not new");
  }
  key_ = group->add(weak_from_this());
  group_ = std::move(group);
  endpoint_ = endpoint;
}

GroupCore& EndpointCore::group() const {
  if (!group_) {
    throw Error(Errc::invalid_state, "use an endpoint", "it belongs to no group yet",
                "make it with create_endpoint(), and move work from its constructor to on_set_up()");
  }
  return group_->live();
}

std::unique_lock<std::mutex> EndpointCore::lock_state() const {
  if (stamp_.is_inherited()) {
    throw_error(Errc::closed, "use an endpoint inherited through fork");
  }
  return std::unique_lock(mutex_);
}

void EndpointCore::require_unused(std::string_view operation) const {
  const EndpointState now = state();
  if (now == EndpointState::closed) {
    throw Error(Errc::closed, operation, "the endpoint is closed");
  }
  if (now != EndpointState::created) {
    throw Error(Errc::invalid_state, operation,
                fmt::format("an endpoint connects once, and this one's state is {}", to_string(now)),
                "create another");
  }
}

void EndpointCore::move_to(EndpointState next) noexcept {
  if (state_.exchange(next) == EndpointState::connecting) {
    group_->loop().end_connecting();
  } else if (next == EndpointState::connecting) {
    group_->loop().begin_connecting();
  }
}

void EndpointCore::start_connect(const Address& address, Deadline deadline, ConnectOptions options) {
  std::string operation = "connect to " + address.to_string();
  require_unused(operation);
  greeting_layout_.require_room(operation, options.parameters.private_data, max_connect_private_data);
  const ConnectionId id = group().create_id(key_, options.connection);
  if (options.source) {
    id.bind(*options.source);
  }
  const auto lock = lock_state();
  require_unused(operation);
  id.resolve_address(address, deadline);
  id_ = id;
  operation_ = std::move(operation);
  deadline_ = deadline;
  plan_ = {.parameters = std::move(options.parameters),
           .queue_sizes = options.queue_sizes,
           .set_up = std::move(options.set_up)};
  move_to(EndpointState::connecting);
}

bool EndpointCore::start_accept(const ConnectionEvent& request, Plan plan) {
  {
    std::string operation = "accept " + request.id.remote_address().value().to_string();
    const auto lock = lock_state();
    if (state_ != EndpointState::created) {
      return false;  // It has been closed already. Dropping the request rejects it.
    }
    request.id.set_context(key_);
    id_ = request.id;
    operation_ = std::move(operation);
    plan_ = std::move(plan);
    peer_private_data_ = request.private_data;
    server_side_ = true;
    move_to(EndpointState::connecting);
  }
  set_up();
  return true;
}

void EndpointCore::handle(const ConnectionEvent& event) {
  // The first event can come while start_connect() is still recording that it asked, under the lock.
  lock_state().unlock();
  try {
    react_to(event);
  } catch (const std::bad_alloc&) {
    // The event does not come again, and somebody may be waiting for it.
    fail(base::out_of_memory_error());
    if (state() == EndpointState::connected || is_close_deferred_) {
      close_now(base::out_of_memory_error());
    }
  }
}

void EndpointCore::react_to(const ConnectionEvent& event) {
  switch (event.type) {
    case EventType::address_resolved:
      set_up();
      break;
    case EventType::route_resolved:
      try {
        auto lock = lock_state();
        id_.connect_with_fallback(deadline_, parameters_with_greeting());
      } catch (...) {
        fail(base::current_error(operation_));
      }
      break;
    case EventType::established:
      on_established(event);
      break;
    case EventType::rejected: {
      const auto lock = lock_state();
      rejection_ = event.private_data;
    }
      [[fallthrough]];
    case EventType::address_error:
    case EventType::route_error:
    case EventType::unreachable:
    case EventType::connect_error:
      fail(event.error.value_or(Error(Errc::connection_reset, operation_, to_string(event.type))));
      break;
    case EventType::disconnected:
      on_disconnected(event);
      break;
    default:
      on_device_event(event);
  }
}

void EndpointCore::set_up() {
  const std::shared_ptr<Endpoint> endpoint = endpoint_.lock();
  if (const auto lock = lock_state(); !endpoint || state_ != EndpointState::connecting) {
    return;
  }
  try {
    run_set_up(*endpoint);
    const auto lock = lock_state();
    setting_up_ = false;
    if (server_side_) {
      id_.accept(parameters_with_greeting());
    } else {
      id_.resolve_route();
    }
  } catch (...) {
    const Error error = base::current_error(operation_);
    if (state() == EndpointState::connecting && !group_->is_closed()) {
      group_->loop().reporter().report(error);
    }
    fail(error);
  }
}

// A client that falls back from an adapter comes here twice.
void EndpointCore::run_set_up(Endpoint& endpoint) {
  auto lock = lock_state();
  SetUpHandler handler = std::exchange(plan_.set_up, nullptr);
  lock.unlock();
  EndpointQueues queues = group_->create_queues(endpoint, id_, plan_.queue_sizes);

  lock.lock();
  if (state_ != EndpointState::connecting) {
    lock.unlock();
    throw Error(Errc::closed, operation_);
  }
  if (group_->loop().is_threadless()) {
    group_->loop().add_queue(key_, queues.completions);
  }
  publish(std::move(queues));
  setting_up_ = true;
  lock.unlock();

  endpoint.on_set_up();
  if (handler) {
    handler(endpoint);
  }
  lock.lock();
  if (!server_side_ && state_ == EndpointState::connecting) {
    plan_.set_up.swap(handler);
  }
  lock.unlock();
}

// The data path may be reading the first queues, so they stay.
void EndpointCore::publish(EndpointQueues queues) {
  if (published_.load() == nullptr) {
    first_queues_ = std::move(queues);
    published_.store(&first_queues_, std::memory_order_release);
    return;
  }
  fallback_queues_ = std::make_unique<EndpointQueues>(std::move(queues));
  published_.store(fallback_queues_.get(), std::memory_order_release);
  if (first_queues_.use == QueueUse::exclusive) {
    first_queues_.completions.close();
  }
}

void EndpointCore::on_established(const ConnectionEvent& event) {
  std::shared_ptr<Endpoint> endpoint = endpoint_.lock();
  SetUpHandler used_handler;
  auto lock = lock_state();
  if (!endpoint || state_ != EndpointState::connecting) {
    return;
  }
  if (!server_side_) {
    peer_private_data_ = event.private_data;
  }
  used_handler.swap(plan_.set_up);
  was_connected_ = true;
  move_to(EndpointState::connected);
  const auto on_settled = std::exchange(plan_.on_settled, nullptr);
  if (error_) {
    id_.disconnect();  // Its queue pair failed while there was nothing to disconnect yet.
  }
  lock.unlock();

  used_handler = nullptr;
  group_->dispatch(endpoint, EventType::established);
  endpoint.reset();  // So that whoever is woken next holds the last reference.
  announced_ = true;
  if (on_settled) {
    on_settled(true);
  }
  group_->loop().notify();
}

void EndpointCore::on_device_event(const ConnectionEvent& event) {
  const bool removed = event.type == EventType::device_removed;
  if (removed) {
    fail(event.error.value_or(Error(Errc::device_failure, operation_, "the device was removed")));
  }
  auto lock = lock_state();
  if (cause_ != Errc::none) {
    return;
  }
  if (removed || event.type == EventType::queue_pair_error) {
    error_ = first_error();
    if (!error_) {
      error_ = event.error.value_or(Error(Errc::device_failure, operation_, to_string(event.type)));
    }
  }
  if (event.type == EventType::queue_pair_error) {
    id_.disconnect();  // Or else the peer might wait for ever on a queue pair that will never answer.
  }
  const bool connected = state_ == EndpointState::connected;
  lock.unlock();
  if (const auto endpoint = endpoint_.lock(); endpoint && connected) {
    group_->dispatch(endpoint, event.type);
  }
}

void EndpointCore::on_disconnected(const ConnectionEvent& event) {
  if (state() == EndpointState::connecting) {
    fail(event.error.value_or(
        Error(Errc::connection_reset, operation_, "the peer left during the handshake")));
  }
  auto lock = lock_state();
  if (state_ != EndpointState::connected && !is_close_deferred_) {
    return;
  }
  error_ = first_error();
  if (!error_) {
    error_ = event.error;
  }
  if (is_close_deferred_) {
    lock.unlock();
    // The closing thread may not have got that far. What this posts is flushed, and so tells what had
    // arrived.
    if (const auto protocol = started_protocol()) {
      protocol->start_lingering();
    }
    close_now(std::nullopt);
    return;
  }
  cause_ = error_ ? base::errc_of(*error_, Errc::connection_reset) : Errc::disconnected;
  if (cause_ == Errc::timed_out) {
    cause_ = Errc::connection_reset;  // From a wait, the former would say that it is worth waiting again.
  }
  move_to(EndpointState::disconnected);
  lock.unlock();
  conclude();
}

void EndpointCore::fail(const Error& error) {
  {
    const auto lock = lock_state();
    if (state_ != EndpointState::connecting) {
      return;
    }
    error_ = error;
    cause_ =
        error.code() == Errc::timed_out ? Errc::not_connected : base::errc_of(error, Errc::connection_reset);
    move_to(EndpointState::failed);
  }
  id_.close();
  conclude();
}

void EndpointCore::give_up(Errc code, std::string_view cause) {
  if (state() == EndpointState::connecting) {
    fail(Error(code, operation_, cause));
  }
}

void EndpointCore::LastHook::operator()() const {
  of(*endpoint).group_->dispatch(endpoint, event);
  if (on_settled) {
    on_settled(false);
  }
}

void EndpointCore::conclude() noexcept {
  // Declared before the lock, since destroying either may run the application's destructors.
  const std::shared_ptr<Endpoint> endpoint = endpoint_.lock();
  SetUpHandler unused_handler;
  const std::scoped_lock lock(mutex_);
  if (ended_by_ != Errc::none) {
    return;
  }
  ended_by_ = cause_;
  setting_up_ = false;
  unused_handler.swap(plan_.set_up);
  wake_waiters();
  if (!group_) {
    return;
  }
  if (endpoint && id_) {
    *last_hook_.front().target<LastHook>() = {
        .endpoint = endpoint,
        .event = was_connected_ ? EventType::disconnected : EventType::connect_error,
        .on_settled = std::exchange(plan_.on_settled, nullptr)};
    group_->loop().post_reserved(std::move(last_hook_));
  } else {
    tasks_.close();
  }
  group_->loop().notify();
}

bool EndpointCore::finish_connect(Deadline deadline) {
  constexpr std::string_view operation = "wait for a connection";
  EventLoop& loop = group().loop();
  if (state() == EndpointState::created) {
    throw Error(Errc::invalid_state, operation, "none was started", "call start_connect()");
  }
  const bool inside = loop.is_inside();
  loop.wait_until(operation, deadline, [&] {
    return announced_ || ended_by_ != Errc::none || (inside && state() == EndpointState::connected);
  });
  const auto lock = lock_state();
  if (!was_connected_ && cause_ != Errc::none) {
    throw error_.value_or(Error(Errc::closed, operation, "the endpoint is closed"));
  }
  return was_connected_;
}

bool EndpointCore::wait_for_disconnect(Deadline deadline) {
  return group().loop().wait_until("wait for a disconnect", deadline,
                                   [this] { return ended_by_ != Errc::none; });
}

void EndpointCore::run_hook(Endpoint& endpoint, EventType event) noexcept {
  const EndpointCore& core = of(endpoint);
  const Reporter& reporter = core.group_->loop().reporter();
  if (event == EventType::established) {
    reporter.guard("run on_connected", [&] { endpoint.on_connected(); });
  } else if (event == EventType::disconnected) {
    reporter.guard("run on_disconnected", [&] { endpoint.on_disconnected(); });
  } else if (event == EventType::connect_error) {
    reporter.guard("run on_connect_failed", [&] { endpoint.on_connect_failed(core.error().value()); });
  } else {
    reporter.guard("run on_device_event", [&] { endpoint.on_device_event(event); });
  }
}

void EndpointCore::set_private_data(PrivateData private_data) {
  const auto lock = lock_state();
  if (!setting_up_) {
    throw Error(Errc::invalid_state, "set private data", "the endpoint is not being set up",
                "set it in the options, or in the set-up hook");
  }
  greeting_layout_.require_room("set private data", private_data,
                                server_side_ ? max_accept_private_data : max_connect_private_data);
  plan_.parameters.private_data = std::move(private_data);
}

void EndpointCore::set_greeting(PrivateData greeting) {
  const auto lock = lock_state();
  greeting_ = std::move(greeting);
}

ConnectionParameters EndpointCore::parameters_with_greeting() const {
  ConnectionParameters parameters = plan_.parameters;
  parameters.private_data = greeting_layout_.join(greeting_, parameters.private_data);
  return parameters;
}

PrivateData EndpointCore::peer_private_data() const {
  const auto lock = lock_state();
  return rejection_ ? *rejection_ : greeting_layout_.strip(peer_private_data_);
}

PrivateData EndpointCore::peer_greeting() const {
  const auto lock = lock_state();
  return peer_private_data_;
}

std::optional<Error> EndpointCore::first_error() const {
  const QueuePair& queue_pair = current_queues().queue_pair;
  return error_ || !queue_pair ? error_ : queue_pair.error();
}

std::optional<Error> EndpointCore::reported_error() const {
  const auto lock = lock_state();
  return first_error();
}

ConnectionId EndpointCore::resolved_id(std::string_view operation) const {
  const auto lock = lock_state();
  if (!id_ || !id_.transport()) {
    throw Error(Errc::not_connected, operation, "the endpoint has not found a peer");
  }
  return id_;
}

}  // namespace verbena::detail
