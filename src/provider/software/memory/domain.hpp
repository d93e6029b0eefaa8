#pragma once

#include "provider/memory.hpp"
#include "provider/software/memory/allocator.hpp"
#include "provider/software/memory/key_table.hpp"

namespace verbena::software {

class Domain final : public provider::ProtectionDomain {
 public:
  using provider::ProtectionDomain::ProtectionDomain;
  ~Domain() override { deregister_adopted(); }

  std::shared_ptr<provider::MemoryRegion> register_memory(std::span<std::byte> memory,
                                                          Access access) override;
  /// Requests call the first byte of this region `address`.
  std::shared_ptr<provider::MemoryRegion> register_at(std::uint64_t address, std::span<std::byte> memory,
                                                      Access access);
  std::shared_ptr<provider::MemoryRegion> allocate(std::size_t size, const AllocateOptions& options) override;

  [[nodiscard]] const KeyTable& keys() const noexcept { return keys_; }

 private:
  class Region;

  /// Takes over `allocation`, if there is one, even when it throws.
  std::shared_ptr<provider::MemoryRegion> add_region(std::span<std::byte> memory, std::uint64_t address,
                                                     Access access, Allocation* allocation);
  void remove_region(const Registration& registration) noexcept;

  KeyTable keys_;
  Allocator allocator_;
};

}  // namespace verbena::software
