#pragma once

#include <cstdint>

namespace verbena::base {

/// The messages of a connection manager, as in chapter 12 of InfiniBand's specification. The numbers travel
/// between devices, so a change needs a new shm::layout_version.
enum class ManagementKind : std::uint8_t {
  request,
  reply,
  ready_to_use,
  reject,
  disconnect_request,
  disconnect_reply
};

}  // namespace verbena::base
