#include "provider/hardware/adapter.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <optional>
#include <utility>

#include "base/cancellation.hpp"
#include "base/logging.hpp"
#include "provider/hardware/completion_queue.hpp"
#include "provider/hardware/event_thread.hpp"
#include "provider/hardware/memory.hpp"
#include "provider/hardware/queue_pair.hpp"
#include "provider/hardware/queue_set.hpp"
#include "provider/hardware/shared_receive_queue.hpp"

namespace verbena::hardware {
namespace {

constexpr const char* device_files = "/dev/infiniband";

ibv_device_attr query_device(ibv_context& context) {
  ibv_device_attr attributes{};
  check_verb(library().ibv_query_device(&context, &attributes), "query an RDMA device");
  return attributes;
}

ibv_port_attr query_port(ibv_context& context, std::uint8_t number) {
  // The exported function fills in the start of the structure, which has all the fields read here.
  ibv_port_attr attributes{};
  check_verb(
      library().ibv_query_port(&context, number, reinterpret_cast<_compat_ibv_port_attr*>(&attributes)),
      "query an RDMA port");
  return attributes;
}

provider::DeviceDescription describe_adapter(ibv_context& context) {
  const ibv_device_attr device = query_device(context);
  const ibv_port_attr port = query_port(context, 1);
  const bool iwarp = context.device->transport_type == IBV_TRANSPORT_IWARP;
  const DeviceKind otherwise =
      port.link_layer == IBV_LINK_LAYER_ETHERNET ? DeviceKind::roce : DeviceKind::infiniband;
  const auto count = [](int value) { return static_cast<std::uint32_t>(std::max(value, 0)); };
  return {.name = context.device->name,
          .kind = iwarp ? DeviceKind::iwarp : otherwise,
          .limits = {.max_region_size = device.max_mr_size,
                     .max_message_size = std::min(port.max_msg_sz, provider::max_message_size),
                     .max_regions = count(device.max_mr),
                     .max_queue_pairs = count(device.max_qp),
                     .max_requests = count(device.max_qp_wr - static_cast<int>(probe_slots)),
                     .max_elements = count(device.max_sge),
                     .max_read_elements = count(std::max(device.max_sge_rd, 1)),
                     .max_completions = count(device.max_cqe),
                     .max_shared_receives = device.max_srq > 0 ? count(device.max_srq_wr) : 0,
                     .max_initiator_depth = count(device.max_qp_init_rd_atom),
                     .max_responder_resources = count(device.max_qp_rd_atom),
                     .completion_vectors = count(context.num_comp_vectors)},
          .capabilities = {.atomics = device.atomic_cap != IBV_ATOMIC_NONE,
                           .immediate_data = !iwarp,
                           .receiver_not_ready_retry = !iwarp,
                           .iwarp_framing = iwarp,
                           .read_needs_remote_write = iwarp,
                           .confirms_delivery = !iwarp,
                           .pins_memory = true}};
}

/// Keeps two threads from opening one device twice.
struct AdapterOpening {
  std::mutex mutex;
  Deadline none_until;  // Looking can make the kernel search for modules, so finding none holds for a while.
};

std::shared_ptr<Adapter> find_or_open(ibv_device& device) {
  EventThread& events = EventThread::instance();
  for (const auto& adapter : events.adapters()) {
    if (adapter->native_handle()->device == &device && !adapter->is_removed()) {
      return adapter;
    }
  }
  auto adapter = base::make_owned<Adapter>(
      own(library().ibv_open_device(&device), fmt::format("open device {}", std::data(device.name))));
  events.add(adapter);
  return adapter;
}

/// Amazon's EFA and Cisco's usNIC have none.
bool has_connections(const ibv_device& device) noexcept {
  return device.transport_type == IBV_TRANSPORT_IB || device.transport_type == IBV_TRANSPORT_IWARP;
}

[[noreturn]] void throw_no_device() {
  throw Error(Errc::unsupported, "find an RDMA device", "this machine has no RDMA device",
              "load the adapter's driver and install ibverbs-providers, or allow the shm or tcp transport");
}

/// Null if `object` is being destroyed. Its destructor cannot finish before the event is acknowledged.
template <typename Object>
std::shared_ptr<Object> share(Object& object) {
  return std::static_pointer_cast<Object>(object.weak_from_this().lock());
}

}  // namespace

std::vector<std::shared_ptr<Adapter>> Adapter::list() {
  const Library& verbs = library();
  auto& opening = base::per_process<AdapterOpening>();
  const std::scoped_lock lock(opening.mutex);
  if (Clock::now() < opening.none_until) {
    throw_no_device();
  }
  const base::OpeningScope scope;
  int count = 0;
  const Native<ibv_device*> devices(verbs.ibv_get_device_list(&count));
  // Under `verbena run` that is the software device, which is better used directly.
  if (!devices || count == 0 || std::string_view(devices.get()[0]->name) == "verbena0") {
    opening.none_until = Clock::now() + std::chrono::seconds(1);
    throw_no_device();
  }
  std::vector<std::shared_ptr<Adapter>> adapters;
  std::optional<Error> failure;
  for (ibv_device* device : std::span(devices.get(), static_cast<std::size_t>(count))) {
    try {
      if (has_connections(*device)) {
        adapters.push_back(find_or_open(*device));
      }
    } catch (const Error& error) {
      base::log(LogLevel::warning, "{}", error.what());
      failure = error;
    }
  }
  if (failure && adapters.empty()) {
    throw Error(Errc::unsupported, failure->operation(), failure->cause(),
                failure->remedy().empty() ? "give this user access to /dev/infiniband" : failure->remedy());
  }
  if (adapters.empty()) {
    throw Error(Errc::unsupported, "find an RDMA device",
                "no RDMA device of this machine has reliable connections", "allow the shm or tcp transport");
  }
  return adapters;
}

std::shared_ptr<Adapter> Adapter::of(const rdma_cm_id& id) {
  const std::scoped_lock lock(base::per_process<AdapterOpening>().mutex);
  const base::OpeningScope scope;
  return find_or_open(*id.verbs->device);
}

Adapter::Adapter(Native<ibv_context> context)
    : Device(describe_adapter(*context)), context_(std::move(context)), quirks_(quirks_of(*context_)) {
  make_non_blocking(context_->async_fd);
  if (quirks_.rings_by_system_call) {
    guard_doorbell(*context_);
  }
  if (quirks_.mistakes_an_offset) {
    // This queue covers that offset.
    constexpr int one_mebibyte_of_completions = 32768;
    placeholder_.reset(
        library().ibv_create_cq(context_.get(), one_mebibyte_of_completions, nullptr, nullptr, 0));
  }
  if (quirks_.leaves_silently) {
    // The one sign of it is that the device file goes.
    deletions_ = base::Descriptor::try_open([] { return ::inotify_init1(IN_NONBLOCK | IN_CLOEXEC); });
    if (::inotify_add_watch(deletions_.get(), device_files, IN_DELETE) < 0) {
      base::log(LogLevel::warning, "the removal of device {} would go unnoticed: inotify is unavailable",
                description().name);
    }
  }
}

std::vector<PortInfo> Adapter::ports() const {
  std::vector<PortInfo> ports(query_device(*context_).phys_port_cnt);
  std::uint8_t number = 0;
  for (PortInfo& port : ports) {
    const ibv_port_attr native = query_port(*context_, ++number);
    port = {.number = number,
            .active = native.state == IBV_PORT_ACTIVE,
            .link_layer = native.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand",
            .mtu = 128U << static_cast<unsigned>(native.active_mtu),
            .max_message_size = std::min(native.max_msg_sz, provider::max_message_size)};
  }
  return ports;
}

std::uint32_t Adapter::max_message_size(std::uint8_t port) const {
  return std::min(query_port(*context_, port).max_msg_sz, provider::max_message_size);
}

std::shared_ptr<provider::ProtectionDomain> Adapter::create_protection_domain() {
  return base::make_owned<Domain>(shared_from_this());
}

std::shared_ptr<provider::CompletionChannel> Adapter::create_completion_channel() {
  return base::make_owned<CompletionChannel>(shared_from_this());
}

std::shared_ptr<provider::CompletionQueue> Adapter::create_completion_queue(
    provider::CompletionQueueSetup setup) {
  return base::make_owned<CompletionQueue>(shared_from_this(), std::move(setup));
}

std::shared_ptr<provider::QueueSet> Adapter::create_queue_set() { return base::make_owned<QueueSet>(); }

std::shared_ptr<provider::SharedReceiveQueue> Adapter::create_shared_receive_queue(
    std::shared_ptr<provider::ProtectionDomain> domain, const SharedReceiveQueueLimits& limits) {
  return SharedReceiveQueue::create(std::move(domain), limits);
}

void Adapter::mark_removed() noexcept {
  removed_.store(true);
  EventThread::instance().wake();
}

void Adapter::dispatch_events() {
  std::unique_lock lock(events_mutex_);
  const bool is_alive = read_events();
  const auto reactions = std::exchange(reactions_, {});
  lock.unlock();
  for (const auto& react : reactions) {
    react();
  }
  if (!is_alive || has_lost_its_file()) {
    mark_removed();
  }
}

// The caller may be the event thread, or hold a lock that it needs, so it reads the events itself.
void Adapter::await_last_wqe(const QueuePair& queue_pair) noexcept try {
  constexpr std::chrono::milliseconds longest_wait{100};
  constexpr std::chrono::milliseconds between_looks{1};  // Another thread may take the event.
  const Deadline deadline = Clock::now() + longest_wait;
  while (last_wqe_events_.load() != LastWqeEvents::missing && !is_removed()) {
    if (const std::scoped_lock lock(events_mutex_); !read_events() || !reactions_.empty()) {
      EventThread::instance().wake();
    }
    if (queue_pair.has_reached_last_wqe()) {
      return;
    }
    if (Clock::now() >= deadline) {
      auto unknown = LastWqeEvents::unknown;
      last_wqe_events_.compare_exchange_strong(unknown, LastWqeEvents::missing);
      return;
    }
    base::wait_readable(context_->async_fd, Clock::now() + between_looks);
  }
} catch (const std::exception& error) {
  base::log(LogLevel::warning, "a shared receive may go unreported: {}", error.what());
}

bool Adapter::read_events() {
  ibv_async_event event{};
  while (library().ibv_get_async_event(context_.get(), &event) == 0) {
    take(event);
  }
  return errno == EAGAIN;
}

bool Adapter::has_lost_its_file() const {
  std::array<char, sizeof(inotify_event) + NAME_MAX + 1> unread{};
  return deletions_ && base::uncancelled(::read, deletions_.get(), unread.data(), unread.size()) > 0 &&
         ::access(fmt::format("{}/{}", device_files, std::data(context_->device->dev_name)).c_str(), F_OK) !=
             0;
}

void Adapter::take(ibv_async_event& event) {
  const ibv_event_type type = event.event_type;
  const auto acknowledged = [&event](auto owner) {
    library().ibv_ack_async_event(&event);
    return owner;
  };
  base::log(LogLevel::debug, "device {} reports: {}", description().name, library().ibv_event_type_str(type));
  switch (type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
      if (auto queue_pair = acknowledged(share(QueuePair::of(*event.element.qp)))) {
        reactions_.emplace_back(
            [queue_pair = std::move(queue_pair), type] { queue_pair->on_async_event(type); });
      }
      break;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      last_wqe_events_.store(LastWqeEvents::raised);
      QueuePair::of(*event.element.qp).on_last_wqe();
      library().ibv_ack_async_event(&event);
      break;
    case IBV_EVENT_CQ_ERR:
      if (auto queue = acknowledged(share(*static_cast<CompletionQueue*>(event.element.cq->cq_context)))) {
        reactions_.emplace_back([queue = std::move(queue)] { queue->on_overflow(); });
      }
      break;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      static_cast<const SharedReceiveQueue*>(event.element.srq->srq_context)->low_water().raise();
      library().ibv_ack_async_event(&event);
      break;
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
      reactions_.emplace_back(
          [this, type, port = acknowledged(static_cast<std::uint8_t>(event.element.port_num))] {
            EventThread::broadcast(
                *this, type == IBV_EVENT_PORT_ERR ? EventType::port_down : EventType::port_up, port);
          });
      break;
    case IBV_EVENT_DEVICE_FATAL:
      mark_removed();
      [[fallthrough]];
    default:  // A shared receive queue that fails takes its queue pairs with it, and each has an event.
      library().ibv_ack_async_event(&event);
  }
}

}  // namespace verbena::hardware
