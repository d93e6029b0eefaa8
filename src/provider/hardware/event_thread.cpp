#include "provider/hardware/event_thread.hpp"

#include <sys/epoll.h>

#include "base/logging.hpp"
#include "provider/hardware/adapter.hpp"

namespace verbena::hardware {
namespace {

std::shared_ptr<Watcher> find_watcher(base::Reactor::Key key) {
  return std::static_pointer_cast<Watcher>(EventThread::reactor().find(key));
}

struct Acknowledger {
  void operator()(rdma_cm_event* event) const noexcept { library().rdma_ack_cm_event(event); }
};

/// Takes and acknowledges the next event, and says whose it is. Returns false if there is none.
bool take_cm_event(rdma_event_channel& channel, base::Reactor::Key& key, CmEvent& event) {
  // librdmacm may open a device in here, under a global lock that a child must not inherit locked.
  const base::OpeningScope scope;
  rdma_cm_event* native = nullptr;
  if (library().rdma_get_cm_event(&channel, &native) != 0) {
    return false;
  }
  const std::unique_ptr<rdma_cm_event, Acknowledger> acknowledge(native);
  const bool is_request = native->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  key = reinterpret_cast<std::uintptr_t>((is_request ? native->listen_id : native->id)->context);
  if (is_request) {
    native->id->context = nullptr;
    event.request.reset(native->id);
  }
  const rdma_conn_param& peer = native->param.conn;
  event.type = native->event;
  event.status = native->status;
  event.initiator_depth = peer.initiator_depth;
  event.responder_resources = peer.responder_resources;
  event.private_data = std::span(static_cast<const std::byte*>(peer.private_data), peer.private_data_len);
  return true;
}

}  // namespace

Watcher::~Watcher() {
  if (key() != 0) {
    EventThread::reactor().remove(*this);
  }
}

void Watcher::watch(rdma_cm_id& id) {
  if (key() == 0) {
    EventThread::reactor().add_unowned(*this);
  }
  id.context = reinterpret_cast<void*>(key());
}

EventThread& EventThread::instance() { return base::per_process<EventThread>(); }

base::Reactor& EventThread::reactor() {
  struct Instance {
    base::Reactor reactor{"verbena-rdma"};
  };
  return base::per_process<Instance>().reactor;
}

EventThread::EventThread() {
  // A Descriptor owns the channel's file, because a child that held it open would hide this process's death.
  channel_descriptor_ = base::Descriptor::try_open([this] {
    channel_ = library().rdma_create_event_channel();
    return channel_ != nullptr ? channel_->fd : -1;
  });
  if (!channel_descriptor_) {
    const Error error = base::errno_error(errno, "open the RDMA connection manager");
    throw error.code() == Errc::limit_reached
        ? error
        : Error(Errc::unsupported, error.operation(), error.cause(),
                "load the rdma_ucm module, and give this user access to /dev/infiniband/rdma_cm");
  }
  channel_->fd = channel_descriptor_.get();
  make_non_blocking(channel_->fd);
  reactor().add_unowned(*reader_);
  reactor().watch(*reader_, channel_->fd, EPOLLIN);
}

Native<rdma_cm_id> EventThread::create_id() {
  rdma_cm_id* id = nullptr;
  const base::OpeningScope scope;
  base::check_call(library().rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP),
                   "create an RDMA connection id");
  return Native<rdma_cm_id>(id);
}

void EventThread::add(const std::shared_ptr<Adapter>& adapter) {
  const std::scoped_lock lock(mutex_);
  adapters_.push_back(adapter);
  try {
    for (const int descriptor : adapter->descriptors()) {
      if (descriptor >= 0) {
        reactor().watch(*reader_, descriptor, EPOLLIN);
      }
    }
  } catch (...) {
    reactor().unwatch(adapter->descriptors().front());
    adapters_.pop_back();
    throw;
  }
}

std::vector<std::shared_ptr<Adapter>> EventThread::adapters() const {
  const std::scoped_lock lock(mutex_);
  return adapters_;
}

void EventThread::broadcast(const Adapter& adapter, EventType type, std::uint8_t port) {
  for (const base::Reactor::Key key : reactor().keys()) {
    if (const auto watcher = find_watcher(key)) {
      watcher->on_adapter_event(adapter, type, port);
    }
  }
}

void EventThread::read_events() {
  // Why a queue pair failed comes before its disconnect. So a connection event is taken only if it was there
  // before the adapters were read.
  const bool has_cm_event = base::wait_readable(channel_->fd, Deadline::min());
  for (const auto& adapter : adapters()) {
    adapter->dispatch_events();
  }
  base::Reactor::Key key = 0;
  // Destroying a request that nobody takes rejects it.
  if (CmEvent event; has_cm_event && take_cm_event(*channel_, key, event)) {
    if (const auto watcher = find_watcher(key)) {
      watcher->on_cm_event(std::move(event));
    }
  }
  drop_removed_adapters();
}

void EventThread::drop_removed_adapters() {
  for (const auto& adapter : adapters()) {
    if (!adapter->is_removed()) {
      continue;
    }
    base::log(LogLevel::error, "device {} has been removed", adapter->description().name);
    broadcast(*adapter, EventType::device_removed, 0);
    // librdmacm closes its own handle on a device only when it lists them, and the kernel may be waiting.
    if (const base::OpeningScope scope; ibv_context** list = library().rdma_get_devices(nullptr)) {
      library().rdma_free_devices(list);
    }
    for (const int descriptor : adapter->descriptors()) {
      reactor().unwatch(descriptor);
    }
    const std::scoped_lock lock(mutex_);
    std::erase(adapters_, adapter);
  }
}

}  // namespace verbena::hardware
