#include "service/service.hpp"

#include <algorithm>

#include "base/fork.hpp"
#include "base/own_objects.hpp"
#include "verbs/queue_set.hpp"

namespace verbena::service {
namespace {

/// Events taken from one channel before the others get their turn.
constexpr int events_per_turn = 64;

}  // namespace

Service::Service() : Reactor("verbena-service") { deliver_at_exit(); }

Service& Service::get() { return base::per_process<Service>(); }

std::shared_ptr<Client> Service::find_client(Key key) noexcept {
  return std::dynamic_pointer_cast<service::Client>(find(key));
}

EventChannel Service::event_channel() {
  const std::scoped_lock lock(mutex_);
  if (!events_) {
    const EventChannel channel = EventChannel::create();
    serve(channel.descriptor(), [this, channel] {
      take_connection_events(channel);
      return true;
    });
    events_ = channel;
  }
  return events_;
}

void Service::take_connection_events(const EventChannel& channel) {
  for (int turn = 0; turn < events_per_turn; ++turn) {
    const std::optional<ConnectionEvent> event = channel.get_event(Clock::duration::zero());
    if (!event) {
      return;
    }
    if (const auto client = find_client((event->listener ? event->listener : event->id).context())) {
      client->on_connection_event(*event);
    }
  }
}

CompletionChannel Service::completion_channel(const Device& device) {
  const std::scoped_lock lock(mutex_);
  return resources(device).channel;
}

ProtectionDomain Service::protection_domain(const Device& device) {
  const std::scoped_lock lock(mutex_);
  DeviceResources& known = resources(device);
  if (!known.domain) {
    const base::OwnObjects own;
    known.domain = ProtectionDomain(device);
  }
  return known.domain;
}

Service::DeviceResources& Service::resources(const Device& device) {
  const auto found =
      std::ranges::find(devices_, device, [](const DeviceResources& each) { return each.channel.device(); });
  if (found != devices_.end()) {
    return *found;
  }
  devices_.reserve(devices_.size() + 1);
  const base::OwnObjects own;
  const CompletionChannel channel = verbs::open_service_channel(device);
  serve(channel.descriptor(), [this, channel] { return take_completion_events(channel); });
  return devices_.emplace_back(DeviceResources{.channel = channel});
}

/// Returns false once the device is gone. Its connections hear of that through their own events.
bool Service::take_completion_events(const CompletionChannel& channel) {
  for (int turn = 0; turn < events_per_turn; ++turn) {
    std::optional<CompletionQueue> queue;
    try {
      queue = channel.get_event(Clock::duration::zero());
    } catch (const Error&) {
      const std::scoped_lock lock(mutex_);
      std::erase_if(devices_, [&](const DeviceResources& each) { return each.channel == channel; });
      return false;
    }
    if (!queue) {
      break;
    }
    if (const auto client = find_client(queue->context())) {
      client->on_completion_event();
    }
  }
  return true;
}

}  // namespace verbena::service
