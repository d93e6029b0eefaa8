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

/// The rights that `memory` is to be registered with. Throws for those that it cannot have.
inline Access rights_for(MemorySpan memory, const RegisterOptions& options) {
  check_access("register memory", options.access);
  if (!memory.is_const() || !has(options.access, Access::local_write)) {
    return options.access;
  }
  if (options.access != RegisterOptions().access) {
    throw Error(Errc::invalid_argument, "register memory",
                "it is const, and the rights would let it be written",
                "ask for Access::none or Access::remote_read");
  }
  return Access::none;
}

/// A provider writes only where the rights allow it.
inline std::span<std::byte> bytes_of(MemorySpan memory) noexcept {
  return {const_cast<std::byte*>(memory.bytes().data()), memory.bytes().size()};
}

/// ProtectionDomain::allocate(), but with no record yet.
std::shared_ptr<provider::MemoryRegion> allocate_region(provider::ProtectionDomain& domain, std::size_t size,
                                                        const AllocateOptions& options);

}  // namespace verbena::verbs
