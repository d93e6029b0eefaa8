#include "allocation_counter.hpp"

#include <cerrno>
#include <cstdlib>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define VERBENA_SANITIZER_OWNS_MALLOC
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define VERBENA_SANITIZER_OWNS_MALLOC
#endif
#endif

namespace {

thread_local std::size_t allocations_so_far = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {
#ifdef VERBENA_SANITIZER_OWNS_MALLOC

void __sanitizer_malloc_hook(const volatile void* /*block*/, std::size_t /*size*/) { ++allocations_so_far; }

#else

void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* block, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept {
  ++allocations_so_far;
  return __libc_malloc(size);
}

void* calloc(std::size_t count, std::size_t size) noexcept {
  ++allocations_so_far;
  return __libc_calloc(count, size);
}

void* realloc(void* block, std::size_t size) noexcept {
  ++allocations_so_far;
  return __libc_realloc(block, size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++allocations_so_far;
  return __libc_memalign(alignment, size);
}

int posix_memalign(void** block, std::size_t alignment, std::size_t size) noexcept {
  *block = aligned_alloc(alignment, size);
  return *block != nullptr ? 0 : ENOMEM;
}

#endif
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

std::size_t verbena::test::allocations_in(const std::function<void()>& body) {
  const std::size_t before = allocations_so_far;
  body();
  return allocations_so_far - before;
}

std::size_t verbena::test::allocations_of_this_thread() { return allocations_so_far; }
