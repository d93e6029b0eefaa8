#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/barriers.hpp"
#include "base/tuning.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::base {

/// Locks are taken in this order, and a thread holds at most one of each level.
enum class LockLevel : std::uint8_t {
  rpc,              ///< The calls of an RPC client, or the answers of a server's connection.
  message_channel,  ///< A message channel, which its one user shares with a background thread.
  poll_set,         ///< The queue pairs that a completion queue drives.
  queue_pair,       ///< A queue pair's engine and link. Registered memory is touched only under it.
  leaf,             ///< A completion queue's entries, or a shared receive queue.
  instrument,       ///< What an observer remembers. It is called under any of the others.
};

/// What other threads may see of a thread's locks.
struct ThreadRecord {
  ThreadRecord* self = nullptr;  // Null unless the thread is listed, so that it then matches no lock's owner.
  std::array<std::atomic<const void*>, 6> held{};
  std::atomic<std::uint64_t> queue_pair_unlocks = 0;
  ThreadRecord* next = nullptr;
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadRecord this_thread_record;

/// Returns once every thread that held a queue pair's lock at the call has let go of it. What was unpublished
/// before the call is then out of every link's reach. A caller that holds such a lock itself does not wait
/// for the others, which could be waiting for it in the same way.
void wait_for_queue_pair_locks(Deadline deadline = Deadline::max()) noexcept;

/// The part of BiasedLock that does not depend on the level.
class BiasedLockBase {
 protected:
  [[gnu::cold]] void lock_slowly(LockLevel level) noexcept;
  [[gnu::cold]] void unlock_mutex() noexcept;

  /// `this` stands for no owner, since it is no thread's record and is not null.
  std::atomic<const void*> owner_ = this;
  bool holds_mutex_ = false;

 private:
  void revoke(LockLevel level) noexcept;

  std::mutex mutex_;
  std::uint32_t streak_ = 0;
  std::uint32_t streak_needed_ = tuning::shortest_streak;
  const ThreadRecord* latest_ = nullptr;
  Deadline biased_since_;
};

/// A mutex that costs a few plain stores while one thread has it to itself.
///
/// Locking and unlocking take 11 instructions and 1 ns, where an uncontended std::mutex takes 65 and 18 ns
/// (GCC 12, glibc 2.36, AMD EPYC). Every post and poll pays that, and a whole message on shm takes 100 ns.
///
/// A thread that takes the mutex many times in a row becomes its owner. The owner announces itself in its
/// ThreadRecord and checks that it is still the owner; another thread clears the owner, fences the owner's
/// core, and waits for that announcement to go. One of the two must see the other's store.
template <LockLevel level>
class BiasedLock : BiasedLockBase {
 public:
  [[gnu::always_inline]] void lock() noexcept {
    if (!lock_as_owner()) [[unlikely]] {
      lock_slowly(level);
    }
  }

  [[gnu::always_inline]] void unlock() noexcept {
    const bool held_mutex = holds_mutex_;
    withdraw();
    if (held_mutex) [[unlikely]] {
      unlock_mutex();
    }
  }

  /// Returns `section(arguments...)`, run under the lock. The owner gets a copy of it with no call around it,
  /// and so has no registers to save.
  template <typename Section, typename... Arguments>
  [[gnu::always_inline]] auto hold_for(Section section, Arguments... arguments) noexcept {
    if (!lock_as_owner()) [[unlikely]] {
      return hold_slowly_for(section, arguments...);
    }
    const auto result = section(arguments...);
    withdraw();
    return result;
  }

 private:
  [[gnu::always_inline]] bool lock_as_owner() noexcept {
    announcement().store(this, std::memory_order_relaxed);
    compiler_fence();
    return owner_.load(std::memory_order_acquire) == this_thread_record.self;
  }
  [[gnu::always_inline]] static void withdraw() noexcept {
    if constexpr (level == LockLevel::queue_pair) {
      auto& unlocks = this_thread_record.queue_pair_unlocks;
      unlocks.store(unlocks.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    }
    announcement().store(nullptr, std::memory_order_release);
  }
  template <typename Section, typename... Arguments>
  [[gnu::noinline]] auto hold_slowly_for(Section section, Arguments... arguments) noexcept {
    lock_slowly(level);
    const auto result = section(arguments...);
    unlock();
    return result;
  }
  static std::atomic<const void*>& announcement() noexcept {
    return this_thread_record.held[static_cast<std::size_t>(level)];
  }
};

/// `std::scoped_lock` for the data path, where a call that the compiler declines to inline would show.
template <LockLevel level>
class Held {
 public:
  [[gnu::always_inline]] explicit Held(BiasedLock<level>& lock) noexcept : lock_(lock) { lock_.lock(); }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  [[gnu::always_inline]] ~Held() { lock_.unlock(); }

 private:
  BiasedLock<level>& lock_;
};

}  // namespace verbena::base
