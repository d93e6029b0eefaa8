// Protection domains, regions and windows.

#include "dropin/objects.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace verbena::dropin {
namespace {

constexpr unsigned plain_rights = static_cast<unsigned>(Access::all);
constexpr unsigned needs_local_write = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

/// `ibv_mr_init_attr`, which is newer than some of the headers that we build with.
struct RegionAttributes {
  static constexpr std::uint64_t has_iova = 1;
  static constexpr std::uint64_t has_memory = 2;
  static constexpr std::uint64_t has_buffer = 32;

  std::size_t length;
  int access;
  std::uint64_t mask;
  std::uint64_t iova;
  void* memory;
  int descriptor;
  std::uint64_t descriptor_offset;
  void* hints;
  AllocatedBuffer* buffer;
};

void check_rights(unsigned access) {
  constexpr unsigned known = plain_rights | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB;
  constexpr unsigned required_range = IBV_ACCESS_OPTIONAL_FIRST - 1;
  constexpr unsigned flushes = 3U << 8U;  // They are newer than some of the headers that we build with.
  if (const unsigned unknown = access & required_range & ~(known | IBV_ACCESS_ON_DEMAND | flushes);
      unknown != 0) {
    refuse(EINVAL, "{:#x} are no access flags", unknown);
  }
  if ((access & required_range & ~known) != 0) {
    decline(EOPNOTSUPP, "on-demand paging and flushing are not offered");
  }
  if ((access & needs_local_write) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    refuse(EINVAL, "remote write and remote atomic access need IBV_ACCESS_LOCAL_WRITE too");
  }
}

/// A refusal changes nothing.
void register_as(Region& region, Domain& domain, void* memory, std::size_t length, std::uint64_t address,
                 unsigned access) {
  check_rights(access);
  const auto start = reinterpret_cast<std::uintptr_t>(memory);
  if ((address - start) % base::page_size() != 0) {
    refuse(EINVAL, "the iova {:#x} and the address {:#x} must be at the same place in their pages", address,
           start);
  }
  const std::uint64_t iova = std::exchange(address, (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : address);
  if (length > domain.owner->adapter->limits().max_mr_size || start + length < start) {
    decline(EINVAL, "{} bytes are more than a region can have", length);
  }
  if ((access & (IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)) != 0 &&
      (address - start) % sizeof(std::uint64_t) != 0) {
    refuse(EINVAL, "atomics need an iova that is aligned as the memory is");
  }
  const std::span bytes(static_cast<std::byte*>(memory), length);
  const Access rights{access & plain_rights};
  PinnedPages pages(bytes, region.pages);
  try {
    // A peer does atomics on its own mapping, where it takes the alignment from the address.
    region.region = region.buffer.get() != nullptr && region.buffer->parent.get() == &domain &&
                            (address - start) % sizeof(std::uint64_t) == 0
                        ? domain.domain->register_within(*region.buffer->memory, address, bytes, rights)
                        : domain.domain->register_at(address, bytes, rights, region.region.get());
  } catch (const Error& error) {
    if (error.code() == Errc::invalid_argument) {
      refuse(EFAULT, "{}", error.cause());
    }
    throw;
  }
  static_cast<ibv_mr&>(region) = {.context = domain.context,
                                  .pd = &domain,
                                  .addr = memory,
                                  .length = length,
                                  .handle = region.region->keys().local,
                                  .lkey = region.region->keys().local,
                                  .rkey = region.region->keys().remote};
  region.parent = Use(&domain);
  region.pages = std::move(pages);
  region.address = iova;
  region.access = access;
}

ibv_mr* add_region(ibv_pd* domain, void* memory, std::size_t length, std::uint64_t address, unsigned access,
                   AllocatedBuffer* buffer = nullptr) noexcept {
  return value_call("ibv_reg_mr", [&]() -> ibv_mr* {
    if (buffer != nullptr) {
      const std::span<std::byte> all = buffer->memory->bytes();
      const std::uintptr_t offset =
          reinterpret_cast<std::uintptr_t>(memory) - reinterpret_cast<std::uintptr_t>(all.data());
      if (offset > all.size() || length > all.size() - offset) {
        refuse(EINVAL, "the range lies outside its buffer");
      }
    }
    auto region = std::make_unique<Region>();
    region->buffer = Use(buffer);
    describe_call("pd={}, addr={}, length={}, access={:#x}", fmt::ptr(domain), memory, length, access);
    region->share = Share(*own<Domain>(domain).owner->adapter, Counted::mr);
    register_as(*region, own<Domain>(domain), memory, length, address, access);
    return region.release();
  });
}

void check_no_window_on(const Region& region) {
  if (region.parent->domain->windows().has_window_on(region.region->keys().local)) {
    refuse(EBUSY, "a memory window is still bound to the region");
  }
}

}  // namespace

void add_memory_calls(verbs_context& context) noexcept {
  context.context.ops.alloc_mw = [](ibv_pd* native, ibv_mw_type type) {
    return value_call("ibv_alloc_mw", [&]() -> ibv_mw* {
      auto& domain = own<Domain>(native);
      if (const unsigned number = raw_value(type); number != IBV_MW_TYPE_1 && number != IBV_MW_TYPE_2) {
        refuse(EINVAL, "there are no windows of type {}", number);
      }
      auto window = std::make_unique<Window>();
      window->share = Share(*domain.owner->adapter, Counted::mw);
      using Type = software::WindowTable::Type;
      const std::uint32_t key = window->first_key =
          domain.domain->windows().allocate(type == IBV_MW_TYPE_1 ? Type::one : Type::two);
      static_cast<ibv_mw&>(*window) = {
          .context = domain.context, .pd = native, .rkey = key, .handle = key, .type = type};
      window->parent = Use(&domain);
      return window.release();
    });
  };
  context.context.ops.dealloc_mw = [](ibv_mw* native) {
    return destroy_call<Window>("ibv_dealloc_mw", native, [](const Window& window) {
      window.parent->domain->windows().deallocate(window.first_key);
    });
  };
}

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return value_call("ibv_alloc_pd", [&]() -> ibv_pd* {
    auto domain = std::make_unique<Domain>();
    domain->owner = own<Context>(context).self;
    domain->share = Share(*domain->owner->adapter, Counted::pd);
    domain->context = context;
    domain->domain =
        std::static_pointer_cast<software::Domain>(domain->owner->device->create_protection_domain());
    domain->handle = static_cast<std::uint32_t>(domain->domain->serial_number());
    return domain.release();
  });
}

int ibv_dealloc_pd(ibv_pd* native) {
  return destroy_call<Domain>("ibv_dealloc_pd", native, [](const Domain& domain) {
    domain.check_unused("regions, windows, queues or address handles");
  });
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* memory, std::size_t length, int access) {
  return add_region(domain, memory, length, reinterpret_cast<std::uintptr_t>(memory),
                    static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* domain, void* memory, std::size_t length, std::uint64_t address, int access) {
  return add_region(domain, memory, length, address, static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* memory, std::size_t length, std::uint64_t address,
                         unsigned access) {
  return add_region(domain, memory, length, address, access);
}

int ibv_rereg_mr(ibv_mr* native, int flags, ibv_pd* domain, void* memory, std::size_t length, int access) {
  int outcome = IBV_REREG_MR_ERR_INPUT;  // Of a refusal: libibverbs's own, or else the kernel's.
  const int failure = status_call("ibv_rereg_mr", [&] {
    auto& region = own<Region>(native);
    const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
    const bool has_access = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0;
    if ((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0 || (moves && (memory == nullptr || length == 0)) ||
        (access != 0 && !has_access) || region.buffer.get() != nullptr) {
      refuse(EINVAL, "the arguments do not fit the flags {:#x}, or the region is of ibv_alloc_buf()", flags);
    }
    outcome = IBV_REREG_MR_ERR_CMD;
    if (flags == 0) {
      refuse(EINVAL, "the flags ask for no change");
    }
    check_no_window_on(region);
    register_as(region, own<Domain>((flags & IBV_REREG_MR_CHANGE_PD) != 0 ? domain : region.pd),
                moves ? memory : region.addr, moves ? length : region.length,
                moves ? reinterpret_cast<std::uintptr_t>(memory) : region.address,
                has_access ? static_cast<unsigned>(access) : region.access);
  });
  return failure != 0 ? outcome : 0;
}

int ibv_dereg_mr(ibv_mr* native) {
  return destroy_call<Region>("ibv_dereg_mr", native, [](const Region& region) {
    check_no_window_on(region);
    region.parent->recent_senders.let_catch_up();
  });
}

// These are newer than some of the headers that we build with, so their names are for the linker alone.
void* allocate_buffer(ibv_pd* native, std::size_t size, AllocatedBuffer** handle) __asm__("ibv_alloc_buf");
void free_buffer(AllocatedBuffer* buffer) __asm__("ibv_free_buf");
ibv_mr* register_buffer(ibv_pd* domain, AllocatedBuffer* buffer, void* memory, std::size_t length,
                        int access) __asm__("ibv_reg_buf_mr");
ibv_mr* register_by_attributes(ibv_pd* domain, const RegionAttributes* attributes) __asm__("ibv_reg_mr_ex");

void* allocate_buffer(ibv_pd* native, std::size_t size, AllocatedBuffer** handle) {
  return value_call("ibv_alloc_buf", [&]() -> void* {
    auto& domain = own<Domain>(native);
    check_limit("size", size, domain.owner->adapter->limits().max_mr_size);
    auto buffer = std::make_unique<AllocatedBuffer>();
    buffer->parent = Use(&domain);
    buffer->memory = domain.domain->allocate(size, {.access = Access::all, .alignment = base::page_size()});
    AllocatedBuffer*& result = required(handle);
    result = buffer.release();
    return result->memory->bytes().data();
  });
}

void free_buffer(AllocatedBuffer* buffer) {
  status_call("ibv_free_buf", [&] {
    if (!required(buffer).stamp.is_inherited()) {
      buffer->check_unused("regions");
      delete buffer;
    }
  });
}

ibv_mr* register_buffer(ibv_pd* domain, AllocatedBuffer* buffer, void* memory, std::size_t length,
                        int access) {
  return add_region(domain, memory, length, reinterpret_cast<std::uintptr_t>(memory),
                    static_cast<unsigned>(access), buffer);
}

ibv_mr* register_by_attributes(ibv_pd* domain, const RegionAttributes* attributes) {
  using Given = RegionAttributes;
  const std::uint64_t mask = attributes->mask;
  if ((mask & ~(Given::has_iova | Given::has_buffer)) != Given::has_memory) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  return add_region(
      domain, attributes->memory, attributes->length,
      (mask & Given::has_iova) != 0 ? attributes->iova : reinterpret_cast<std::uintptr_t>(attributes->memory),
      static_cast<unsigned>(attributes->access),
      (mask & Given::has_buffer) != 0 ? attributes->buffer : nullptr);
}

}  // extern "C"

}  // namespace verbena::dropin
