#include "provider/hardware/event_thread.hpp"

#include <algorithm>

#include "base/logging.hpp"
#include "base/thread.hpp"
#include "provider/hardware/adapter.hpp"

namespace verbena::hardware {
namespace {

WatcherKey key_of(const rdma_cm_id& id) noexcept {
  return WatcherKey{reinterpret_cast<std::uintptr_t>(id.context)};
}

struct Acknowledger {
  void operator()(rdma_cm_event* event) const noexcept { library().rdma_ack_cm_event(event); }
};

/// Takes and acknowledges the next event, and says whose it is. Returns false if there is none.
bool take_cm_event(rdma_event_channel& channel, WatcherKey& key, CmEvent& event) {
  // librdmacm takes a global lock in here, which a child must not inherit locked.
  const auto no_forks = base::block_forks();
  rdma_cm_event* native = nullptr;
  if (library().rdma_get_cm_event(&channel, &native) != 0) {
    return false;
  }
  const std::unique_ptr<rdma_cm_event, Acknowledger> acknowledge(native);
  const bool is_request = native->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  key = key_of(is_request ? *native->listen_id : *native->id);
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

EventThread& EventThread::instance() { return base::per_process<EventThread>(); }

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
  make_non_blocking(channel_->fd);
  base::start_thread("verbena-rdma", [this] {
    while (true) {
      try {
        run_once();
      } catch (...) {
        base::log(LogLevel::error, "{}", base::current_error("handle an adapter's event").what());
      }
    }
  }).detach();
}

Native<rdma_cm_id> EventThread::create_id() {
  rdma_cm_id* id = nullptr;
  const auto no_forks = base::block_forks();
  base::check_call(library().rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP),
                   "create an RDMA connection id");
  return Native<rdma_cm_id>(id);
}

WatcherKey EventThread::watch(rdma_cm_id& id, std::weak_ptr<Watcher> watcher) {
  const std::scoped_lock lock(mutex_);
  const WatcherKey key{++keys_issued_};
  alarms_.emplace(Deadline::max(), key);
  watched_.emplace(key, Watched{.watcher = std::move(watcher)});
  id.context = reinterpret_cast<void*>(key);  // NOLINT(performance-no-int-to-ptr)
  return key;
}

void EventThread::forget(WatcherKey key) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto forgotten = watched_.extract(key)) {
    alarms_.erase({forgotten.mapped().alarm, key});
  }
}

void EventThread::set_alarm(WatcherKey key, Deadline when) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = watched_.find(key);
  if (found == watched_.end() || found->second.alarm <= when) {
    return;
  }
  if (when < alarms_.begin()->first) {
    wake();
  }
  move_alarm(key, found->second, when);
}

void EventThread::move_alarm(WatcherKey key, Watched& watched, Deadline when) noexcept {
  auto node = alarms_.extract({std::exchange(watched.alarm, when), key});
  node.value().first = when;
  alarms_.insert(std::move(node));
}

Deadline EventThread::next_alarm() const {
  const std::scoped_lock lock(mutex_);
  return alarms_.empty() ? Deadline::max() : alarms_.begin()->first;
}

void EventThread::add(std::shared_ptr<Adapter> adapter) {
  const std::scoped_lock lock(mutex_);
  adapters_.push_back(std::move(adapter));
  wake();
}

std::vector<std::shared_ptr<Adapter>> EventThread::adapters() const {
  const std::scoped_lock lock(mutex_);
  return adapters_;
}

std::shared_ptr<Watcher> EventThread::find(WatcherKey key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = watched_.find(key);
  return found != watched_.end() ? found->second.watcher.lock() : nullptr;
}

void EventThread::broadcast(const Adapter& adapter, EventType type, std::uint8_t port) {
  std::unique_lock lock(mutex_);
  const auto everybody = watched_;
  lock.unlock();
  for (const auto& [key, watched] : everybody) {
    if (const auto watcher = watched.watcher.lock()) {
      watcher->on_adapter_event(adapter, type, port);
    }
  }
}

void EventThread::run_once() {
  const auto open_adapters = adapters();
  std::vector<pollfd> descriptors;
  for (const auto& adapter : open_adapters) {
    for (const int descriptor : adapter->descriptors()) {
      descriptors.push_back({.fd = descriptor, .events = POLLIN, .revents = 0});
    }
  }
  descriptors.push_back({.fd = channel_->fd, .events = POLLIN, .revents = 0});
  descriptors.push_back({.fd = wake_.descriptor(), .events = POLLIN, .revents = 0});
  base::poll_until(descriptors, next_alarm());

  if (descriptors.back().revents != 0) {
    wake_.clear();
  }
  // Adapters first, and one connection event a round: why a queue pair failed comes before its disconnect.
  for (std::size_t index = 0; index < open_adapters.size(); ++index) {
    if (descriptors[2 * index].revents != 0 || descriptors[(2 * index) + 1].revents != 0) {
      open_adapters[index]->dispatch_events();
    }
  }
  if (descriptors[2 * open_adapters.size()].revents != 0) {
    dispatch_cm_event();
  }
  drop_removed_adapters();
  ring_alarms();
}

void EventThread::dispatch_cm_event() {
  WatcherKey key{};
  CmEvent event;
  if (!take_cm_event(*channel_, key, event)) {
    return;
  }
  // Destroying a request that nobody takes rejects it.
  if (const auto watcher = find(key)) {
    watcher->on_cm_event(std::move(event));
  }
}

void EventThread::drop_removed_adapters() {
  for (const auto& adapter : adapters()) {
    if (!adapter->is_removed()) {
      continue;
    }
    base::log(LogLevel::error, "device {} has been removed", adapter->description().name);
    broadcast(*adapter, EventType::device_removed, 0);
    // librdmacm closes its own handle on a device only when it lists them, and the kernel may be waiting.
    if (const auto no_forks = base::block_forks(); ibv_context** list = library().rdma_get_devices(nullptr)) {
      library().rdma_free_devices(list);
    }
    const std::scoped_lock lock(mutex_);
    std::erase(adapters_, adapter);
  }
}

void EventThread::ring_alarms() {
  const Deadline now = Clock::now();
  std::unique_lock lock(mutex_);
  while (!alarms_.empty() && alarms_.begin()->first <= now) {
    const WatcherKey key = alarms_.begin()->second;
    move_alarm(key, watched_.at(key), Deadline::max());
    lock.unlock();
    if (const auto watcher = find(key)) {
      watcher->on_alarm();
    }
    lock.lock();
  }
}

}  // namespace verbena::hardware
