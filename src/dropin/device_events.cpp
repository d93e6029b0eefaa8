#include "dropin/device_events.hpp"

#include <map>
#include <mutex>
#include <set>

#include "dropin/objects.hpp"

namespace verbena::dropin {
namespace {

struct DeviceWatchers {
  std::mutex mutex;
  std::set<Context*> contexts;
  std::map<Channel*, const Adapter*> channels;
};

template <typename Change>
void change_watchers(Change change) {
  DeviceWatchers& watchers = base::per_process<DeviceWatchers>();
  const std::scoped_lock lock(watchers.mutex);
  change(watchers);
}

}  // namespace

void watch_device(Context& context) {
  change_watchers([&](DeviceWatchers& watchers) { watchers.contexts.insert(&context); });
}

void unwatch_device(Context& context) noexcept {
  change_watchers([&](DeviceWatchers& watchers) { watchers.contexts.erase(&context); });
}

void watch_device(Channel& channel, const Adapter& adapter) {
  change_watchers([&](DeviceWatchers& watchers) { watchers.channels.emplace(&channel, &adapter); });
}

void unwatch_device(Channel& channel) noexcept {
  change_watchers([&](DeviceWatchers& watchers) { watchers.channels.erase(&channel); });
}

// On a removal the kernel gives each context DEVICE_FATAL, and then closes its files for events.
void report_device_event(const Adapter& adapter, software::DeviceEvent event) {
  using software::DeviceEvent;
  if (event == DeviceEvent::address_change) {
    return;
  }
  adapter.port().times_down += event == DeviceEvent::port_down ? 1 : 0;
  const bool is_of_port = event == DeviceEvent::port_down || event == DeviceEvent::port_up;
  const ibv_event_type type = !is_of_port                       ? IBV_EVENT_DEVICE_FATAL
                              : event == DeviceEvent::port_down ? IBV_EVENT_PORT_ERR
                                                                : IBV_EVENT_PORT_ACTIVE;
  change_watchers([&](DeviceWatchers& watchers) {
    for (Context* const context : watchers.contexts) {
      if (context->adapter == &adapter) {
        context->raise(context->device_events,
                       {.element = {.port_num = is_of_port ? port_number : 0}, .event_type = type});
      }
      if (context->adapter == &adapter && event == DeviceEvent::removal) {
        context->events.close();
      }
    }
    for (const auto& [channel, its_adapter] : watchers.channels) {
      if (its_adapter == &adapter && event == DeviceEvent::removal) {
        channel->events->close();
      }
    }
  });
}

}  // namespace verbena::dropin
