#include "provider/software/memory/allocator.hpp"

#include <sys/sysinfo.h>

#include <algorithm>

#include "base/barriers.hpp"
#include "base/logging.hpp"
#include "base/pages.hpp"
#include "base/random.hpp"
#include "base/tasks.hpp"

namespace verbena::software {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20U;
constexpr std::size_t first_arena = 4 * mebibyte;
constexpr std::size_t largest_step = 1024 * mebibyte;
/// An empty arena up to this size is kept if it is the newest, so that a loop of allocations maps nothing.
constexpr std::size_t largest_spare = 64 * mebibyte;
constexpr std::size_t huge_page = 2 * mebibyte;

/// The kernel would grant a shared file of any size, and end the process when it ran out of pages.
void check_that_it_could_fit(std::size_t size) {
  struct sysinfo machine{};
  ::sysinfo(&machine);
  const std::uint64_t total = (std::uint64_t{machine.totalram} + machine.totalswap) * machine.mem_unit;
  if (size > total) {
    base::fail(Errc::limit_reached, "allocate memory", "{} bytes are more than this machine's memory of {}",
               size, total);
  }
}

}  // namespace

void Allocation::add_writer(const std::shared_ptr<const CopyMarker>& marker, pid_t process) {
  const std::scoped_lock lock(mutex_);
  // Tidying only when the list would have to grow keeps this constant on average.
  if (writers_.size() == writers_.capacity()) {
    std::erase_if(writers_, [&](const Writer& writer) {
      return writer.marker.expired() || writer.marker.lock() == marker;
    });
    writers_.reserve(2 * writers_.size());
  }
  writers_.push_back({.marker = marker, .process = process});
}

void Allocation::revoke() noexcept {
  // A peer makes its marker odd and then reads the cell. So either it finds zero, or we find it in its copy.
  arena_->cell(block_.cell).store(0);
  base::full_fence();
  for (Writer& writer : writers_) {
    const auto marker = writer.marker.lock();
    writer.seen = marker ? marker->count.load() : 0;
    if (const pid_t thread = marker && is_lent() ? marker->thread.load() : 0; thread != 0) {
      base::wait_while_running(writer.process, thread, base::Copier::permit,
                               [&] { return !writer.is_in_same_copy(); });
    }
  }
}

bool Allocation::Writer::is_in_same_copy() const noexcept {
  const auto held = marker.lock();
  return seen % 2 == 1 && held && held->count.load() == seen;
}

bool Allocation::has_writer_in_mid_copy() noexcept {
  return std::ranges::any_of(writers_, &Writer::is_in_same_copy);
}

template <typename Take>
Allocation* Allocator::add(Arena& arena, Access rights, std::uint64_t token, Take take) {
  set_aside_.reserve(base::round_up(allocations_.size() + 1, 1024));  // So that free() needs no memory.
  const std::optional<Arena::Block> block = take();
  if (!block) {
    return nullptr;
  }
  auto created = std::make_unique<Allocation>(arena, rights, token);
  Allocation& allocation = *allocations_.emplace(created.get(), std::move(created)).first->second;
  allocation.block_ = *block;
  arena.cell(block->cell).store(token);
  return &allocation;
}

Allocation* Allocator::allocate_grant(const Allocation& whole) {
  const auto token = base::random_nonzero<std::uint64_t>();
  const std::scoped_lock lock(mutex_);
  return add(*whole.arena_, whole.access_, token, [&] { return whole.arena_->take_cell_for(whole.block_); });
}

Allocation& Allocator::carve(std::size_t size, std::size_t alignment, Access rights) {
  const auto token = base::random_nonzero<std::uint64_t>();
  const std::scoped_lock lock(mutex_);
  recycle_what_is_safe();
  std::list<Arena>& series = series_[rights];
  for (auto arena = series.begin();; ++arena) {
    if (arena == series.end()) {
      check_that_it_could_fit(size);
      const std::size_t step =
          series.empty() ? first_arena : std::min(2 * series.back().capacity(), largest_step);
      arena = series.emplace(series.end(), std::max(step, size + alignment),
                             without(rights, Access::remote_read) != Access::none);
    }
    if (Allocation* allocation = add(*arena, rights, token, [&] { return arena->take(size, alignment); })) {
      return *allocation;
    }
  }
}

Allocation& Allocator::allocate(std::size_t size, const AllocateOptions& options) {
  // Whole pages for all but small blocks, so that freeing gives them back.
  const std::size_t unit =
      options.huge_pages ? huge_page : (size >= base::page_size() ? base::page_size() : base::cache_line);
  Allocation& allocation =
      carve(base::round_up(std::max<std::size_t>(size, 1), unit), std::max(options.alignment, unit),
            without(options.access, Access::local_write));
  const std::span<std::byte> bytes = allocation.bytes();
  if (options.huge_pages) {
    base::advise_pages(bytes.data(), bytes.size(), MADV_HUGEPAGE);
  }
  for (std::size_t offset = 0; options.prefault && offset < bytes.size(); offset += base::page_size()) {
    std::atomic_ref(bytes[offset]).store(std::byte{0}, std::memory_order_relaxed);
  }
  return allocation;
}

void Allocator::free(Allocation& allocation) noexcept {
  allocation.revoke();
  const bool in_use = allocation.has_writer_in_mid_copy();
  if (!in_use) {
    allocation.arena_->zero(allocation.block_);
  }
  const std::scoped_lock lock(mutex_);
  if (in_use) {
    set_aside_.push_back(&allocation);
  } else {
    recycle(allocation);
  }
  recycle_what_is_safe();
}

void Allocator::recycle_what_is_safe() noexcept {
  std::erase_if(set_aside_, [this](Allocation* allocation) {
    if (allocation->has_writer_in_mid_copy()) {
      return false;
    }
    allocation->arena_->zero(allocation->block_);
    recycle(*allocation);
    return true;
  });
}

void Allocator::recycle(Allocation& allocation) noexcept {
  try {
    allocation.arena_->give_back(allocation.block_);
  } catch (const std::bad_alloc&) {
    base::log(LogLevel::warning, "out of memory: a freed block stays unused until its arena goes");
  }
  std::list<Arena>& series = series_.find(allocation.access_)->second;
  allocations_.erase(&allocation);
  const Arena* newest = &series.back();
  series.remove_if([newest](const Arena& arena) {
    return arena.is_empty() && (&arena != newest || arena.capacity() > largest_spare);
  });
}

}  // namespace verbena::software
