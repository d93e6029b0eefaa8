#pragma once

#include <optional>

#include "verbena/cm/connection_id.hpp"
#include "verbena/cm/event_type.hpp"

namespace verbena {

/// One event from an EventChannel. A plain value, which may be kept for as long as is useful.
struct ConnectionEvent {
  /// What happened.
  EventType type = EventType::connect_error;
  /// Whom it happened to. A `connect_request` brings a new id, which is rejected unless a copy is kept.
  ConnectionId id{};
  /// The listener of a `connect_request`; otherwise empty.
  ConnectionId listener{};
  /// What went wrong. Empty for good news, and for an orderly `disconnected`.
  std::optional<Error> error{};
  /// What the peer sent with its connect, accept or reject.
  PrivateData private_data{};
};

}  // namespace verbena
