#pragma once

#include <cstdint>

#include "provider/software/iwarp/fault.hpp"
#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software::iwarp {

/// What is wrong with a peer's request for this range, if anything.
inline Fault check_access(const Engine& engine, std::uint32_t key, std::uint64_t address, std::uint64_t size,
                          Access needed) noexcept {
  if (size == 0) {
    return Fault::none;  // The RFCs forbid checking an empty range.
  }
  // DDP, which places a Write, and RDMAP have different codes for the same mistakes.
  const bool is_write = needed == Access::remote_write;
  const Registration* registration = engine.find_remote_key(key);
  if (registration == nullptr) {
    return is_write ? Fault::invalid_target_key : Fault::invalid_source_key;
  }
  if (!has(registration->access, needed)) {
    return Fault::access_denied;
  }
  if (registration->covers(address, size)) {
    return Fault::none;
  }
  if (address + size < address) {
    return is_write ? Fault::target_wraps : Fault::source_wraps;
  }
  return is_write ? Fault::target_out_of_bounds : Fault::source_out_of_bounds;
}

}  // namespace verbena::software::iwarp
