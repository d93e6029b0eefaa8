#pragma once

#include <dlfcn.h>

#include <atomic>

namespace verbena::dropin {

/// The definition that ours hides: the C library's, or that of a sanitizer or an allocator.
template <auto* ours>
auto next_definition(const char* name) noexcept {
  static constinit std::atomic<void*> next = nullptr;
  if (next.load(std::memory_order_relaxed) == nullptr) {
    // In a program that links librdmacm alone and preloads nothing, the C library comes before us.
    void* const after_ours = ::dlsym(RTLD_NEXT, name);
    next.store(after_ours != nullptr ? after_ours : ::dlsym(RTLD_DEFAULT, name), std::memory_order_relaxed);
  }
  return reinterpret_cast<decltype(ours)>(next.load(std::memory_order_relaxed));
}

}  // namespace verbena::dropin
