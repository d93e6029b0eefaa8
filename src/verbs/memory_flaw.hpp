#pragma once

#include <cstdint>

#include "verbena/verbs/protection_domain.hpp"
#include "verbena/verbs/work_request.hpp"

namespace verbena::verbs {

/// Why the device would end a request with a local protection error.
enum class MemoryFlaw : std::uint8_t { none, gone, unregistered, of_other_domain, not_writable };

/// What can be told of the local memory of `request` before it is posted in `domain`. It takes no lock. Only
/// the device can judge the key of a Slice::raw().
MemoryFlaw find_memory_flaw(const SendRequest& request, const ProtectionDomain& domain) noexcept;

}  // namespace verbena::verbs
