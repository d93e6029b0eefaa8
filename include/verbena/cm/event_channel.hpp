#pragma once

#include <optional>

#include "verbena/base/timeout.hpp"
#include "verbena/detail/handle.hpp"

namespace verbena {

namespace detail {
class EventQueue;
}  // namespace detail

struct ConnectionEvent;

/// Where any number of ConnectionIds, on any transports, report their events in order.
/// A shared handle; thread-safe.
class VERBENA_API EventChannel : public detail::Handle<detail::EventQueue> {
 public:
  /// An empty handle.
  EventChannel() noexcept = default;
  /// A new channel. Throws Errc::limit_reached if the process has no descriptor left.
  static EventChannel create();

  /// Takes the next event, or nothing when the time is up. There is nothing to acknowledge.
  /// Throws Errc::closed once the channel is closed.
  [[nodiscard]] std::optional<ConnectionEvent> get_event(Timeout timeout) const;
  /// Readable while get_event() would not block, for the caller's own poll or epoll. Do not read or close it.
  [[nodiscard]] int descriptor() const;

  /// Wakes every thread in get_event(), and drops the events that nobody took, which rejects the requests
  /// among them. Idempotent.
  void close() const noexcept;
};

}  // namespace verbena
