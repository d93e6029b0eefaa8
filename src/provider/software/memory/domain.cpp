#include "provider/software/memory/domain.hpp"

#include <optional>

#include "base/address_space.hpp"
#include "provider/software/memory/backing.hpp"
#include "provider/software/memory/shadow.hpp"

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

struct Domain::Entry : Registration {
  explicit Entry(const Registration& wanted) : Registration(wanted) {
    allows_plain_copies = !shadow::follows_accesses(allocation != nullptr);
    if (allocation == nullptr) {
      backing =
          &pages.emplace(std::span(memory, length), allows_plain_copies ? allows_plain_copies : is_unguarded);
    }
  }

  bool is_unguarded = true;  // What the Backing clears, if there are no plain copies anyway.
  std::optional<Backing> pages;
};

class Domain::Region final : public provider::MemoryRegion {
 public:
  Region(Domain& owner, std::unique_ptr<Entry>& entry, bool owns)
      : provider::MemoryRegion(owner.shared_from_this(), {entry->memory, entry->length}, entry->access,
                               {.local = entry->key, .remote = entry->key}),
        entry_(std::move(entry)),
        owns_(owns) {}
  ~Region() override { deregister(); }

  [[nodiscard]] const Registration& registration() const noexcept { return *entry_; }

 private:
  void release() noexcept override { static_cast<Domain&>(*domain()).remove_region(*entry_, owns_); }

  std::unique_ptr<Entry> entry_;
  bool owns_;
};

const Registration& Domain::registration_of(const provider::MemoryRegion& region) noexcept {
  return static_cast<const Region&>(region).registration();
}

std::shared_ptr<provider::MemoryRegion> Domain::add_region(const Registration& wanted, bool owns) {
  std::unique_ptr<Entry> entry;
  bool has_key = false;
  try {
    entry = std::make_unique<Entry>(wanted);
    keys_.add(*entry);
    has_key = true;
    presence_.seams().tell(happening::Registered{*entry, this});
    return base::make_owned<Region>(*this, entry, owns);
  } catch (...) {
    // Once a Region has taken the entry, its destructor has cleaned up.
    if (has_key && entry) {
      remove_region(*entry, owns);
    } else if (!has_key && owns) {
      allocator_.free(*wanted.allocation);
    }
    throw;
  }
}

void Domain::remove_region(Entry& entry, bool owns) noexcept {
  presence_.seams().tell(happening::Deregistering{entry});
  keys_.remove(entry);
  entry.pages.reset();
  if (owns) {
    allocator_.free(*entry.allocation);
  }
}

std::shared_ptr<provider::MemoryRegion> Domain::register_memory(std::span<std::byte> memory, Access access) {
  DeviceCore::of(device()).admit("ibv_reg_mr");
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
  DeviceCore::of(device()).admit("ibv_reg_mr");
  Allocation& allocation = allocator_.allocate(size, options);
  const std::span<std::byte> memory = allocation.bytes().first(size);
  return add_region(describe(memory, options.access, &allocation), true);
}

std::shared_ptr<provider::MemoryRegion> Domain::register_within(const provider::MemoryRegion& allocated,
                                                                std::uint64_t address,
                                                                std::span<std::byte> memory, Access access) {
  Registration wanted =
      describe(memory, access, allocator_.allocate_grant(*registration_of(allocated).allocation));
  wanted.address = address;
  return add_region(wanted, wanted.allocation != nullptr);
}

}  // namespace verbena::software
