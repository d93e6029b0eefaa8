#include "verbs/memory_flaw.hpp"

#include "provider/internals.hpp"
#include "verbs/memory_record.hpp"
#include "verbs/prepared_chain.hpp"

namespace verbena::verbs {
namespace {

MemoryFlaw flaw_of_slice(const Slice& slice, const SendRequest& request,
                         const ProtectionDomain& domain) noexcept {
  const detail::MemoryId source = detail::Internals::source_of(slice);
  if (has(request.flags, SendFlags::inlined)) {  // It needs no key, but the bytes must still be there.
    const bool was_freed = (source.stamp & detail::MemoryRecord::allocated) != 0 && is_gone(source);
    return was_freed ? MemoryFlaw::gone : MemoryFlaw::none;
  }
  if (source.record == nullptr) {
    return detail::Internals::key_of(slice) == no_key ? MemoryFlaw::unregistered : MemoryFlaw::none;
  }
  const Access access = source.record->access;
  const std::uint64_t home = source.record->domain;
  if (is_gone(source)) {
    return MemoryFlaw::gone;
  }
  if (const provider::ProtectionDomain* const own = detail::Internals::live_or_null(domain);
      home != 0 && own != nullptr && home != own->serial_number()) {
    return MemoryFlaw::of_other_domain;
  }
  const bool is_source = request.opcode == Opcode::send || request.opcode == Opcode::write;
  return is_source || has(access, Access::local_write) ? MemoryFlaw::none : MemoryFlaw::not_writable;
}

}  // namespace

MemoryFlaw find_memory_flaw(const SendRequest& request, const ProtectionDomain& domain) noexcept {
  for (const Slice& slice : request.local.slices()) {
    const MemoryFlaw flaw = slice.size() != 0 ? flaw_of_slice(slice, request, domain) : MemoryFlaw::none;
    if (flaw != MemoryFlaw::none) {
      return flaw;
    }
  }
  return MemoryFlaw::none;
}

}  // namespace verbena::verbs
