#pragma once

#include <array>

#include "verbena/detail/layout.hpp"
#include "verbena/verbs/memory_options.hpp"
#include "verbena/verbs/work_request.hpp"

namespace verbena::provider {

/// What a send-queue opcode needs and does.
struct OpcodeTraits {
  Opcode completion;     // What its completion calls it.
  Access local_access;   // What its elements' keys must grant.
  Access remote_access;  // What its remote key must grant. A send has none.
  bool uses_receive;

  [[nodiscard]] constexpr bool is_send() const noexcept { return remote_access == Access::none; }
  [[nodiscard]] constexpr bool is_write() const noexcept { return remote_access == Access::remote_write; }
  /// Whether the peer answers with data: a read or an atomic.
  [[nodiscard]] constexpr bool has_response() const noexcept { return local_access != Access::none; }
};

/// In the order of detail::SendOpcode.
inline constexpr std::array<OpcodeTraits, 7> opcode_table{{
    {Opcode::write, Access::none, Access::remote_write, false},
    {Opcode::write, Access::none, Access::remote_write, true},
    {Opcode::send, Access::none, Access::none, true},
    {Opcode::send, Access::none, Access::none, true},
    {Opcode::read, Access::local_write, Access::remote_read, false},
    {Opcode::compare_swap, Access::local_write, Access::remote_atomic, false},
    {Opcode::fetch_add, Access::local_write, Access::remote_atomic, false},
}};

constexpr const OpcodeTraits& traits(detail::SendOpcode opcode) noexcept {
  return opcode_table[static_cast<std::size_t>(opcode)];
}

}  // namespace verbena::provider
