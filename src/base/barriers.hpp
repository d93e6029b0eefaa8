#pragma once

#include <atomic>
#include <cstdint>

// Two threads that each store a flag and then load the other's need a full fence on both sides. Where one
// side runs millions of times more often, membarrier() lets the rare side pay for both: it makes every
// running thread execute a fence, so the frequent side only has to keep the compiler from reordering.

namespace verbena::base {

inline void compiler_fence() noexcept { std::atomic_signal_fence(std::memory_order_seq_cst); }

template <std::memory_order order>
void thread_fence() noexcept {
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
  __sync_synchronize();  // GCC refuses the standard form under ThreadSanitizer.
#else
  std::atomic_thread_fence(order);
#endif
}

inline void full_fence() noexcept { thread_fence<std::memory_order_seq_cst>(); }
inline void acquire_fence() noexcept { thread_fence<std::memory_order_acquire>(); }
inline void release_fence() noexcept { thread_fence<std::memory_order_release>(); }

/// Registers the process for both fences below. Call it before starting threads, when it is cheap.
void register_for_remote_fences() noexcept;

/// Whether fence_own_threads() works here. A seccomp filter may forbid it.
bool can_fence_own_threads() noexcept;
/// A full fence on every thread of this process.
void fence_own_threads() noexcept;

/// Whether this process can call fence_all_processes(), and is reached when another does.
bool can_fence_all_processes() noexcept;
/// Stands for any fence_all_processes() that begins after this call, so that many changes can share one.
std::uint64_t next_fence_of_all() noexcept;
/// A full fence on every thread of every registered process, unless there has been the one that `fence`
/// stands for. The caller's own thread always gets one.
void fence_all_processes(std::uint64_t fence) noexcept;

}  // namespace verbena::base
