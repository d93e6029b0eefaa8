#include "provider/software/device.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/barriers.hpp"
#include "base/immortal.hpp"
#include "base/thread.hpp"
#include "provider/software/memory/domain.hpp"
#include "provider/software/queue_pair/observed_queue.hpp"
#include "provider/software/queue_pair/queue_set.hpp"
#include "provider/software/shm/shm_link.hpp"

namespace verbena::software {
namespace {

constexpr DeviceLimits software_limits{.max_region_size = std::uint64_t{1} << 46U,
                                       .max_message_size = provider::max_message_size,
                                       .max_regions = KeyTable::max_keys,
                                       .max_queue_pairs = 1U << 24U,
                                       .max_requests = 1U << 16U,
                                       .max_elements = max_elements,
                                       .max_read_elements = max_elements,
                                       .max_completions = 1U << 24U,
                                       .max_shared_receives = 1U << 20U,
                                       .max_initiator_depth = 128,
                                       .max_responder_resources = 128,
                                       .completion_vectors = 1};

struct DevicesOfProcess {
  std::mutex mutex;
  std::vector<std::shared_ptr<Device>> all;
};

/// Destroying a queue pair waits for nobody. So it is here that all their peers are waited for, together.
struct WaitAtExit {
  WaitAtExit() noexcept {
    static_cast<void>(std::atexit([] {
      DevicesOfProcess& devices = base::per_process<DevicesOfProcess>();
      base::poll_with_backoff(Clock::now() + Link::settling_time, [&] {
        const std::scoped_lock lock(devices.mutex);
        return std::ranges::all_of(devices.all, [](const auto& device) { return device->unsettled == 0; });
      });
    }));
  }
};

}  // namespace

std::shared_ptr<Device> Device::create(const Description& description, const Seams& seams) {
  base::register_for_remote_fences();  // It is quicker while the device thread has not started.
  base::immortal<WaitAtExit>();
  DevicesOfProcess& devices = base::per_process<DevicesOfProcess>();
  std::unique_lock lock(devices.mutex);
  std::shared_ptr<Device> device = devices.all.emplace_back(base::make_owned<Device>(description, seams));
  lock.unlock();
  seams.tell(happening::DeviceMade{});
  return device;
}

std::vector<std::shared_ptr<Device>> Device::all() {
  DevicesOfProcess& devices = base::per_process<DevicesOfProcess>();
  const std::scoped_lock lock(devices.mutex);
  return devices.all;
}

Device::Device(const Description& description, const Seams& seams)
    : DeviceCore({.name = description.name,
                  .kind = DeviceKind::software,
                  .limits = software_limits,
                  .capabilities = shm::capabilities},
                 seams),
      network_(description.network),
      is_of_cpp_api_(description.is_of_cpp_api),
      on_event_(description.on_event),
      switchboard_(*this, [this](Session& session,
                                 Session::Delivery delivery) { deliver(session, std::move(delivery)); }),
      port_(switchboard_, network_, description.is_addressed),
      manager_(port_) {}

void Device::admit(const char* call) const {
  if (!is_of_cpp_api_) {
    return;
  }
  if (is_lost()) {
    throw Error(Errc::device_failure, "use device " + description().name, "it has been removed");
  }
  Gate* const gate = seams().gate;
  if (const int number = gate != nullptr ? gate->admit(call) : 0; number != 0) {
    throw base::errno_error(number, std::string("call ") + call);
  }
}

// A listener on a wildcard takes requests for every device, so any manager may have ids of this one.
bool Device::has_ids() const {
  return std::ranges::any_of(all(), [this](const std::shared_ptr<Device>& home) {
    const auto held = home->lock();
    return home->manager_.has_ids_of(*this);
  });
}

void Device::undergo(DeviceEvent event) {
  is_port_down = event == DeviceEvent::port_down || (is_port_down && event != DeviceEvent::port_up);
  has_failed = has_failed || event == DeviceEvent::failure;
  is_removed = is_removed || event == DeviceEvent::removal;
  for (const std::shared_ptr<Device>& home : all()) {
    const auto held = home->lock();
    home->manager_.undergo(*this, event);
  }
  if (event == DeviceEvent::failure || event == DeviceEvent::removal) {
    const auto held = lock();
    for (const std::uint32_t number : port_.numbers()) {
      port_.disconnect(number);
      event == DeviceEvent::failure ? port_.find(number)->flush(std::nullopt) : port_.find(number)->abandon();
    }
  }
  if (on_event_) {
    on_event_(event);
  }
}

// The queue pairs come first, since on a wire what a peer has sent arrives before its disconnect.
void Device::follow_partitions() {
  const std::vector<std::shared_ptr<Device>> devices = all();
  for (const std::shared_ptr<Device>& device : devices) {
    const auto held = device->lock();
    device->port_.follow_partitions();
  }
  for (const std::shared_ptr<Device>& device : devices) {
    const auto held = device->lock();
    device->manager_.follow_partitions();
  }
}

void Device::deliver(Session& session, Session::Delivery delivery) {
  if (auto* const message = std::get_if<message::Management>(&delivery.message)) {
    manager_.deliver(session, std::move(*message));
  } else {
    port_.deliver(session, std::move(delivery));
  }
}

std::vector<PortInfo> Device::ports() const {
  return {{.number = 1,
           .active = is_working(),
           .link_layer = "software",
           .max_message_size = provider::max_message_size}};
}

std::shared_ptr<provider::ProtectionDomain> Device::create_protection_domain() {
  admit("ibv_alloc_pd");
  return base::make_owned<Domain>(shared_from_this());
}

std::shared_ptr<provider::CompletionChannel> Device::create_completion_channel() {
  admit("ibv_create_comp_channel");
  return base::make_owned<CompletionChannel>(shared_from_this());
}

std::shared_ptr<provider::CompletionQueue> Device::create_completion_queue(
    provider::CompletionQueueSetup setup) {
  admit("ibv_create_cq");
  return make_completion_queue(shared_from_this(), std::move(setup));
}

std::shared_ptr<provider::QueueSet> Device::create_queue_set() {
  return base::make_owned<QueueSet>(shared_from_this());
}

std::shared_ptr<provider::SharedReceiveQueue> Device::create_shared_receive_queue(
    std::shared_ptr<provider::ProtectionDomain> domain, const SharedReceiveQueueLimits& limits) {
  admit("ibv_create_srq");
  return base::make_owned<SharedReceiveQueue>(std::move(domain), limits);
}

}  // namespace verbena::software
