#include "provider/hardware/listener.hpp"

#include "base/logging.hpp"
#include "provider/hardware/cm_id.hpp"
#include "provider/hardware/connection.hpp"

namespace verbena::hardware {

Listener::Listener(const SocketAddress& address, const ConnectionOptions& options)
    : options_(options), address_(bind_ids(address)) {}

SocketAddress Listener::bind_ids(const SocketAddress& address) {
  rdma_cm_id& id = add_id(address);
  const SocketAddress bound = SocketAddress::from_native(*rdma_get_local_addr(&id));
  if (id.verbs != nullptr) {
    adapter_ = Adapter::of(id);
  }
  // An IPv6 id can take IPv4 clients too, but not on iWARP.
  if (address.is_wildcard() && address.family() == AddressFamily::ipv6 && !options_.ipv6_only) {
    add_id(SocketAddress::wildcard(AddressFamily::ipv4, bound.port()));
  }
  return bound;
}

rdma_cm_id& Listener::add_id(const SocketAddress& address) {
  rdma_cm_id& id = *ids_.emplace_back(EventThread::instance().create_id());
  apply_options(id, options_);
  keep_to_one_ip_version(id);
  bind_for_traffic(id, address);
  return id;
}

void Listener::listen(provider::RequestHandler handler, provider::EventHandler on_loss) {
  const std::scoped_lock lock(mutex_);
  handler_ = std::move(handler);
  on_loss_ = std::move(on_loss);
  start_listening();
}

void Listener::start_listening() {
  const std::string operation = "listen on " + address_.to_string();
  for (const auto& id : ids_) {
    watch(*id);
    // The layer above keeps the backlog, and answers those that do not fit. Zero asks for the kernel's
    // largest.
    base::check_call(library().rdma_listen(id.get(), 0), operation);
  }
}

void Listener::close() noexcept {
  provider::RequestHandler handler;  // Destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  handler.swap(handler_);
  ids_.clear();
}

// After a bond fails over, an id that is bound to its address stays on the device that has been left.
void Listener::listen_again() {
  constexpr std::chrono::seconds retry_interval{1};
  const std::scoped_lock lock(mutex_);
  if (!handler_) {
    return;
  }
  try {
    ids_.clear();
    bind_ids(address_);
    start_listening();
    base::log(LogLevel::info, "listening on {} again, after a change of its device", address_.to_string());
  } catch (const std::exception& error) {
    EventThread::reactor().set_timer(*this, WatcherTimer::deadline, Clock::now() + retry_interval);
    base::log(LogLevel::error, "not listening, after a change of device: {}", error.what());
  }
}

void Listener::on_cm_event(CmEvent event) {
  if (event.type == RDMA_CM_EVENT_ADDR_CHANGE) {
    return listen_again();
  }
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    if (const auto adapter = adapter_.lock()) {
      adapter->mark_removed();
    }
    const std::scoped_lock lock(mutex_);
    provider::report_loss(address_, on_loss_);
  }
  std::unique_lock lock(mutex_);
  const provider::RequestHandler handler = handler_;
  lock.unlock();
  if (event.request && handler) {
    auto connection = Connection::requested(event, options_);
    handler(std::move(connection), std::move(event.private_data));
  }
}

}  // namespace verbena::hardware
