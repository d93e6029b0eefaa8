#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>

#include "provider/memory.hpp"

namespace verbena::detail {

/// A Buffer's memory and its registrations. Finding one takes no lock, since the list only grows.
class BufferState final : public provider::Object {
 public:
  BufferState(std::span<std::byte> bytes, Access access) noexcept : bytes_(bytes), access_(access) {}
  /// The memory is that of `home`.
  explicit BufferState(std::shared_ptr<provider::MemoryRegion> home);
  ~BufferState() override;

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] Access access() const noexcept { return access_; }
  [[nodiscard]] bool is_registered() const noexcept { return registered_.load(std::memory_order_acquire); }

  /// Registers the memory in `domain` if that has not been done.
  const std::shared_ptr<provider::MemoryRegion>& region_in(provider::ProtectionDomain& domain) {
    const Registration* known = find(domain);
    return known != nullptr ? known->region : register_in(domain);
  }
  void deregister() noexcept;

 private:
  struct Registration {
    std::shared_ptr<provider::MemoryRegion> region;
    const Registration* older;
  };

  [[nodiscard]] const Registration* find(const provider::ProtectionDomain& domain) const noexcept {
    const Registration* entry = newest_.load(std::memory_order_acquire);
    while (entry != nullptr && entry->region->domain().get() != &domain) {
      entry = entry->older;
    }
    return entry;
  }
  const std::shared_ptr<provider::MemoryRegion>& register_in(provider::ProtectionDomain& domain);

  std::span<std::byte> bytes_;
  Access access_;
  std::atomic<const Registration*> newest_ = nullptr;
  std::atomic<bool> registered_ = true;
  std::mutex changing_;
};

}  // namespace verbena::detail
