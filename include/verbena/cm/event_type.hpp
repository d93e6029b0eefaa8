#pragma once

#include <cstdint>
#include <string_view>

#include "verbena/base/enum_output.hpp"
#include "verbena/base/export.hpp"

namespace verbena {

/// What happened to a ConnectionId.
enum class EventType : std::uint8_t {
  address_resolved,  ///< The device and transport are known.
  address_error,     ///< The name is unknown, or no allowed transport leads to the address.
  route_resolved,    ///< Ready to connect.
  route_error,       ///< The way to the peer was not found.
  connect_request,   ///< A client wants to connect.
  established,       ///< The connection is up.
  rejected,          ///< Nothing listens there (Errc::refused), or the listener said no (Errc::rejected).
  unreachable,       ///< The peer did not answer in time.
  connect_error,     ///< The handshake broke down.
  disconnected,      ///< An established connection ended, and its queues are flushed. Once, and last.
  queue_pair_error,  ///< The queue pair failed, or its completion queue overflowed. Disconnect it.
  port_down,         ///< The adapter's port lost its link.
  port_up,           ///< The adapter's port has its link again.
  address_changed,   ///< The local address moved to another device.
  device_removed,    ///< The adapter is gone. An established connection then gets `disconnected`.
};

/// The enumerator's name, such as "connect_request".
VERBENA_API std::string_view to_string(EventType type) noexcept;

}  // namespace verbena
