#include "verbena/endpoints/server_endpoint.hpp"

#include "endpoints/server_core.hpp"

namespace verbena {

ServerEndpointBase::ServerEndpointBase(EndpointGroupBase& group, std::size_t greeting_size)
    : core_(detail::ServerCore::create(detail::GroupCore::of(group), detail::GreetingLayout(greeting_size))) {
}

ServerEndpointBase::~ServerEndpointBase() { close(); }

void ServerEndpointBase::bind(const Address& address, ListenOptions options) {
  core_->bind(address, std::move(options));
}

// Closing drops the application's callbacks, which may hold the last reference to this object.
void ServerEndpointBase::close() noexcept { std::shared_ptr(core_)->close(); }
bool ServerEndpointBase::is_bound() const noexcept { return core_->is_bound(); }
bool ServerEndpointBase::is_closed() const noexcept { return core_->is_closed(); }

SocketAddress ServerEndpointBase::local_address() const {
  return core_->bound_id("get the local address").local_address().value();
}

TransportSet ServerEndpointBase::transports() const {
  return core_->bound_id("get the transports").listening_transports();
}

std::shared_ptr<Endpoint> ServerEndpointBase::accept_any(Timeout timeout) {
  std::shared_ptr<Endpoint> endpoint = core_->accept(timeout.deadline());
  if (!endpoint) {
    throw Error(Errc::timed_out, "accept on " + local_address().to_string(),
                "no client connected in the time allowed");
  }
  return endpoint;
}

std::shared_ptr<Endpoint> ServerEndpointBase::try_accept_any() { return core_->accept(Deadline()); }

void ServerEndpointBase::accept_all_with(std::function<void(std::shared_ptr<Endpoint>)> handler) {
  core_->accept_all(std::move(handler));
}

}  // namespace verbena
