#pragma once

#include "provider/hardware/library.hpp"
#include "provider/memory.hpp"

namespace verbena::hardware {

class Domain final : public provider::ProtectionDomain {
 public:
  explicit Domain(const std::shared_ptr<provider::Device>& adapter);
  ~Domain() override { deregister_adopted(); }

  std::shared_ptr<provider::MemoryRegion> register_memory(std::span<std::byte> memory,
                                                          Access access) override;
  std::shared_ptr<provider::MemoryRegion> allocate(std::size_t size, const AllocateOptions& options) override;
  [[nodiscard]] ibv_pd* native_handle() const noexcept override { return native_.get(); }

 private:
  Native<ibv_pd> native_;
};

}  // namespace verbena::hardware
