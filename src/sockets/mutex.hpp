#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <thread>

namespace verbena::sockets {

/// A mutex that is inlined, and that a long call can yield. A socket's lock is taken and released three times
/// for a message and its answer, and each time `std::mutex` takes 56 instructions more (glibc, x86-64).
class Mutex {
 public:
  void lock() noexcept {
    State expected = State::free;
    if (!state_.compare_exchange_strong(expected, State::held, std::memory_order_acquire)) [[unlikely]] {
      lock_slowly(nullptr);
    }
  }

  bool try_lock_for(std::chrono::seconds time) noexcept {
    const timespec timeout{.tv_sec = time.count(), .tv_nsec = 0};
    return lock_slowly(&timeout);
  }

  void unlock() noexcept {
    if (state_.exchange(State::free, std::memory_order_release) == State::awaited) [[unlikely]] {
      futex(FUTEX_WAKE_PRIVATE, 1, nullptr);
    }
  }

  /// Lets a waiting thread have it. Merely unlocking would not: the holder is back before that one wakes.
  void yield() noexcept {
    if (waiters_.load(std::memory_order_relaxed) != 0) {
      unlock();
      while (waiters_.load(std::memory_order_relaxed) != 0 &&
             state_.load(std::memory_order_relaxed) == State::free) {
        std::this_thread::yield();
      }
      lock();
    }
  }

 private:
  enum class State : std::uint32_t { free, held, awaited };  // NOLINT(performance-enum-size): a futex word.

  // A thread that has slept cannot know whether others still do, so it takes the lock as awaited.
  [[gnu::noinline]] bool lock_slowly(const timespec* timeout) noexcept {
    waiters_.fetch_add(1, std::memory_order_relaxed);
    bool in_time = true;
    while (in_time && state_.exchange(State::awaited, std::memory_order_acquire) != State::free) {
      in_time = futex(FUTEX_WAIT_PRIVATE, static_cast<std::uint32_t>(State::awaited), timeout) == 0 ||
                errno != ETIMEDOUT;
    }
    waiters_.fetch_sub(1, std::memory_order_relaxed);
    return in_time;
  }

  [[gnu::noinline]] long futex(int operation, std::uint32_t value, const timespec* timeout) noexcept {
    return ::syscall(SYS_futex, &state_, operation, value, timeout, nullptr, 0);
  }

  std::atomic<State> state_ = State::free;
  std::atomic<std::uint32_t> waiters_ = 0;
};

}  // namespace verbena::sockets
