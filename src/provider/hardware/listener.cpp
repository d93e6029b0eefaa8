#include "provider/hardware/listener.hpp"

#include "base/logging.hpp"
#include "provider/hardware/cm_id.hpp"
#include "provider/hardware/connection.hpp"

namespace verbena::hardware {

Listener::Listener(const SocketAddress& address, const ConnectionOptions& options)
    : options_(options), id_(EventThread::instance().create_id()) {
  apply_options(*id_, options);
  if (address.family() == AddressFamily::ipv6) {
    set_ipv6_only(*id_, options.ipv6_only);
  }
  if (const int number = bind_id(*id_, address); number != 0) {
    throw base::errno_error(number, "bind to " + address.to_string());
  }
  address_ = SocketAddress::from_native(*rdma_get_local_addr(id_.get()));
  if (id_->verbs != nullptr) {
    adapter_ = Adapter::of(*id_);
  }
}

Listener::~Listener() { EventThread::instance().forget(key_); }

void Listener::listen(std::uint32_t /*backlog*/, provider::RequestHandler handler) {
  const std::scoped_lock lock(mutex_);
  handler_ = std::move(handler);
  EventThread::instance().forget(key_);
  key_ = EventThread::instance().watch(*id_, weak_from_this());
  // The layer above keeps the backlog, and answers those that do not fit. Zero asks for the kernel's largest.
  const std::string operation = "listen on " + address_.to_string();
  base::check_call(library().rdma_listen(id_.get(), 0), operation);
}

void Listener::close() noexcept {
  provider::RequestHandler handler;  // Destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  handler.swap(handler_);
  id_.reset();
}

void Listener::on_cm_event(CmEvent event) {
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    if (const auto adapter = adapter_.lock()) {
      adapter->mark_removed();
    }
    base::log(LogLevel::error, "no longer listening on {}: its device is gone", address_.to_string());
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
