#pragma once

#include <array>
#include <cstdint>

#if defined(__SANITIZE_THREAD__)
#define VERBENA_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define VERBENA_THREAD_SANITIZER
#endif
#endif

#ifdef VERBENA_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

// Two ends in one process map their shared memory at two addresses, so ThreadSanitizer cannot see that a
// store through one pairs with a load through the other. These tell it, by the word's place within its page.

namespace verbena::software::shm {

#ifdef VERBENA_THREAD_SANITIZER
inline void* stand_in_for(const void* word) noexcept {
  static std::array<std::uint64_t, 64> stand_ins;
  return &stand_ins[reinterpret_cast<std::uintptr_t>(word) / 64 % stand_ins.size()];
}
inline void before_release(const void* word) noexcept { __tsan_release(stand_in_for(word)); }
inline void after_acquire(const void* word) noexcept { __tsan_acquire(stand_in_for(word)); }
#else
inline void before_release(const void* /*word*/) noexcept {}
inline void after_acquire(const void* /*word*/) noexcept {}
#endif

}  // namespace verbena::software::shm
