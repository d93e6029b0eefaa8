#include "verbena/cm/event_channel.hpp"

#include "cm/connection_state.hpp"
#include "cm/event_queue.hpp"
#include "provider/internals.hpp"

namespace verbena {

using detail::Internals;

std::string_view to_string(EventType type) noexcept {
  switch (type) {
    case EventType::address_resolved:
      return "address_resolved";
    case EventType::address_error:
      return "address_error";
    case EventType::route_resolved:
      return "route_resolved";
    case EventType::route_error:
      return "route_error";
    case EventType::connect_request:
      return "connect_request";
    case EventType::established:
      return "established";
    case EventType::rejected:
      return "rejected";
    case EventType::unreachable:
      return "unreachable";
    case EventType::connect_error:
      return "connect_error";
    case EventType::disconnected:
      return "disconnected";
    case EventType::queue_pair_error:
      return "queue_pair_error";
    case EventType::port_down:
      return "port_down";
    case EventType::port_up:
      return "port_up";
    case EventType::address_changed:
      return "address_changed";
    case EventType::device_removed:
      return "device_removed";
  }
  return "unknown";
}

EventChannel EventChannel::create() {
  return Internals::wrap<EventChannel>(base::make_owned<detail::EventQueue>());
}

std::optional<ConnectionEvent> EventChannel::get_event(Timeout timeout) const {
  auto& queue = Internals::live(*this);
  const Deadline deadline = timeout.deadline();
  do {
    while (auto queued = queue.take()) {
      const auto owner = queued->sink->owner();
      if (auto event = owner ? owner->handle(std::move(*queued)) : std::nullopt) {
        return event;
      }
    }
  } while (!timeout.is_zero() && base::wait_readable(queue.descriptor(), deadline));
  return std::nullopt;
}

int EventChannel::descriptor() const { return Internals::live(*this).descriptor(); }

void EventChannel::close() const noexcept {
  if (auto* queue = Internals::live_or_null(*this)) {
    queue->close();
  }
}

}  // namespace verbena
