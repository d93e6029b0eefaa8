#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbena/detail/view_as.hpp"
#include "verbena/verbs/protection_domain.hpp"

namespace verbena {

namespace detail {
class BufferState;

/// The rights of the Buffer that `slice` comes from, or none.
Access access_of_buffer(const Slice& slice);
}  // namespace detail

/// Memory that works in any ProtectionDomain, on any device. It is registered once in each domain, when a
/// request first names it there. A shared handle; thread-safe. The last copy ends every registration.
/// Slices and requests do not count as copies, and end in a local protection error once it is gone. It keeps
/// no domain alive but the one that it was allocated in.
///
/// An endpoint group makes these for its endpoints. The errors are those of ProtectionDomain.
class VERBENA_API Buffer : public detail::Handle<detail::BufferState> {
 public:
  /// An empty handle.
  Buffer() noexcept = default;

  /// Allocates the memory in `home`, which so gets the speed of ProtectionDomain::allocate().
  static Buffer allocate(const ProtectionDomain& home, std::size_t size, const AllocateOptions& options = {});
  /// Uses the caller's memory, which must stay valid until the buffer is deregistered.
  static Buffer wrap(MemorySpan memory, const RegisterOptions& options = {});

  /// The memory, for the CPU. Empty once deregistered.
  [[nodiscard]] std::span<std::byte> bytes() const;
  /// The same as `bytes().data()`.
  [[nodiscard]] std::byte* data() const { return bytes().data(); }
  /// The memory as `Value`s, as many as fit. Throws Errc::invalid_argument if it is not aligned for them.
  template <typename Value>
  [[nodiscard]] std::span<Value> as() const {
    return detail::view_as<Value>(bytes());
  }
  /// Its length in bytes.
  [[nodiscard]] std::uint64_t size() const;
  /// The rights of each registration.
  [[nodiscard]] Access access() const;

  /// All of it, for a work request.
  [[nodiscard]] Slice slice() const;
  /// A part of it, for a work request. Throws `std::out_of_range` if that does not fit.
  [[nodiscard]] Slice slice(std::uint64_t offset, std::uint64_t length) const {
    return slice().slice(offset, length);
  }

  /// Its registration in `domain`, made now if there is none. Deregistering the one that it was
  /// allocated with deregisters the buffer. Throws Errc::closed once deregistered.
  MemoryRegion region_in(const ProtectionDomain& domain) const;  // NOLINT(modernize-use-nodiscard)
  /// MemoryRegion::deregister() in every domain. Idempotent.
  void deregister() const noexcept;
};

}  // namespace verbena
