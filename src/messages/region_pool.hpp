#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "verbena/verbs/protection_domain.hpp"

namespace verbena::messages {

/// How many bytes of large messages a channel has under way in each direction, unless one alone is longer.
inline constexpr std::uint64_t large_bytes_under_way = 4U << 20U;

/// Whether `size` more bytes of large messages may be under way.
constexpr bool is_within_budget(std::uint64_t under_way, std::uint64_t size) noexcept {
  return under_way == 0 || under_way + size <= large_bytes_under_way;
}

/// Registered memory for large messages. It keeps what was used last, since registering costs far more than
/// copying. For one thread at a time.
class RegionPool {
 public:
  /// `on_kept` is called whenever it is given a region back, so that its owner can plan a clear().
  RegionPool(ProtectionDomain domain, Access access, std::function<void()> on_kept);

  /// At least `size` bytes. Throws as ProtectionDomain::allocate() does.
  [[nodiscard]] MemoryRegion take(std::uint64_t size);
  void give_back(MemoryRegion region) noexcept;
  /// Frees all that it keeps.
  void clear() noexcept {
    unused_.clear();
    unused_bytes_ = 0;
  }

 private:
  ProtectionDomain domain_;
  Access access_;
  std::function<void()> on_kept_;
  std::vector<MemoryRegion> unused_;  // Oldest first.
  std::uint64_t unused_bytes_ = 0;
};

}  // namespace verbena::messages
