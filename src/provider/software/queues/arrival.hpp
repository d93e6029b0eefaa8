#pragma once

#include <cstdint>

#include "verbena/detail/layout.hpp"
#include "verbena/verbs/work_completion.hpp"

namespace verbena::software {

/// What a message brought to the receive that it used.
struct Arrival {
  std::uint32_t length = 0;
  Opcode opcode = Opcode::receive;
  bool solicited = false;
  bool has_immediate = false;
  std::uint32_t immediate = 0;      // In network order.
  bool invalidates = false;         // `immediate` is a key instead, in host order.
  bool has_routing_header = false;  // These four are of a datagram.
  std::uint16_t source_lid = 0;
  std::uint8_t service_level = 0;
  std::uint32_t source_queue_pair = 0;

  /// As `ibv_wc_flags`.
  [[nodiscard]] constexpr std::uint8_t flags() const noexcept {
    constexpr unsigned with_routing_header = 1;
    constexpr unsigned with_invalidation = 8;
    const unsigned data =
        invalidates ? with_invalidation : (has_immediate ? detail::completion_has_immediate : 0);
    return static_cast<std::uint8_t>(data | (has_routing_header ? with_routing_header : 0));
  }
};

}  // namespace verbena::software
