#include "provider/software/memory/domain.hpp"

#include "base/address_space.hpp"

namespace verbena::software {

class Domain::Region final : public provider::MemoryRegion {
 public:
  Region(Domain& owner, std::unique_ptr<Registration>& registration)
      : provider::MemoryRegion(owner.shared_from_this(), {registration->memory, registration->length},
                               registration->access,
                               {.local = registration->key, .remote = registration->key}),
        registration_(std::move(registration)) {}
  ~Region() override { deregister(); }

 private:
  void release() noexcept override { static_cast<Domain&>(*domain()).remove_region(*registration_); }

  std::unique_ptr<Registration> registration_;
};

std::shared_ptr<provider::MemoryRegion> Domain::add_region(std::span<std::byte> memory, std::uint64_t address,
                                                           Access access, Allocation* allocation) {
  std::unique_ptr<Registration> registration;
  bool has_key = false;
  try {
    registration = std::make_unique<Registration>(Registration{.access = access,
                                                               .address = address,
                                                               .length = memory.size(),
                                                               .memory = memory.data(),
                                                               .allocation = allocation});
    keys_.add(*registration);
    has_key = true;
    return base::make_owned<Region>(*this, registration);
  } catch (...) {
    // Once a Region has taken the registration, its destructor has cleaned up.
    if (has_key && registration) {
      remove_region(*registration);
    } else if (!has_key && allocation != nullptr) {
      allocator_.free(*allocation);
    }
    throw;
  }
}

void Domain::remove_region(const Registration& registration) noexcept {
  keys_.remove(registration);
  if (registration.allocation != nullptr) {
    allocator_.free(*registration.allocation);
  }
}

std::shared_ptr<provider::MemoryRegion> Domain::register_memory(std::span<std::byte> memory, Access access) {
  return register_at(reinterpret_cast<std::uintptr_t>(memory.data()), memory, access);
}

std::shared_ptr<provider::MemoryRegion> Domain::register_at(std::uint64_t address,
                                                            std::span<std::byte> memory, Access access) {
  // An adapter would fail to pin such a range. We would fault on it later, in some other thread.
  base::check_accessible("register memory", memory, has(access, Access::local_write));
  return add_region(memory, address, access, nullptr);
}

std::shared_ptr<provider::MemoryRegion> Domain::allocate(std::size_t size, const AllocateOptions& options) {
  Allocation& allocation = allocator_.allocate(size, options);
  const std::span<std::byte> memory = allocation.bytes().first(size);
  return add_region(memory, reinterpret_cast<std::uintptr_t>(memory.data()), options.access, &allocation);
}

}  // namespace verbena::software
