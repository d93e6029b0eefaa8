// Event channels, and the life of an id.

#include <deque>

#include "dropin/cm/id.hpp"

namespace verbena::dropin {
namespace {

struct SharedDevice {
  SharedDevice() {
    ibv_device** devices = ibv_get_device_list(nullptr);
    context = devices != nullptr ? ibv_open_device(devices[0]) : nullptr;
    ibv_free_device_list(devices);
    domain = context != nullptr ? ibv_alloc_pd(context) : nullptr;
    if (domain == nullptr) {
      decline(errno, "the device did not open");
    }
  }

  ibv_context* context;
  ibv_pd* domain;
};

/// Programs such as rping destroy a channel while their event thread is on its way back into
/// rdma_get_cm_event(). So the structures of the latest stay, and that thread waits as if it had been in
/// time.
struct DestroyedChannels {
  static constexpr std::size_t most = 16;

  std::deque<std::unique_ptr<CmChannel>> latest;
};

rdma_event_channel* create_channel() {
  auto channel = std::make_unique<CmChannel>();
  channel->events = base::make_owned<CmEvents>();
  channel->fd = channel->events->descriptor();
  return channel.release();
}

}  // namespace

ibv_context* shared_context() { return base::per_process<SharedDevice>().context; }
ibv_pd* default_domain() { return base::per_process<SharedDevice>().domain; }

CmEvent::CmEvent(Id& about, rdma_cm_event_type type, int its_status) : rdma_cm_event(), source(&about) {
  id = &about;
  event = type;
  status = its_status;
}

void CmEvent::set_private_data(const PrivateData& given, std::size_t size) noexcept {
  const std::size_t length = std::min(given.size(), bytes.size());
  std::copy_n(given.bytes().begin(), length, bytes.begin());
  param.conn.private_data = bytes.data();  // `param.ud` starts in the same way.
  param.conn.private_data_len = static_cast<std::uint8_t>(std::max(length, size));
}

Id& Id::create(rdma_event_channel* channel, void* context, rdma_port_space space) {
  const auto id = base::make_owned<Id>();
  id->context = context;
  id->ps = space;
  id->qp_type = id->is_datagram() ? IBV_QPT_UD : IBV_QPT_RC;
  software::device_thread().add(*id);
  try {
    id->use_channel(channel);
  } catch (...) {
    id->destroy();
    software::device_thread().remove(*id);
    throw;
  }
  return *id;
}

void Id::use_channel(rdma_event_channel* chosen) {
  rdma_event_channel* const next = chosen != nullptr ? chosen : create_channel();
  const std::shared_ptr<CmEvents> earlier = std::exchange(events, own<CmChannel>(next).events);
  channel = next;
  rdma_destroy_event_channel(std::exchange(own_channel, chosen != nullptr ? nullptr : next));
  if (earlier) {
    for (std::unique_ptr<CmEvent>& waiting : earlier->withdraw(*this)) {
      if (waiting->id != this) {
        of(*waiting->id).use_channel(chosen);
      }
      raise(std::move(waiting));
    }
  }
}

void Id::raise(std::unique_ptr<CmEvent> raised) noexcept {
  base::log(LogLevel::debug, "event {}, status {}", rdma_event_str(raised->event), raised->status);
  events->push(*this, std::move(raised));
}

void Id::later(const std::weak_ptr<Client>& id, std::function<void(Id&)> step) {
  software::device_thread().post([id, step = std::move(step)] {
    const auto lock = lock_control();
    if (const auto alive = std::static_pointer_cast<Id>(id.lock());
        alive && alive->stage != Stage::destroyed) {
      step(*alive);
    }
  });
}

void Id::expect(Stage wanted, const char* otherwise) const {
  if (stage != wanted) {
    refuse(EINVAL, "{}", otherwise);
  }
}

void Id::destroy() noexcept {
  stage = Stage::destroyed;
  if (listener) {
    listener->close();
  }
  hang_up(*this);
  if (events) {
    for (const std::unique_ptr<CmEvent>& waiting : events->withdraw(*this)) {
      if (waiting->id != this) {  // A request that the program never saw.
        of(*waiting->id).destroy();
        software::device_thread().remove(of(*waiting->id));
      }
    }
  }
  rdma_destroy_event_channel(std::exchange(own_channel, nullptr));
}

int await_outcome(rdma_cm_id* native) {
  if (Id::of(*native).own_channel == nullptr) {
    return 0;
  }
  if (native->event != nullptr) {
    rdma_ack_cm_event(std::exchange(native->event, nullptr));
  }
  if (rdma_get_cm_event(native->channel, &native->event) != 0) {
    return -1;
  }
  if (native->event->status == 0) {
    return 0;
  }
  errno = native->event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(native->event->status);
  return -1;
}

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
  return value_call("rdma_create_event_channel", create_channel);
}

void rdma_destroy_event_channel(rdma_event_channel* native) {
  if (native == nullptr || CmChannel::of(*native).stamp.is_inherited()) {
    return;
  }
  status_call("rdma_destroy_event_channel", [&] {
    const auto lock = lock_control();
    std::unique_ptr<CmChannel> channel(&CmChannel::of(*native));
    channel->events.reset();
    auto& latest = base::per_process<DestroyedChannels>().latest;
    latest.push_back(std::move(channel));
    if (latest.size() > DestroyedChannels::most) {
      latest.pop_front();
    }
  });
}

int rdma_get_cm_event(rdma_event_channel* native, rdma_cm_event** event) {
  std::shared_ptr<CmEvents> events;
  if (status_call("rdma_get_cm_event", [&] {
        required(event);
        const auto lock = lock_control();
        events = own<CmChannel>(native).events;
      }) != 0) {
    return -1;
  }
  if (!events) {
    return ::pause();
  }
  std::optional<std::unique_ptr<CmEvent>> taken = events->take();
  if (taken) {
    *event = taken->release();
  }
  return taken ? 0 : -1;
}

int rdma_ack_cm_event(rdma_cm_event* native) {
  return system_call("rdma_ack_cm_event", [&] {
    const std::unique_ptr<CmEvent> event(&static_cast<CmEvent&>(required(native)));
    if (!event->source->stamp.is_inherited()) {
      event->source->acknowledge(1);
    }
  });
}

const char* rdma_event_str(rdma_cm_event_type type) {
  constexpr std::array names{
      "RDMA_CM_EVENT_ADDR_RESOLVED",  "RDMA_CM_EVENT_ADDR_ERROR",      "RDMA_CM_EVENT_ROUTE_RESOLVED",
      "RDMA_CM_EVENT_ROUTE_ERROR",    "RDMA_CM_EVENT_CONNECT_REQUEST", "RDMA_CM_EVENT_CONNECT_RESPONSE",
      "RDMA_CM_EVENT_CONNECT_ERROR",  "RDMA_CM_EVENT_UNREACHABLE",     "RDMA_CM_EVENT_REJECTED",
      "RDMA_CM_EVENT_ESTABLISHED",    "RDMA_CM_EVENT_DISCONNECTED",    "RDMA_CM_EVENT_DEVICE_REMOVAL",
      "RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR", "RDMA_CM_EVENT_ADDR_CHANGE",
      "RDMA_CM_EVENT_TIMEWAIT_EXIT"};
  return raw_value(type) < names.size() ? names[raw_value(type)] : "UNKNOWN EVENT";
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** made, void* context, rdma_port_space space) {
  return system_call("rdma_create_id", [&] {
    if (const unsigned number = raw_value(space);
        number != RDMA_PS_TCP && number != RDMA_PS_UDP && number != RDMA_PS_IB && number != RDMA_PS_IPOIB) {
      refuse(EINVAL, "{:#x} is no port space", number);
    }
    rdma_cm_id*& result = required(made);
    const auto lock = lock_control();
    result = &Id::create(channel, context, space);
  });
}

int rdma_destroy_id(rdma_cm_id* native) {
  return system_call("rdma_destroy_id", [&] {
    Id& id = Id::of(required(native));
    if (id.stamp.is_inherited()) {
      return;
    }
    if (id.event != nullptr) {
      rdma_ack_cm_event(std::exchange(id.event, nullptr));
    }
    auto lock = lock_control();
    id.destroy();
    lock.unlock();
    id.wait_for_acknowledgements("rdma_destroy_id");
    software::device_thread().remove(id);
  });
}

int rdma_migrate_id(rdma_cm_id* native, rdma_event_channel* channel) {
  return system_call("rdma_migrate_id", [&] {
    Id& id = own<Id>(native);
    if (id.own_channel != nullptr && channel == nullptr) {
      refuse(EINVAL, "the id has no channel already");
    }
    if (id.event != nullptr) {
      rdma_ack_cm_event(std::exchange(id.event, nullptr));
    }
    auto lock = lock_control();
    id.use_channel(channel);
    lock.unlock();
    id.wait_for_acknowledgements("rdma_migrate_id");
  });
}

ibv_context** rdma_get_devices(int* count) {
  return value_call("rdma_get_devices", [&] {
    auto* list = new ibv_context*[2]{shared_context(), nullptr};
    if (count != nullptr) {
      *count = 1;
    }
    return list;
  });
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

}  // extern "C"

}  // namespace verbena::dropin
