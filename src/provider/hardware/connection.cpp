// The calls on a connection. What the kernel and the clock do to it is in connection_events.cpp.

#include "provider/hardware/connection.hpp"
#include "base/cancellation.hpp"

#include <algorithm>
#include <thread>

#include "base/logging.hpp"
#include "base/thread.hpp"
#include "provider/hardware/cm_id.hpp"

namespace verbena::hardware {

std::shared_ptr<Connection> Connection::client(const SocketAddress& source, const SocketAddress& destination,
                                               const ConnectionOptions& options) {
  auto connection = base::make_owned<Connection>(EventThread::instance().create_id(), options);
  connection->local_ = source;
  connection->remote_ = destination;
  connection->watch(*connection->id_);
  return connection;
}

std::shared_ptr<Connection> Connection::requested(CmEvent& request, const ConnectionOptions& options) {
  auto connection = base::make_owned<Connection>(std::move(request.request), options);
  connection->is_server_ = true;
  connection->stage_ = Stage::requested;
  connection->peer_allows_depth_ = request.initiator_depth;
  connection->peer_asks_resources_ = request.responder_resources;
  connection->remote_ = SocketAddress::from_native(*rdma_get_peer_addr(connection->id_.get()));
  connection->bind_to_adapter();
  connection->watch(*connection->id_);
  return connection;
}

Connection::Connection(Native<rdma_cm_id> id, const ConnectionOptions& options)
    : options_(options), id_(std::move(id)) {
  apply_options(*id_, options_);
}

void Connection::bind_to_adapter() {
  adapter_ = Adapter::of(*id_);
  local_ = SocketAddress::from_native(*rdma_get_local_addr(id_.get()));
}

std::string Connection::operation() const {
  if (stage_ >= Stage::established) {
    return "stay connected to " + remote_.to_string();
  }
  return (is_server_ ? "accept " : "connect to ") + remote_.to_string();
}

void Connection::set_deadline(Deadline deadline) noexcept {
  deadline_ = deadline;
  EventThread::reactor().set_timer(*this, WatcherTimer::deadline, deadline);
}

void Connection::resolve(Deadline deadline, provider::EventHandler handler) {
  const std::scoped_lock lock(mutex_);
  handler_ = std::move(handler);
  bind_for_traffic(*id_, local_);
  bind_to_adapter();
  sockaddr_storage destination{};
  remote_.to_native(destination);
  const std::string what = operation();
  base::check_call(library().rdma_resolve_addr(id_.get(), nullptr, reinterpret_cast<sockaddr*>(&destination),
                                               resolve_timeout_ms),
                   what);
  set_deadline(deadline);
}

void Connection::adopt(provider::EventHandler handler) {
  const std::scoped_lock lock(mutex_);
  handler_ = std::move(handler);
}

provider::Path Connection::path() const {
  const std::scoped_lock lock(mutex_);
  const std::string& name = adapter_->description().name;
  return {.device = adapter_,
          .transport = Transport::hardware,
          .reason =
              is_server_ ? "the request came through device " + name : "device " + name + " serves the route",
          .local = local_,
          .remote = remote_};
}

Capabilities Connection::capabilities() const {
  const std::scoped_lock lock(mutex_);
  return adapter_->description().capabilities;
}

rdma_cm_id* Connection::native_handle() const noexcept {
  const std::scoped_lock lock(mutex_);
  return id_.get();
}

std::shared_ptr<provider::QueuePair> Connection::create_queue_pair(provider::QueuePairSetup setup) {
  const std::scoped_lock lock(mutex_);
  if (id_) {
    setup.limits.message_size = adapter_->max_message_size(id_->port_num);
  }
  queue_pair_ = QueuePair::create(std::move(setup), key(), remote_.to_string());
  if (stage_ == Stage::ended) {
    queue_pair_->flush();
    return queue_pair_;
  }
  try {
    initialise_queue_pair(*id_, *queue_pair_->native_handle());
  } catch (const Error& error) {
    if (!is_server_) {
      queue_pair_.reset();
      throw;
    }
    break_off(error);  // The client has left, and the event that says so is on its way.
  }
  return queue_pair_;
}

void Connection::connect(const ConnectionParameters& parameters, Deadline deadline) {
  const std::scoped_lock lock(mutex_);
  if (stage_ == Stage::ended) {
    return;
  }
  parameters_ = parameters;
  if (is_iwarp()) {
    connect_in_background();
  } else {
    rdma_conn_param native = native_parameters(parameters_, *queue_pair_->native_handle());
    const std::string what = operation();
    base::check_call(library().rdma_connect(id_.get(), &native), what);
  }
  stage_ = Stage::connecting;
  set_deadline(deadline);
}

// siw makes its TCP connection inside rdma_connect(), which takes minutes if the peer is silent.
void Connection::connect_in_background() {
  base::start_thread("verbena-connect", [self = std::static_pointer_cast<Connection>(shared_from_this()),
                                         id = id_, parameters = parameters_,
                                         queue_pair = queue_pair_]() mutable {
    rdma_conn_param native = native_parameters(parameters, *queue_pair->native_handle());
    if (library().rdma_connect(id.get(), &native) != 0) {
      const int number = errno;
      self->on_cm_event({.type = number == ECONNREFUSED ? RDMA_CM_EVENT_REJECTED : RDMA_CM_EVENT_UNREACHABLE,
                         .status = -number});
    }
    id.reset();  // Ahead of the queue pair, which the kernel holds on to until the id is gone.
  }).detach();
  kernel_is_connecting_ = true;
}

void Connection::accept(const ConnectionParameters& parameters) {
  const std::scoped_lock lock(mutex_);
  if (stage_ == Stage::ended) {
    return;
  }
  parameters_ = parameters;
  if (!is_iwarp()) {  // An iWARP driver negotiates the depths itself.
    parameters_.initiator_depth = std::min(parameters.initiator_depth, peer_allows_depth_);
    parameters_.responder_resources = std::min(parameters.responder_resources, peer_asks_resources_);
  }
  stage_ = Stage::accepting;
  set_deadline(Timeout(options_.handshake_timeout).deadline());
  try {
    connect_queue_pair(*id_, *queue_pair_->native_handle(), parameters_, is_server_, queue_pair_->quirks());
    rdma_conn_param native = native_parameters(parameters_, *queue_pair_->native_handle());
    base::check_call(library().rdma_accept(id_.get(), &native), "accept");
    kernel_is_connecting_ = is_iwarp();  // It may wait for the client's ready-to-receive message.
  } catch (const Error& error) {
    break_off(error);
  }
}

void Connection::reject(const PrivateData& private_data) noexcept {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(stage_, Stage::ended) == Stage::requested) {
    library().rdma_reject(id_.get(), private_data.bytes().data(),
                          static_cast<std::uint8_t>(private_data.size()));
  }
  if (queue_pair_) {
    queue_pair_->flush();
  }
}

bool Connection::can_read() const noexcept {
  return std::min({parameters_.initiator_depth, peer_allows_depth_, peer_asks_resources_}) > 0;
}

void Connection::disconnect() noexcept {
  const std::scoped_lock lock(mutex_);
  start_confirming();
}

void Connection::start_confirming() noexcept {
  if (stage_ == Stage::established) {
    stage_ = Stage::confirming;
    delivery_check_.emplace(*queue_pair_, can_read());
    continue_confirming();
  }
}

void Connection::continue_confirming() noexcept {
  constexpr std::chrono::seconds answer_timeout(1);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): this stage has one.
  const DeliveryCheck::Outcome outcome = delivery_check_->poll(*queue_pair_);
  if (outcome == DeliveryCheck::Outcome::pending) {
    set_deadline(Clock::now() + DeliveryCheck::poll_interval);
    return;
  }
  is_unconfirmed_ = outcome == DeliveryCheck::Outcome::unconfirmed;
  stage_ = Stage::disconnecting;
  // On iWARP, flushing first would reset the connection.
  if (!is_iwarp()) {
    queue_pair_->flush();
  }
  const bool asked = library().rdma_disconnect(id_.get()) == 0;
  set_deadline(asked ? Clock::now() + answer_timeout : Deadline());
}

Errc Connection::close() noexcept {
  std::unique_lock lock(mutex_);
  start_confirming();
  while (stage_ == Stage::confirming) {
    lock.unlock();
    const base::CancellationGuard no_cancel;
    std::this_thread::sleep_for(DeliveryCheck::poll_interval);
    lock.lock();
    if (stage_ == Stage::confirming) {
      continue_confirming();
    }
  }
  stage_ = Stage::ended;
  if (queue_pair_) {
    queue_pair_->close();
  }
  release_id();
  queue_pair_.reset();
  return is_unconfirmed_ ? Errc::unconfirmed : Errc::none;
}

void Connection::release_id() noexcept {
  auto id = std::move(id_);
  if (!id || !kernel_is_connecting_) {
    return;
  }
  // The kernel cannot cancel an iWARP handshake: destroying the id, or the queue pair, waits for its end.
  try {
    base::start_thread("verbena-connect", [id = std::move(id), queue_pair = queue_pair_]() mutable {
      id.reset();
    }).detach();
  } catch (const std::exception& error) {
    base::log(LogLevel::warning, "had to wait for a handshake to end: {}", error.what());
  }
}

}  // namespace verbena::hardware
