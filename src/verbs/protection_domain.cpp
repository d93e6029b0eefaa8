#include "verbena/verbs/protection_domain.hpp"

#include <bit>

#include "provider/internals.hpp"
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

MemoryRegion ProtectionDomain::register_memory(std::span<std::byte> memory,
                                               const RegisterOptions& options) const {
  auto& domain = Internals::live(*this);
  check_region("register memory", domain, memory.size(), options.access);
  return Internals::wrap<MemoryRegion>(domain.register_memory(memory, options.access));
}

MemoryRegion ProtectionDomain::allocate(std::size_t size, const AllocateOptions& options) const {
  constexpr std::size_t largest_alignment = std::size_t{1} << 30U;
  auto& domain = Internals::live(*this);
  check_region("allocate memory", domain, size, options.access);
  if (!std::has_single_bit(options.alignment) || options.alignment > largest_alignment) {
    base::fail(Errc::invalid_argument, "allocate memory",
               "the alignment {} is not a power of two up to 1 GiB", options.alignment);
  }
  return Internals::wrap<MemoryRegion>(domain.allocate(size, options));
}

RemoteBuffer ProtectionDomain::remote(const Slice& slice) const {
  detail::BufferState* buffer = Internals::buffer_of(slice);
  if (buffer == nullptr) {
    throw Error(Errc::invalid_argument, "describe memory to a peer", "the slice does not come from a Buffer",
                "use MemoryRegion::remote() for a region");
  }
  if (without(buffer->access(), Access::local_write) == Access::none) {
    throw Error(Errc::invalid_argument, "describe memory to a peer", "the buffer grants no remote access",
                "give it Access::remote_read, remote_write or remote_atomic in its options");
  }
  return {.address = slice.address(),
          .key = buffer->region_in(Internals::live(*this))->keys().remote,
          .length = slice.size()};
}

Device ProtectionDomain::device() const { return Internals::wrap<Device>(object().device()); }
ibv_pd* ProtectionDomain::native_handle() const { return object().native_handle(); }

RegisterMemoryMethod ProtectionDomain::prepare_register_memory(std::span<std::byte> memory,
                                                               const RegisterOptions& options) const {
  check_region("register memory", Internals::live(*this), memory.size(), options.access);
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
