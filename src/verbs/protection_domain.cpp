#include "verbena/verbs/protection_domain.hpp"

#include <bit>

#include "provider/internals.hpp"
#include "verbena/verbs/buffer.hpp"
#include "verbs/buffer_state.hpp"
#include "verbs/checks.hpp"

namespace verbena {

using detail::Internals;

namespace {

void check_region(std::string_view operation, const provider::ProtectionDomain& domain, std::size_t size,
                  Access access) {
  const provider::Device& device = *domain.device();
  verbs::check_access(operation, access);
  verbs::check_limit(operation, "bytes", size, device.description().limits.max_region_size, device);
}

}  // namespace

ProtectionDomain::ProtectionDomain(const Device& device)
    : Handle(Internals::live(device).create_protection_domain()) {}

MemoryRegion ProtectionDomain::register_memory(MemorySpan memory, const RegisterOptions& options) const {
  auto& domain = Internals::live(*this);
  const Access access = verbs::rights_for(memory, options);
  check_region("register memory", domain, memory.bytes().size(), access);
  auto region = domain.register_memory(verbs::bytes_of(memory), access);
  verbs::add_record(*region, false);
  return Internals::wrap<MemoryRegion>(std::move(region));
}

std::shared_ptr<provider::MemoryRegion> verbs::allocate_region(provider::ProtectionDomain& domain,
                                                               std::size_t size,
                                                               const AllocateOptions& options) {
  constexpr std::size_t largest_alignment = std::size_t{1} << 30U;
  check_region("allocate memory", domain, size, options.access);
  if (!std::has_single_bit(options.alignment) || options.alignment > largest_alignment) {
    base::fail(Errc::invalid_argument, "allocate memory",
               "the alignment {} is not a power of two up to 1 GiB", options.alignment);
  }
  return domain.allocate(size, options);
}

MemoryRegion ProtectionDomain::allocate(std::size_t size, const AllocateOptions& options) const {
  auto region = verbs::allocate_region(Internals::live(*this), size, options);
  verbs::add_record(*region, true);
  return Internals::wrap<MemoryRegion>(std::move(region));
}

Access detail::access_of_buffer(const Slice& slice) {
  const MemoryId source = Internals::source_of(slice);
  const bool is_of_buffer = (source.stamp & MemoryRecord::of_buffer) != 0;
  const auto buffer = is_of_buffer ? verbs::MemoryTable::of_process().find_buffer(source) : nullptr;
  return buffer ? buffer->access() : Access::none;
}

RemoteBuffer ProtectionDomain::remote(const Slice& slice) const {
  const detail::MemoryId source = Internals::source_of(slice);
  if ((source.stamp & detail::MemoryRecord::of_buffer) == 0) {
    throw Error(Errc::invalid_argument, "describe memory to a peer", "the slice does not come from a Buffer",
                "use MemoryRegion::remote() for a region");
  }
  const auto buffer = verbs::MemoryTable::of_process().find_buffer(source);
  const auto region = buffer ? buffer->region_in(Internals::live(*this)) : nullptr;
  if (!region) {
    throw Error(Errc::closed, "describe memory to a peer", "the buffer has been deregistered or dropped");
  }
  if (without(buffer->access(), Access::local_write) == Access::none) {
    throw Error(Errc::invalid_argument, "describe memory to a peer", "the buffer grants no remote access",
                "give it Access::remote_read, remote_write or remote_atomic in its options");
  }
  return {.address = slice.address(), .key = region->keys().remote, .length = slice.size()};
}

Device ProtectionDomain::device() const { return Internals::wrap<Device>(object().device()); }
ibv_pd* ProtectionDomain::native_handle() const { return object().native_handle(); }

RegisterMemoryMethod ProtectionDomain::prepare_register_memory(MemorySpan memory,
                                                               const RegisterOptions& options) const {
  check_region("register memory", Internals::live(*this), memory.bytes().size(),
               verbs::rights_for(memory, options));
  RegisterMemoryMethod method;
  method.domain_ = Internals::unwrap(*this);
  method.memory_ = memory;
  method.options_ = options;
  return method;
}

DeregisterMemoryMethod ProtectionDomain::prepare_deregister_memory(const MemoryRegion& region) const {
  if (Internals::live(region).domain().get() != &object()) {
    throw Error(Errc::invalid_argument, "deregister memory",
                "the region belongs to another protection domain");
  }
  DeregisterMemoryMethod method;
  method.domain_ = Internals::unwrap(*this);
  method.region_ = region;
  return method;
}

Result RegisterMemoryMethod::execute() noexcept {
  if (!domain_) {
    return Errc::freed;
  }
  region_ = {};
  error_.reset();
  try {
    region_ = Internals::wrap<ProtectionDomain>(domain_).register_memory(memory_, options_);
    return {};
  } catch (const Error& error) {
    error_ = error;
    return base::current_errc();
  } catch (...) {
    return base::current_errc();
  }
}

Result DeregisterMemoryMethod::execute() noexcept {
  succeeded_ = false;
  if (!domain_) {
    return Errc::freed;
  }
  auto* region = Internals::live_or_null(region_);
  if (region == nullptr || region->domain() != domain_) {
    return Errc::invalid_argument;
  }
  succeeded_ = region->deregister();
  return succeeded_ ? Errc::none : Errc::invalid_state;
}

}  // namespace verbena
