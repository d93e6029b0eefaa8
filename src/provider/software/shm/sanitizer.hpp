#pragma once

#include <array>
#include <cstdint>

#include "base/sanitizers.hpp"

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
