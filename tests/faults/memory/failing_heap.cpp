#include "faults/memory/failing_heap.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

#if defined(__SANITIZE_THREAD__)
#define VERBENA_SANITIZER_OWNS_NEW
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define VERBENA_SANITIZER_OWNS_NEW
#endif
#endif

namespace verbena::test {
namespace {

std::atomic<bool> heap_is_failing = false;
std::atomic<bool> heap_fails_for_good = false;
std::atomic<std::int64_t> successes_left = 0;

[[maybe_unused]] void* try_to_allocate(std::size_t size, std::align_val_t alignment = {}) noexcept {
  if (heap_is_failing) {
    if (const std::int64_t left = successes_left--; left == 0 || (left < 0 && heap_fails_for_good)) {
      return nullptr;
    }
  }
  void* block = nullptr;
  const std::size_t boundary = std::max(static_cast<std::size_t>(alignment), alignof(std::max_align_t));
  return ::posix_memalign(&block, boundary, size) == 0 ? block : nullptr;
}

[[maybe_unused]] void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

}  // namespace

FailingHeap::FailingHeap(std::int64_t successes, For how_long) {
  successes_left = successes;
  heap_fails_for_good = how_long == For::good;
  heap_is_failing = true;
}

FailingHeap::~FailingHeap() { heap_is_failing = false; }

bool FailingHeap::has_struck() { return successes_left < 0; }

}  // namespace verbena::test

#ifndef VERBENA_SANITIZER_OWNS_NEW

using verbena::test::or_throw;
using verbena::test::try_to_allocate;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t size) { return or_throw(try_to_allocate(size)); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return or_throw(try_to_allocate(size, alignment));
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return try_to_allocate(size); }
void* operator new(std::size_t size, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  return try_to_allocate(size, alignment);
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(block);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif
