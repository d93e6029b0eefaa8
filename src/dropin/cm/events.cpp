// Event channels, and the life of an id.

#include <deque>

#include "dropin/cm/id.hpp"

namespace verbena::dropin {
namespace {

struct SharedContexts {
  SharedContexts() {
    for (Adapter& adapter : Adapter::all()) {
      if (adapter.device().is_lost()) {
        domains.push_back(nullptr);
        continue;
      }
      ibv_context* const context = ibv_open_device(&adapter.native);
      domains.push_back(context != nullptr ? ibv_alloc_pd(context) : nullptr);
      if (domains.back() == nullptr) {
        decline(errno, "the device did not open");
      }
      observe(software::happening::Unmade{Domain::of(*domains.back()).domain.get()});
    }
  }

  std::vector<ibv_pd*> domains;
};

struct CmChannel : Behind<CmChannel, rdma_event_channel> {
  std::shared_ptr<CmEvents> events;  // Null once it is destroyed. Guarded by the mutex below.
};

/// Programs such as rping destroy a channel while their event thread is on its way back into
/// rdma_get_cm_event(). So the structures of the latest stay, and that thread waits as if it had been in
/// time.
struct DestroyedChannels {
  static constexpr std::size_t most = 16;

  std::mutex mutex;
  std::deque<std::unique_ptr<CmChannel>> latest;
};

std::shared_ptr<CmEvents> events_of(rdma_event_channel* channel) {
  const CmChannel& own_channel = own<CmChannel>(channel);
  const std::scoped_lock lock(base::per_process<DestroyedChannels>().mutex);
  return own_channel.events;
}

void destroy_channel(rdma_event_channel* native) {
  std::unique_ptr<CmChannel> channel(&CmChannel::of(*native));
  DestroyedChannels& destroyed = base::per_process<DestroyedChannels>();
  const std::scoped_lock lock(destroyed.mutex);
  channel->events.reset();
  destroyed.latest.push_back(std::move(channel));
  if (destroyed.latest.size() > DestroyedChannels::most) {
    destroyed.latest.pop_front();
  }
}

// On iWARP the manager drives the queue pair, which must then be of its own device.
software::DeviceCore* device_serving(const SocketAddress& address) {
  const Adapter* const serving = Adapter::serving(address);
  return serving != nullptr && !serving->is_iwarp() ? &serving->device() : nullptr;
}

software::CmId::Setup setup_for(const Adapter& adapter, rdma_port_space space) {
  using software::PortSpace;
  const unsigned number = raw_value(space);
  if (number != RDMA_PS_TCP && number != RDMA_PS_UDP && number != RDMA_PS_IB && number != RDMA_PS_IPOIB) {
    refuse(EINVAL, "{:#x} is no port space", number);
  }
  const PortSpace of_connections = adapter.is_iwarp() ? PortSpace::tcp : PortSpace::rdma;
  return {.space = space == RDMA_PS_TCP   ? of_connections
                   : space == RDMA_PS_UDP ? PortSpace::datagram
                   : space == RDMA_PS_IB  ? PortSpace::infiniband
                                          : PortSpace::ipoib,
          .options = {.transports = adapter.device().network().is_open()
                                        ? TransportSet{Transport::shm, Transport::tcp}
                                        : Transport::shm,
                      .reuse_address = adapter.is_iwarp()},
          .is_patient = true,
          .device_serving = adapter.is_iwarp() ? nullptr : device_serving};
}

rdma_event_channel* create_channel() {
  auto channel = std::make_unique<CmChannel>();
  channel->events = base::make_owned<CmEvents>();
  channel->fd = channel->events->descriptor();
  return channel.release();
}

}  // namespace

ibv_pd* default_domain(const Adapter& adapter) {
  ibv_pd* const domain = base::per_process<SharedContexts>().domains[adapter.index];
  if (domain == nullptr) {
    decline(ENODEV, "the device had gone before it was opened");
  }
  return domain;
}
ibv_context* shared_context(const Adapter& adapter) { return default_domain(adapter)->context; }

CmEvent::CmEvent(Id& about, rdma_cm_event_type type, int its_status) : rdma_cm_event(), source(&about) {
  id = &about;
  event = type;
  status = its_status;
}

void CmEvent::set_private_data(const PrivateData& given, std::size_t size) noexcept {
  const std::size_t length = std::min(given.size(), bytes.size());
  std::copy_n(given.bytes().begin(), length, bytes.begin());
  param.conn.private_data_len =
      static_cast<std::uint8_t>(std::max(length, Id::of(*id).adapter->is_iwarp() ? 0 : size));
  // `param.ud` starts in the same way.
  param.conn.private_data = param.conn.private_data_len != 0 ? bytes.data() : nullptr;
}

Id::Id(const Adapter& its_adapter, std::unique_ptr<software::CmId> its_core, rdma_event_channel* chosen,
       void* its_context, rdma_port_space space)
    : adapter(&its_adapter), core(std::move(its_core)) {
  context = its_context;
  ps = space;
  qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
  core->set_handler([this](software::CmEvent raised) { on_event(*this, std::move(raised)); });
  use_channel(chosen);
}

void Id::move_to(const Adapter& chosen) {
  auto earlier_lock = lock();
  const ConnectionOptions options = core->setup().options;
  earlier_lock.unlock();

  software::CmId::Setup setup = setup_for(chosen, ps);
  setup.options.traffic_class = options.traffic_class;
  setup.options.ipv6_only = options.ipv6_only;
  setup.options.reuse_address |= options.reuse_address && !home->is_iwarp();
  auto next_lock = chosen.device().lock();
  auto next = std::make_unique<software::CmId>(chosen.device().manager(), setup);
  next->set_handler([this](software::CmEvent raised) { on_event(*this, std::move(raised)); });
  next_lock.unlock();

  earlier_lock.lock();
  core = std::move(next);
  adapter = home = &chosen;
}

void Id::use_channel(rdma_event_channel* chosen) {
  rdma_event_channel* const next = chosen != nullptr ? chosen : create_channel();
  std::shared_ptr<CmEvents> earlier = events_of(next);
  if (!earlier) {
    refuse(EBADF, "the event channel has been destroyed");
  }
  earlier.swap(events);
  channel = next;
  rdma_destroy_event_channel(std::exchange(own_channel, chosen != nullptr ? nullptr : next));
  if (earlier) {
    for (auto& [source, waiting] : earlier->withdraw(*this)) {
      if (waiting->id != this) {
        of(*waiting->id).use_channel(chosen);
      }
      events->push(*this, std::move(waiting));
    }
  }
}

void Id::raise(std::unique_ptr<CmEvent> raised) {
  observe_event(rdma_event_str(raised->event), raised->status);
  events->push(*this, std::move(raised));
}

// On an adapter, a peer takes far longer to hang up than a program that spins takes to poll the last
// completions. Here it may hang up between that program's poll and its look at the channel, and the program
// would destroy the queue pair with its completions unseen, as libfabric's RxM does. So the event takes as
// long as the program needs to come round once more.
void Id::raise_after_completions(std::unique_ptr<CmEvent> raised) {
  constexpr std::chrono::milliseconds longest_delay{100};
  hidden_event.emplace(home->device(), [this](base::Reactor::Timer /*timer*/) { events->reveal(); });
  observe_event(rdma_event_str(raised->event), raised->status);
  events->push(*this, std::move(raised), CmEvents::Showing::after_next_look);
  hidden_event->set_timer(software::DeviceTimer::deadline, Clock::now() + longest_delay);
}

void Id::close() noexcept {
  core.reset();
  hidden_event.reset();
  for (const auto& [source, waiting] : events->withdraw(*this)) {
    if (waiting->id != this) {  // A request that the program never saw.
      const std::unique_ptr<Id> request(&of(*waiting->id));
      request->close();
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
  status_call("rdma_destroy_event_channel", [&] { destroy_channel(native); });
}

int rdma_get_cm_event(rdma_event_channel* native, rdma_cm_event** event) {
  std::shared_ptr<CmEvents> events;
  try {
    const base::HiddenFromSanitizer hidden;
    required(event);
    events = events_of(native);
  } catch (const std::exception&) {
    report_exception("rdma_get_cm_event");
    return -1;
  }
  if (!events) {
    return ::pause();
  }
  while (std::optional<std::unique_ptr<CmEvent>> taken = events->take()) {
    bool is_wanted = true;
    status_call("rdma_get_cm_event", [&] {
      is_wanted = prepare_event(**taken);
      describe_result("{}, status {}, id={}", rdma_event_str((*taken)->event), (*taken)->status,
                      fmt::ptr((*taken)->id));
    });
    if (is_wanted) {
      base::take_for_sanitizer(&id_calls);
      *event = taken->release();
      return 0;
    }
    rdma_ack_cm_event(taken->release());
  }
  return -1;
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
    rdma_cm_id*& result = required(made);
    const Adapter& adapter = Adapter::all().front();
    base::per_process<SharedContexts>();  // Opening is a verb, so it is not left for when the lock is held.
    const auto lock = adapter.device().lock();
    result = new Id(adapter,
                    std::make_unique<software::CmId>(adapter.device().manager(), setup_for(adapter, space)),
                    channel, context, space);
    describe_result("{}", fmt::ptr(result));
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
    describe_call("{}", fmt::ptr(native));
    auto lock = id.lock();
    id.close();
    lock.unlock();
    id.wait_for_acknowledgements("rdma_destroy_id");
    delete &id;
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
    auto lock = id.lock();
    id.use_channel(channel);
    lock.unlock();
    id.wait_for_acknowledgements("rdma_migrate_id");
  });
}

ibv_context** rdma_get_devices(int* count) {
  return value_call("rdma_get_devices", [&] {
    const std::vector<ibv_pd*>& domains = base::per_process<SharedContexts>().domains;
    auto* list = new ibv_context* [domains.size() + 1] {};
    int listed = 0;
    for (const Adapter& adapter : Adapter::all()) {
      if (domains[adapter.index] != nullptr && !adapter.port().is_removed()) {
        list[listed++] = domains[adapter.index]->context;
      }
    }
    if (count != nullptr) {
      *count = listed;
    }
    return list;
  });
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

}  // extern "C"

}  // namespace verbena::dropin
