#pragma once

#include "provider/memory.hpp"
#include "provider/software/device_core.hpp"
#include "provider/software/memory/allocator.hpp"
#include "provider/software/memory/key_table.hpp"
#include "provider/software/memory/window.hpp"

namespace verbena::software {

class Domain final : public provider::ProtectionDomain {
 public:
  using provider::ProtectionDomain::ProtectionDomain;
  ~Domain() override { deregister_adopted(); }

  std::shared_ptr<provider::MemoryRegion> register_memory(std::span<std::byte> memory,
                                                          Access access) override;
  /// Requests call the first byte of this region `address`. It ends the one that is `replaced`, and takes its
  /// key if that is free here.
  std::shared_ptr<provider::MemoryRegion> register_at(std::uint64_t address, std::span<std::byte> memory,
                                                      Access access,
                                                      provider::MemoryRegion* replaced = nullptr);
  std::shared_ptr<provider::MemoryRegion> allocate(std::size_t size, const AllocateOptions& options) override;

  /// Another key for a part of what allocate() gave with all rights, which must outlive it.
  std::shared_ptr<provider::MemoryRegion> register_within(const provider::MemoryRegion& allocated,
                                                          std::uint64_t address, std::span<std::byte> memory,
                                                          Access access);

  /// Of a region of any software domain.
  static const Registration& registration_of(const provider::MemoryRegion& region) noexcept;

  [[nodiscard]] KeyTable& keys() noexcept { return keys_; }
  [[nodiscard]] WindowTable& windows() noexcept { return windows_; }

 private:
  struct Entry;
  class Region;

  /// With `owns`, it takes over the allocation, even when it throws.
  std::shared_ptr<provider::MemoryRegion> add_region(const Registration& wanted, bool owns);
  void remove_region(Entry& entry, bool owns) noexcept;

  Presence presence_{DeviceCore::of(device()).seams(), "a protection domain", this};
  KeyTable keys_;
  WindowTable windows_{keys_};
  Allocator allocator_;
};

}  // namespace verbena::software
