#pragma once

#include <cstdint>
#include <string_view>

#include "base/errors.hpp"
#include "provider/device.hpp"
#include "verbena/verbs/memory_options.hpp"

namespace verbena::verbs {

/// Throws unless `asked` lies within what `device` allows.
inline void check_limit(std::string_view operation, std::string_view what, std::uint64_t asked,
                        std::uint64_t most, const provider::Device& device) {
  if (asked > most) {
    base::fail(Errc::invalid_argument, operation, "{} {} were asked for, but device {} allows at most {}",
               asked, what, device.description().name, most);
  }
}

/// Throws for rights that no device grants.
inline void check_access(std::string_view operation, Access access) {
  if (without(access, Access::all) != Access::none) {
    base::fail(Errc::invalid_argument, operation, "{:#x} is not a set of access rights",
               static_cast<unsigned>(access));
  }
  const bool peer_writes = (access & (Access::remote_write | Access::remote_atomic)) != Access::none;
  if (peer_writes && !has(access, Access::local_write)) {
    throw Error(Errc::invalid_argument, operation, "remote write and atomic access need local write access",
                "add Access::local_write");
  }
}

}  // namespace verbena::verbs
