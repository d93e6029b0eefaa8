#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbena/detail/handle.hpp"
#include "verbena/detail/view_as.hpp"
#include "verbena/verbs/memory_options.hpp"
#include "verbena/verbs/slice.hpp"

namespace verbena {

class ProtectionDomain;

/// Memory that is registered in one ProtectionDomain. A shared handle; thread-safe. The last copy
/// deregisters it.
class VERBENA_API MemoryRegion : public detail::Handle<provider::MemoryRegion> {
 public:
  /// An empty handle.
  MemoryRegion() noexcept = default;

  /// The memory, for the CPU. Empty once deregistered.
  [[nodiscard]] std::span<std::byte> bytes() const;
  /// The same as `bytes().data()`.
  [[nodiscard]] std::byte* data() const { return bytes().data(); }
  /// The memory as `Value`s, as many as fit. Throws Errc::invalid_argument if it is not aligned for them.
  template <typename Value>
  [[nodiscard]] std::span<Value> as() const {
    return detail::view_as<Value>(bytes());
  }
  /// Where it starts, as work requests name it.
  [[nodiscard]] std::uint64_t address() const;
  /// Its length in bytes.
  [[nodiscard]] std::uint64_t size() const;
  /// The rights that it was registered with.
  [[nodiscard]] Access access() const;
  /// The key for local scatter/gather elements.
  [[nodiscard]] std::uint32_t local_key() const;
  /// The key for peers.
  [[nodiscard]] std::uint32_t remote_key() const;
  /// The domain that it belongs to.
  [[nodiscard]] ProtectionDomain protection_domain() const;

  /// All of it, for a work request.
  [[nodiscard]] Slice slice() const;
  /// A part of it, for a work request. Throws `std::out_of_range` if that does not fit.
  [[nodiscard]] Slice slice(std::uint64_t offset, std::uint64_t length) const {
    return slice().slice(offset, length);
  }
  /// What a peer needs to reach all of it.
  [[nodiscard]] RemoteBuffer remote() const {
    return {.address = address(), .key = remote_key(), .length = size()};
  }

  /// Ends the registration for every copy, and frees allocated memory. It never waits for a peer. Once it
  /// returns nothing touches the caller's memory, and requests that still name the keys fail. Idempotent.
  void deregister() const noexcept;
  /// Whether the keys still work.
  [[nodiscard]] bool is_registered() const noexcept;
};

}  // namespace verbena
