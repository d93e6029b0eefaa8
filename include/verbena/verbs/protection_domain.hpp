#pragma once

#include <cstddef>
#include <span>

#include "verbena/verbs/device.hpp"
#include "verbena/verbs/memory_methods.hpp"
#include "verbena/verbs/memory_region.hpp"

struct ibv_pd;

namespace verbena {

/// The scope of memory keys: a queue pair, and its peer, reach only the regions of its own domain.
/// A shared handle; thread-safe.
///
/// Registering and allocating throw Errc::invalid_argument for impossible rights or alignment, and for
/// memory that is not mapped, is read-only but given write rights, or lies past the end of its file. They
/// throw Errc::limit_reached, naming the limit, when memory or lockable memory runs out.
class VERBENA_API ProtectionDomain : public detail::Handle<provider::ProtectionDomain> {
 public:
  /// An empty handle.
  ProtectionDomain() noexcept = default;
  /// A new domain on `device`.
  explicit ProtectionDomain(const Device& device);

  /// Registers the caller's memory, which must stay valid until the region is deregistered.
  [[nodiscard]] MemoryRegion register_memory(MemorySpan memory, const RegisterOptions& options = {}) const;
  /// Allocates and registers memory that the region owns. Prefer this: over `shm` it is reached with one
  /// copy and no help from its owner.
  [[nodiscard]] MemoryRegion allocate(std::size_t size, const AllocateOptions& options = {}) const;
  /// Prepares register_memory() to be run any number of times.
  [[nodiscard]] RegisterMemoryMethod prepare_register_memory(MemorySpan memory,
                                                             const RegisterOptions& options = {}) const;
  /// Prepares MemoryRegion::deregister(). Throws Errc::invalid_argument for a region of another domain.
  [[nodiscard]] DeregisterMemoryMethod prepare_deregister_memory(const MemoryRegion& region) const;

  /// What a peer of this domain's queue pairs needs to reach `slice`. Throws Errc::invalid_argument unless
  /// the slice comes from a Buffer that grants some remote access, and Errc::closed if that is gone. A region
  /// has MemoryRegion::remote(). The key opens all of the buffer, and not only the slice.
  [[nodiscard]] RemoteBuffer remote(const Slice& slice) const;

  /// The device that it belongs to.
  [[nodiscard]] Device device() const;
  /// The libibverbs object, which verbena still owns. Null on the software device.
  [[nodiscard]] ibv_pd* native_handle() const;
};

}  // namespace verbena
