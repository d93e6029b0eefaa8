#include "cm/connection_state.hpp"

#include <algorithm>

#include "base/logging.hpp"
#include "base/thread.hpp"
#include "provider/internals.hpp"

namespace verbena::detail {
namespace {

void check_private_data(std::string_view operation, const PrivateData& data, std::size_t most) {
  if (data.size() > most) {
    throw Error(Errc::invalid_argument, operation,
                fmt::format("the private data has {} bytes, but the limit is {}", data.size(), most),
                "send the rest once connected");
  }
}

}  // namespace

std::shared_ptr<ConnectionState> ConnectionState::create(const std::shared_ptr<EventQueue>& queue,
                                                         const ConnectionOptions& options) {
  auto state = base::make_owned<ConnectionState>(options);
  state->sink_ = std::make_shared<EventSink>(queue, state);
  return state;
}

void ConnectionState::require(std::string_view operation, std::initializer_list<Stage> allowed) const {
  constexpr std::array stage_names{"is new",
                                   "is bound",
                                   "is listening",
                                   "is still resolving",
                                   "has no route yet",
                                   "is resolved",
                                   "is an unanswered request",
                                   "is connecting or connected",
                                   "has ended",
                                   "is closed"};
  if (std::ranges::find(allowed, stage_) == allowed.end()) {
    base::fail(stage_ == Stage::closed ? Errc::closed : Errc::invalid_state, operation,
               "the connection id {}", stage_names.at(static_cast<std::size_t>(stage_)));
  }
}

void ConnectionState::bind(const Address& address) {
  const std::vector<SocketAddress> candidates = address.resolve(std::chrono::seconds(10));
  const std::scoped_lock lock(mutex_);
  require("bind", {Stage::fresh});
  base::bind_first(candidates,
                   [this](const SocketAddress& candidate) { binding_.emplace(candidate, options_); });
  facts_.bound = binding_.value().address();
  facts_.listening = binding_.value().transports();
  stage_ = Stage::bound;
}

void ConnectionState::listen(std::uint32_t backlog) {
  const std::scoped_lock lock(mutex_);
  require("listen", {Stage::bound});
  backlog = std::max(backlog, 1U);
  const auto waiting = std::make_shared<std::atomic<std::uint32_t>>(0);
  const auto on_request = [sink = sink_, options = options_, waiting, backlog](
                              std::shared_ptr<provider::Connection> connection, PrivateData private_data) {
    const bool fits = waiting->fetch_add(1) < backlog;
    BacklogPlace place(waiting.get(), [waiting](const void*) { waiting->fetch_sub(1); });
    if (fits) {
      take_request(*sink, options, std::move(place), std::move(connection), std::move(private_data));
      return;
    }
    base::log(LogLevel::warning, "rejected {}: the backlog of {} is full",
              connection->path().remote.to_string(), backlog);
    connection->adopt([](const provider::Event&) {});
    connection->reject({});
    connection->close();
  };
  binding_.value().listen(on_request, sink_->handler());
  stage_ = Stage::listening;
}

void ConnectionState::take_request(EventSink& listener, const ConnectionOptions& options, BacklogPlace place,
                                   std::shared_ptr<provider::Connection> connection,
                                   PrivateData private_data) {
  const auto request = create(listener.queue(), options);
  provider::EventHandler handler = request->sink_->handler();
  // The client may have died already. That is told after the request, and before the application can answer.
  const std::scoped_lock lock(request->mutex_);
  request->connection_ = std::move(connection);
  request->stage_ = Stage::requested;
  request->backlog_place_ = std::move(place);
  request->facts_.path = request->connection_->path();
  listener.deliver({.event = {.type = EventType::connect_request, .private_data = std::move(private_data)},
                    .request = request});
  request->connection_->adopt(std::move(handler));
}

void ConnectionState::resolve_address(const Address& destination, Deadline deadline) {
  const std::scoped_lock lock(mutex_);
  require("resolve an address", {Stage::fresh, Stage::bound});
  resolve_deadline_ = deadline;
  if (destination.is_name()) {
    look_up(destination);
  } else {
    untried_ = base::Candidates(destination.resolve(deadline));
  }
  binding_.reset();  // The connection binds the same address again, on the one provider that it uses.
  facts_.listening = {};
  stage_ = Stage::resolving;
  if (!destination.is_name()) {
    try_next_address();
  }
}

void ConnectionState::look_up(const Address& name) {
  base::start_thread("verbena-resolve", [name, deadline = resolve_deadline_, sink = sink_] {
    try {
      sink->deliver({.looked_up = name.resolve(deadline)});
    } catch (...) {
      sink->deliver(
          {.event = {.type = EventType::address_error, .error = base::current_error("look up a name")}});
    }
  }).detach();
}

void ConnectionState::try_next_address() {
  if (connection_) {
    std::exchange(connection_, nullptr)->close();
  }
  destination_ = untried_.take_next();
  destination_deadline_ = untried_.attempt_deadline(resolve_deadline_);
  can_fall_back_ = false;
  detour_.clear();
  attempt_ = ++attempts_;
  try {
    cm::Client client = cm::open_connection(facts_.bound, destination_, options_);
    connection_ = std::move(client.connection);
    can_fall_back_ = client.can_fall_back;
    connection_->resolve(base::share_of(destination_deadline_, can_fall_back_ ? 2 : 1),
                         sink_->handler(attempt_));
  } catch (...) {
    report_address_error();
  }
}

void ConnectionState::report_address_error() {
  sink_->deliver(
      {.event = {.type = EventType::address_error, .error = base::current_error("resolve an address")}});
}

std::optional<provider::Event> ConnectionState::continue_resolving(QueuedEvent& queued) {
  provider::Event& event = queued.event;
  if (!queued.looked_up.empty()) {
    untried_ = base::Candidates(std::move(queued.looked_up));
    try_next_address();
    return std::nullopt;
  }
  if (event.error && can_fall_back_) {
    resolve_in_software(*event.error);
    return std::nullopt;
  }
  if (event.error && !untried_.empty()) {
    base::log(LogLevel::debug, "trying the next address after: {}", event.error->what());
    try_next_address();
    return std::nullopt;
  }
  if (event.type == EventType::route_resolved) {
    try {
      facts_.path = path_of(*connection_);
      const bool has_lost_shm =
          facts_.path->transport == Transport::tcp && options_.transports.contains(Transport::shm);
      refusal_ = has_lost_shm ? event.error : std::nullopt;
      stage_ = Stage::address_resolved;
      return provider::Event{.type = EventType::address_resolved};
    } catch (const std::bad_alloc&) {
      event = {.type = EventType::address_error, .error = base::out_of_memory_error()};
    }
  }
  stage_ = Stage::ended;
  return std::move(event);
}

void ConnectionState::resolve_route() {
  const std::scoped_lock lock(mutex_);
  require("resolve a route", {Stage::address_resolved});
  sink_->deliver({.event = {.type = EventType::route_resolved}});
  stage_ = Stage::route_resolved;
}

std::shared_ptr<provider::QueuePair> ConnectionState::create_queue_pair(provider::QueuePairSetup setup) {
  constexpr std::string_view operation = "create a queue pair";
  const std::scoped_lock lock(mutex_);
  require(operation, {Stage::address_resolved, Stage::route_resolved, Stage::requested});
  if (facts_.queue_pair) {
    throw Error(Errc::invalid_state, operation, "the connection id has one already");
  }
  const auto& device = facts_.path.value().device;
  if (setup.domain->device() != device || setup.send_completions->device() != device ||
      setup.receive_completions->device() != device) {
    throw Error(Errc::invalid_argument, operation,
                fmt::format("the domain or a completion queue is not of the connection's device, {}",
                            device->description().name),
                "make them on ConnectionId::device()");
  }
  facts_.queue_pair = connection_->create_queue_pair(std::move(setup));
  return facts_.queue_pair;
}

void ConnectionState::prepare_handshake(std::string_view operation, ConnectionParameters& parameters,
                                        std::size_t most_data) const {
  if (!facts_.queue_pair) {
    throw Error(Errc::invalid_state, operation, "the connection id has no queue pair",
                "call create_queue_pair()");
  }
  check_private_data(operation, parameters.private_data, most_data);
  if (parameters.retry_count > retry_forever || parameters.receiver_not_ready_retries > retry_forever) {
    throw Error(Errc::invalid_argument, operation, "a retry count is above 7");
  }
  const DeviceLimits& limits = facts_.path.value().device->description().limits;
  const auto lower = [](std::uint8_t& depth, std::uint32_t most) {
    depth = static_cast<std::uint8_t>(std::min<std::uint32_t>(depth, most));
  };
  lower(parameters.initiator_depth, limits.max_initiator_depth);
  lower(parameters.responder_resources, limits.max_responder_resources);
}

void ConnectionState::connect(ConnectionParameters parameters, Deadline deadline, bool with_fallback) {
  const std::scoped_lock lock(mutex_);
  require("connect", {Stage::route_resolved});
  prepare_handshake("connect", parameters, max_connect_private_data);
  if (with_fallback && refusal_) {
    // A listener that has started since would be reached over tcp, though it may offer shm. For these callers
    // all the steps are one connect, so the first answer stands, and their next attempt chooses afresh.
    sink_->deliver({.event = {.type = EventType::rejected, .error = refusal_}});
  } else {
    connection_->connect(parameters, deadline);
  }
  stage_ = Stage::connecting;
  if (with_fallback && can_fall_back_) {
    allow_fallback(deadline);
  }
}

void ConnectionState::accept(ConnectionParameters parameters) {
  const std::scoped_lock lock(mutex_);
  require("accept", {Stage::requested});
  prepare_handshake("accept", parameters, max_accept_private_data);
  connection_->accept(parameters);
  backlog_place_.reset();
  stage_ = Stage::connecting;
}

void ConnectionState::reject(const PrivateData& private_data) {
  const std::scoped_lock lock(mutex_);
  require("reject", {Stage::requested});
  check_private_data("reject", private_data, max_reject_private_data);
  backlog_place_.reset();
  connection_->reject(private_data);
  stage_ = Stage::ended;
}

void ConnectionState::disconnect() {
  const std::scoped_lock lock(mutex_);
  if (stage_ == Stage::connecting && sink_->saw_established()) {
    connection_->disconnect();
    stage_ = Stage::ended;
  }
}

Errc ConnectionState::close() noexcept {
  const std::scoped_lock lock(mutex_);
  const Stage before = std::exchange(stage_, Stage::closed);
  binding_.reset();
  backlog_place_.reset();
  if (sink_) {
    sink_->close();
  }
  end_fallback();
  if (const auto connection = std::exchange(connection_, nullptr)) {
    if (before == Stage::requested) {
      connection->reject({});
    }
    close_result_ = connection->close();
  }
  return close_result_;
}

void ConnectionState::annotate(provider::Event& event) const {
  const provider::Path& path = facts_.path.value();
  if (event.type == EventType::established) {
    base::log(LogLevel::info, "connected {} to {} over {}: {}", path.local.to_string(),
              path.remote.to_string(), to_string(path.transport), path.reason);
  } else if (event.type == EventType::disconnected) {
    base::log(LogLevel::info, "disconnected from {}", path.remote.to_string());
  }
  if (!event.error) {
    return;
  }
  if (event.error->code() == Errc::refused && path.transport == Transport::hardware && !has_tried_software_) {
    event.error = Error(Errc::refused, event.error->operation(), event.error->cause(),
                        "if the server listens without an adapter, allow only the shm and tcp transports");
  }
  base::log(event.type == EventType::rejected ? LogLevel::info : LogLevel::error, "{}", event.error->what());
}

std::optional<provider::Event> ConnectionState::continue_connecting(QueuedEvent& queued) {
  if (!fallback_ || queued.attempt == 0) {
    return queued.event.is_reminder ? std::nullopt : std::optional(std::move(queued.event));
  }
  return queued.attempt == attempt_ ? on_adapter_event(*fallback_, std::move(queued.event))
                                    : on_software_dialed(*fallback_, queued.event);
}

std::optional<ConnectionEvent> ConnectionState::handle(QueuedEvent queued) {
  const auto self = Internals::wrap<ConnectionId>(shared_from_this());
  const std::scoped_lock lock(mutex_);
  const bool is_stale = queued.attempt != 0 && queued.attempt != attempt_ &&
                        (!fallback_ || queued.attempt != fallback_->attempt);
  if (stage_ == Stage::closed || is_stale) {
    return std::nullopt;
  }
  if (queued.request) {
    return ConnectionEvent{.type = EventType::connect_request,
                           .id = Internals::wrap<ConnectionId>(std::move(queued.request)),
                           .listener = self,
                           .private_data = std::move(queued.event.private_data)};
  }
  std::optional<provider::Event> event;
  if (stage_ == Stage::resolving) {
    event = continue_resolving(queued);
  } else if (stage_ == Stage::listening) {
    event = std::move(queued.event);
  } else if (event = facts_.path ? continue_connecting(queued) : std::nullopt; event) {
    stage_ = event->type == EventType::disconnected ? Stage::ended : stage_;
    try {
      if (event->type == EventType::established) {
        facts_.path->local = connection_->path().local;  // A client may have had to dial again.
      }
      annotate(*event);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the event matters more than its log.
    }
  }
  if (!event) {
    return std::nullopt;
  }
  return ConnectionEvent{.type = event->type,
                         .id = self,
                         .error = std::move(event->error),
                         .private_data = std::move(event->private_data)};
}

ConnectionState::Facts ConnectionState::facts() const {
  const std::scoped_lock lock(mutex_);
  return facts_;
}

Capabilities ConnectionState::capabilities() const {
  const std::scoped_lock lock(mutex_);
  if (facts_.queue_pair) {
    return facts_.queue_pair->capabilities();
  }
  return connection_ && facts_.path ? connection_->capabilities() : Capabilities();
}

rdma_cm_id* ConnectionState::native_handle() const {
  const std::scoped_lock lock(mutex_);
  return connection_ ? connection_->native_handle() : nullptr;
}

}  // namespace verbena::detail
