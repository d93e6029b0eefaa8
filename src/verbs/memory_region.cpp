#include "verbena/verbs/memory_region.hpp"

#include "provider/internals.hpp"
#include "provider/memory.hpp"
#include "verbena/verbs/protection_domain.hpp"

namespace verbena {

using detail::Internals;

std::span<std::byte> MemoryRegion::bytes() const {
  return object().is_registered() ? object().bytes() : std::span<std::byte>();
}

std::uint64_t MemoryRegion::address() const {
  return reinterpret_cast<std::uintptr_t>(object().bytes().data());
}
std::uint64_t MemoryRegion::size() const { return object().bytes().size(); }
Access MemoryRegion::access() const { return object().access(); }
std::uint32_t MemoryRegion::local_key() const { return object().keys().local; }
std::uint32_t MemoryRegion::remote_key() const { return object().keys().remote; }

Slice MemoryRegion::slice() const {
  const provider::MemoryRegion& region = object();
  return Internals::make_slice(region.bytes(), region.keys().local, region.id);
}

ProtectionDomain MemoryRegion::protection_domain() const {
  return Internals::wrap<ProtectionDomain>(object().domain()->shared_from_this());
}

void MemoryRegion::deregister() const noexcept {
  if (auto* region = Internals::live_or_null(*this)) {
    region->deregister();
  }
}

bool MemoryRegion::is_registered() const noexcept {
  const auto* region = Internals::live_or_null(*this);
  return region != nullptr && region->is_registered();
}

}  // namespace verbena
