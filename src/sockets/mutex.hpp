#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

namespace verbena::sockets {

/// A mutex that is inlined. A socket's lock is taken or released three times between a message and its
/// answer, and with `std::mutex` that is about a hundred instructions.
class Mutex {
 public:
  void lock() noexcept {
    State expected = State::free;
    if (!state_.compare_exchange_strong(expected, State::held, std::memory_order_acquire)) [[unlikely]] {
      lock_slowly();
    }
  }

  void unlock() noexcept {
    if (state_.exchange(State::free, std::memory_order_release) == State::awaited) [[unlikely]] {
      futex(FUTEX_WAKE_PRIVATE, 1);
    }
  }

 private:
  enum class State : std::uint32_t { free, held, awaited };  // NOLINT(performance-enum-size): a futex word.

  // A thread that has slept cannot know whether others still do, so it takes the lock as awaited.
  [[gnu::noinline]] void lock_slowly() noexcept {
    while (state_.exchange(State::awaited, std::memory_order_acquire) != State::free) {
      futex(FUTEX_WAIT_PRIVATE, static_cast<std::uint32_t>(State::awaited));
    }
  }

  [[gnu::noinline]] void futex(int operation, std::uint32_t value) noexcept {
    ::syscall(SYS_futex, &state_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<State> state_ = State::free;
};

}  // namespace verbena::sockets
