// The calls by which a program takes memory away from under a region. Each tells the device, and then goes
// on to the definition that it hides. So a library that patches the C library's own, as UCX and libfabric do,
// still sees every call.

#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <utility>

#include "base/address_space.hpp"
#include "base/sanitizers.hpp"
#include "dropin/interposing.hpp"
#include "provider/software/instruments/instruments.hpp"
#include "provider/software/instruments/releases.hpp"
#include "provider/software/memory/backing.hpp"

extern "C" void __libc_free(void* block);

namespace verbena::dropin {
namespace {

using software::Backing;
using Range = Backing::Range;

using How = software::happening::Released::How;

/// One for each copy of the library that has asked. They are filled in order.
constinit std::array<std::atomic<software::ReleaseWatcher>, 8> release_watchers{};

bool may_have_regions() noexcept {
  return Backing::latest_serial() != 0 || release_watchers.front().load(std::memory_order_relaxed) != nullptr;
}

void announce(Range range, How how) noexcept {
  for (const auto& entry : release_watchers) {
    const software::ReleaseWatcher watcher = entry.load();
    if (watcher == nullptr) {
      break;
    }
    watcher({.range = range, .how = how}, &software::instruments);
  }
}

void lose(Range range, Backing::Serial latest = UINT64_MAX) noexcept {
  announce(range, How::unmapped);
  Backing::lose(range, latest);
}

/// Runs `tell` if there are regions. It keeps `errno`.
template <typename Tell>
void tell_device(Tell tell) noexcept {
  if (may_have_regions()) {
    const base::HiddenFromSanitizer hidden;
    const int number = errno;
    tell();
    errno = number;
  }
}

/// The kernel refuses a range that does not start on a page, and changes nothing.
Range pages_at(const void* start, std::size_t size) noexcept {
  return reinterpret_cast<std::uintptr_t>(start) % base::page_size() == 0 ? Range::of(start, size) : Range();
}

void lose_if_replaced(const void* start, std::size_t size, int flags) noexcept {
  if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED) {
    tell_device([&] { lose(pages_at(start, size)); });
  }
}

/// Runs `resize`, which returns whether `before` has moved, and leaves `kept` bytes in place if it has not.
/// Only the outcome tells which pages go, so they are guarded meanwhile.
template <typename Resize>
void follow_resize(Range before, std::size_t kept, Resize resize) noexcept {
  const Backing::Serial latest = Backing::latest_serial();
  tell_device([&] { Backing::guard(before); });
  const std::uintptr_t lost_from =
      resize() ? before.start : base::round_up(before.start + kept, base::page_size());
  tell_device([&] { lose({.start = std::min(lost_from, before.end), .end = before.end}, latest); });
}

/// Looking the definition up may free a block too, and gets null for that one.
auto next_free() noexcept {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local bool is_looking_up = false;
  static constinit std::atomic<void*> next = nullptr;
  if (next.load(std::memory_order_relaxed) == nullptr && !std::exchange(is_looking_up, true)) [[unlikely]] {
    next.store(::dlsym(RTLD_NEXT, "free"), std::memory_order_relaxed);
  }
  return reinterpret_cast<void (*)(void*)>(next.load(std::memory_order_relaxed));
}

/// A block of the C library's allocator, whose own calls of munmap() and brk() nobody can interpose. Other
/// allocators go through the calls below.
class HeapBlock {
 public:
  /// It is empty for null, or for a block of another allocator.
  explicit HeapBlock(void* block) noexcept {
    if (block != nullptr && may_have_regions() && next_free() == &__libc_free) {
      constexpr std::size_t flag_bits = 7;
      constexpr std::size_t is_mapped_bit = 2;
      const std::size_t* const header = static_cast<std::size_t*>(block) - 2;
      range_ = Range::of(header, header[1] & ~flag_bits);
      has_own_mapping_ = (header[1] & is_mapped_bit) != 0;
    }
  }

  [[nodiscard]] Range range() const noexcept { return range_; }
  [[nodiscard]] bool has_own_mapping() const noexcept { return has_own_mapping_; }

  /// A block within a heap keeps its pages, and a registration cache may rightly use its region again when
  /// the address comes back. But from now on the allocator may give those pages up.
  void prepare_to_free() const noexcept {
    if (has_own_mapping_) {
      tell_device([this] { lose(range_); });
      return;
    }
    if (release_watchers.front().load(std::memory_order_relaxed) != nullptr) {
      tell_device([this] { announce({.start = range_.start + header_size, .end = range_.end}, How::freed); });
    }
    if (range_.size() >= base::page_size()) {
      tell_device([this] { Backing::guard(range_); });
    }
  }

 private:
  static constexpr std::size_t header_size = 2 * sizeof(std::size_t);

  Range range_;
  bool has_own_mapping_ = false;
};

}  // namespace
}  // namespace verbena::dropin

extern "C" {

using namespace verbena::dropin;

void verbena_report_releases(verbena::software::ReleaseWatcher watcher) noexcept {
  for (auto& entry : release_watchers) {
    if (verbena::software::ReleaseWatcher none = nullptr; entry.compare_exchange_strong(none, watcher)) {
      return;
    }
  }
}

void* mmap(void* start, std::size_t size, int protection, int flags, int file, off_t offset) noexcept {
  lose_if_replaced(start, size, flags);
  return next_definition<&::mmap>("mmap")(start, size, protection, flags, file, offset);
}

void* mmap64(void* start, std::size_t size, int protection, int flags, int file, off64_t offset) noexcept {
  lose_if_replaced(start, size, flags);
  return next_definition<&::mmap64>("mmap64")(start, size, protection, flags, file, offset);
}

int munmap(void* start, std::size_t size) noexcept {
  tell_device([&] { lose(pages_at(start, size)); });
  return next_definition<&::munmap>("munmap")(start, size);
}

void* mremap(void* start, std::size_t size, std::size_t new_size, int flags, ...) noexcept {
  std::va_list rest;
  va_start(rest, flags);
  void* const target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  lose_if_replaced(target, new_size, (flags & MREMAP_FIXED) != 0 ? MAP_FIXED : 0);
  void* result = MAP_FAILED;
  follow_resize(pages_at(start, size), new_size, [&] {
    result = next_definition<&::mremap>("mremap")(start, size, new_size, flags, target);
    return result != start && result != MAP_FAILED;
  });
  return result;
}

int mprotect(void* start, std::size_t size, int protection) noexcept {
  if ((protection & PROT_WRITE) == 0) {
    tell_device([&] { Backing::guard(pages_at(start, size)); });
  }
  return next_definition<&::mprotect>("mprotect")(start, size, protection);
}

int madvise(void* start, std::size_t size, int advice) noexcept {
  if (advice == MADV_DONTNEED || advice == MADV_FREE) {
    tell_device([&] {
      announce(pages_at(start, size), How::emptied);
      Backing::lose_if_private(pages_at(start, size));
    });
  } else if (advice == MADV_REMOVE) {
    tell_device([&] { lose(pages_at(start, size)); });
  }
  return next_definition<&::madvise>("madvise")(start, size, advice);
}

int shmdt(const void* start) noexcept {
  tell_device([&] { lose(verbena::base::mapping_that_starts_at(start)); });
  return next_definition<&::shmdt>("shmdt")(start);
}

void free(void* block) noexcept {
  const HeapBlock freed(block);
  if (const auto next = next_free(); freed.range().size() == 0) {
    return next != nullptr ? next(block) : void();
  }
  freed.prepare_to_free();
  __libc_free(block);
  Backing::lose_beyond_heap();
}

void* realloc(void* block, std::size_t size) noexcept {
  const auto next = next_definition<&::realloc>("realloc");
  const HeapBlock resized(block);
  if (resized.range().size() == 0) {
    return next(block, size);
  }
  void* result = nullptr;
  if (resized.has_own_mapping()) {
    const std::size_t header = reinterpret_cast<std::uintptr_t>(block) - resized.range().start;
    follow_resize(resized.range(), header + size, [&] {
      result = next(block, size);
      return result != block && (result != nullptr || size == 0);
    });
  } else {
    resized.prepare_to_free();
    result = next(block, size);
    Backing::lose_beyond_heap();
  }
  return result;
}

int malloc_trim(std::size_t padding) noexcept {
  const int result = next_definition<&::malloc_trim>("malloc_trim")(padding);
  tell_device(Backing::lose_beyond_heap);
  return result;
}

}  // extern "C"
