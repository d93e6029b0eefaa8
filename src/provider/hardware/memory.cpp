#include "provider/hardware/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <limits>

#include "base/address_space.hpp"
#include "base/errors.hpp"
#include "base/pages.hpp"
#include "provider/device.hpp"

namespace verbena::hardware {
namespace {

class Region final : public provider::MemoryRegion {
 public:
  Region(std::shared_ptr<provider::ProtectionDomain> domain, std::span<std::byte> bytes, Access access,
         Native<ibv_mr> native, base::Pages pages)
      : MemoryRegion(std::move(domain), bytes, access,
                     native ? Keys{.local = native->lkey, .remote = native->rkey} : Keys{}),
        pages_(std::move(pages)),
        native_(std::move(native)) {}
  ~Region() override { deregister(); }

 private:
  void release() noexcept override {
    native_.reset();
    pages_.reset();
  }

  base::Pages pages_;  // Null for the caller's own memory.
  Native<ibv_mr> native_;
};

std::shared_ptr<Region> make_region(Domain& domain, std::span<std::byte> bytes, Access access,
                                    base::Pages pages) {
  // Drivers refuse to register nothing, and a request of no bytes needs no key.
  Native<ibv_mr> native;
  if (!bytes.empty()) {
    const std::string operation = fmt::format("register {} bytes", bytes.size());
    native = own(
        library().ibv_reg_mr(domain.native_handle(), bytes.data(), bytes.size(), static_cast<int>(access)),
        operation);
  }
  return base::make_owned<Region>(domain.shared_from_this(), bytes, access, std::move(native),
                                  std::move(pages));
}

}  // namespace

Domain::Domain(const std::shared_ptr<provider::Device>& adapter)
    : ProtectionDomain(adapter),
      native_(own(library().ibv_alloc_pd(adapter->native_handle()), "create a protection domain")) {}

std::shared_ptr<provider::MemoryRegion> Domain::register_memory(std::span<std::byte> memory, Access access) {
  try {
    return make_region(*this, memory, access, {});
  } catch (const Error&) {
    // Only afterwards, to name the cause: an adapter may take memory that the CPU cannot reach.
    base::check_accessible("register memory", memory, has(access, Access::local_write));
    throw;
  }
}

std::shared_ptr<provider::MemoryRegion> Domain::allocate(std::size_t size, const AllocateOptions& options) {
  constexpr std::size_t huge_page_size = std::size_t{2} << 20U;
  const std::size_t alignment = std::max(options.alignment, options.huge_pages ? huge_page_size : 1);
  const std::size_t slack = alignment > base::page_size() ? alignment : 0;
  // A size too large to add to stays too large to map.
  std::size_t space =
      std::clamp<std::size_t>(size, 1, std::numeric_limits<std::size_t>::max() - slack) + slack;
  void* start = ::mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    const int number = errno;
    throw base::errno_error(number, fmt::format("allocate {} bytes", size));
  }
  base::Pages pages(start, base::Unmapper{space});
  std::align(alignment, size, start, space);
  if (options.huge_pages) {
    ::madvise(start, size, MADV_HUGEPAGE);
  }
  // An adapter would pin every page anyway, but a device in software need not.
  for (std::size_t offset = 0; options.prefault && offset < size; offset += base::page_size()) {
    static_cast<volatile std::byte*>(start)[offset] = {};
  }
  return make_region(*this, {static_cast<std::byte*>(start), size}, options.access, std::move(pages));
}

}  // namespace verbena::hardware
