#pragma once

namespace verbena::base {

/// Starts to take a cache line away from the other cores, so that a later store to it does not wait.
inline void prefetch_for_writing(const void* line) noexcept {
#ifdef __x86_64__
  // Without -mprfchw the builtin would fetch for reading. Processors that lack the instruction skip it.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace verbena::base
