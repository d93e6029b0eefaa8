#include "provider/software/memory/domain.hpp"

#include "base/address_space.hpp"

namespace verbena::software {
namespace {

Registration describe(std::span<std::byte> memory, Access access, Allocation* allocation) noexcept {
  return {.access = access,
          .address = reinterpret_cast<std::uintptr_t>(memory.data()),
          .length = memory.size(),
          .memory = memory.data(),
          .allocation = allocation};
}

}  // namespace

class Domain::Region final : public provider::MemoryRegion {
 public:
  Region(Domain& owner, std::unique_ptr<Registration>& registration, bool owns)
      : provider::MemoryRegion(owner.shared_from_this(), {registration->memory, registration->length},
                               registration->access,
                               {.local = registration->key, .remote = registration->key}),
        registration_(std::move(registration)),
        owns_(owns) {}
  ~Region() override { deregister(); }
  [[nodiscard]] Allocation* allocation() const noexcept { return registration_->allocation; }

 private:
  void release() noexcept override { static_cast<Domain&>(*domain()).remove_region(*registration_, owns_); }

  std::unique_ptr<Registration> registration_;
  bool owns_;
};

std::shared_ptr<provider::MemoryRegion> Domain::add_region(const Registration& wanted, bool owns) {
  std::unique_ptr<Registration> registration;
  bool has_key = false;
  try {
    registration = std::make_unique<Registration>(wanted);
    keys_.add(*registration);
    has_key = true;
    return base::make_owned<Region>(*this, registration, owns);
  } catch (...) {
    // Once a Region has taken the registration, its destructor has cleaned up.
    if (has_key && registration) {
      remove_region(*registration, owns);
    } else if (!has_key && owns) {
      allocator_.free(*wanted.allocation);
    }
    throw;
  }
}

void Domain::remove_region(const Registration& registration, bool owns) noexcept {
  keys_.remove(registration);
  if (owns) {
    allocator_.free(*registration.allocation);
  }
}

std::shared_ptr<provider::MemoryRegion> Domain::register_memory(std::span<std::byte> memory, Access access) {
  return register_at(reinterpret_cast<std::uintptr_t>(memory.data()), memory, access);
}

std::shared_ptr<provider::MemoryRegion> Domain::register_at(std::uint64_t address,
                                                            std::span<std::byte> memory, Access access,
                                                            provider::MemoryRegion* replaced) {
  // An adapter would fail to pin such a range. We would fault on it later, in some other thread.
  base::check_accessible("register memory", memory, has(access, Access::local_write));
  Registration wanted = describe(memory, access, nullptr);
  wanted.address = address;
  if (replaced != nullptr) {
    wanted.key = replaced->keys().local;
    replaced->deregister();
  }
  return add_region(wanted, false);
}

std::shared_ptr<provider::MemoryRegion> Domain::allocate(std::size_t size, const AllocateOptions& options) {
  Allocation& allocation = allocator_.allocate(size, options);
  const std::span<std::byte> memory = allocation.bytes().first(size);
  return add_region(describe(memory, options.access, &allocation), true);
}

std::shared_ptr<provider::MemoryRegion> Domain::register_within(const provider::MemoryRegion& allocated,
                                                                std::span<std::byte> memory,
                                                                bool is_writable) {
  return add_region(describe(memory, is_writable ? Access::local_write : Access::none,
                             static_cast<const Region&>(allocated).allocation()),
                    false);
}

}  // namespace verbena::software
