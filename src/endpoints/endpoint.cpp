#include "verbena/endpoints/endpoint.hpp"

#include "endpoints/endpoint_core.hpp"

namespace verbena {

std::string_view to_string(EndpointState state) noexcept {
  switch (state) {
    case EndpointState::created:
      return "created";
    case EndpointState::connecting:
      return "connecting";
    case EndpointState::connected:
      return "connected";
    case EndpointState::failed:
      return "failed";
    case EndpointState::disconnected:
      return "disconnected";
    case EndpointState::closed:
      return "closed";
  }
  return "unknown";
}

Endpoint::Endpoint() : core_(base::make_owned<detail::EndpointCore>()) {}
Endpoint::~Endpoint() { core_->end(detail::Ending::drop); }

void Endpoint::connect(const Address& address, Timeout timeout, ConnectOptions options) {
  if (core_->group().loop().is_inside()) {
    throw Error(Errc::invalid_state, "connect to " + address.to_string(),
                "a callback cannot wait for its own group", "use start_connect()");
  }
  const Deadline deadline = timeout.deadline();
  core_->start_connect(address, deadline, std::move(options));
  // The connection manager has the same deadline and knows the stage, but a slow hook can hold its word up.
  constexpr std::chrono::milliseconds grace{20};
  if (!core_->finish_connect(deadline < Deadline::max() - grace ? deadline + grace : deadline)) {
    core_->give_up(Errc::timed_out, "it did not come up in the time allowed");
    core_->finish_connect(Deadline());
  }
}

void Endpoint::start_connect(const Address& address, Timeout timeout, ConnectOptions options) {
  core_->start_connect(address, timeout.deadline(), std::move(options));
}

bool Endpoint::finish_connect(Timeout timeout) { return core_->finish_connect(timeout.deadline()); }
void Endpoint::disconnect() { core_->disconnect(); }
bool Endpoint::wait_for_disconnect(Timeout timeout) { return core_->wait_for_disconnect(timeout.deadline()); }
CloseResult Endpoint::close() noexcept { return core_->end(detail::Ending::close); }
CloseResult Endpoint::close_with_error(const Error& reason) noexcept {
  return core_->end(detail::Ending::close, reason);
}

Buffer Endpoint::allocate(std::size_t size, const AllocateOptions& options) const {
  return core_->group().allocate(size, options);
}

Buffer Endpoint::register_memory(MemorySpan memory, const RegisterOptions& options) const {
  if (is_closed()) {
    throw Error(Errc::closed, "register memory", "the endpoint is closed");
  }
  Buffer buffer = Buffer::wrap(memory, options);
  if (const detail::EndpointQueues* const queues = core_->queues()) {
    buffer.region_in(queues->domain);
  }
  return buffer;
}

void Endpoint::deregister_memory(const Buffer& buffer) const noexcept { buffer.deregister(); }

RemoteBuffer Endpoint::remote(const Slice& slice) const {
  return core_->require_queues("describe memory to a peer").domain.remote(slice);
}

void Endpoint::set_private_data(PrivateData private_data) {
  core_->set_private_data(std::move(private_data));
}
PrivateData Endpoint::peer_private_data() const { return core_->peer_private_data(); }
EndpointState Endpoint::state() const noexcept { return core_->state(); }
bool Endpoint::is_server_side() const noexcept { return core_->is_server_side(); }
std::optional<Error> Endpoint::error() const { return core_->error(); }

SocketAddress Endpoint::local_address() const {
  return core_->resolved_id("get the local address").local_address().value();
}

SocketAddress Endpoint::remote_address() const {
  return core_->resolved_id("get the remote address").remote_address().value();
}

Transport Endpoint::transport() const { return core_->resolved_id("get the transport").transport().value(); }

std::string Endpoint::transport_reason() const {
  return core_->resolved_id("get the transport").transport_reason();
}

Capabilities Endpoint::capabilities() const {
  return core_->require_queues("get the capabilities").queue_pair.capabilities();
}

QueuePairCounters Endpoint::counters() const {
  const detail::EndpointQueues* const queues = core_->queues();
  return queues != nullptr ? queues->queue_pair.counters() : QueuePairCounters();
}

const QueuePair& Endpoint::queue_pair() const {
  return core_->require_queues("get the queue pair").queue_pair;
}

const CompletionQueue& Endpoint::completion_queue() const {
  return core_->require_queues("get the completion queue").completions;
}

QueueUse Endpoint::queue_use() const { return core_->require_queues("get the use of the queue").use; }

const SharedReceiveQueue& Endpoint::shared_receive_queue() const {
  return core_->require_queues("get the shared receive queue").shared_receives;
}

const ProtectionDomain& Endpoint::protection_domain() const {
  return core_->require_queues("get the protection domain").domain;
}

const ConnectionId& Endpoint::connection_id() const {
  return core_->require_queues("get the connection id").id;
}

}  // namespace verbena
