#include "base/biased_lock.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>

#include "base/cancellation.hpp"
#include "base/fork.hpp"
#include "base/spinner.hpp"

namespace verbena::base {
namespace {

/// Every live thread that has taken a lock. It needs no allocation, so a thread's first post makes none.
struct ThreadList {
  std::mutex mutex;  // A record cannot go while this is held.
  ThreadRecord* first = nullptr;
  std::atomic<bool> any_bias = false;
};

constinit ThreadList thread_list;

void unlist_this_thread(void* /*record*/) {
  const std::scoped_lock lock(thread_list.mutex);
  ThreadRecord** link = &thread_list.first;
  while (*link != nullptr && *link != &this_thread_record) {
    link = &(*link)->next;
  }
  if (*link != nullptr) {
    *link = this_thread_record.next;
  }
  this_thread_record.self = nullptr;
}

/// A forked child starts with an empty list, and a thread leaves the list as it ends.
void arrange_unlisting() noexcept {
  static constinit bool arranged = false;
  static constinit std::optional<pthread_key_t> exit_key;
  const auto no_forks = block_forks();
  if (!std::exchange(arranged, true)) {
    on_fork_in_child([]() noexcept {
      std::construct_at(&thread_list);
      this_thread_record.self = nullptr;
    });
  }
  if (pthread_key_t key{}; !exit_key && ::pthread_key_create(&key, &unlist_this_thread) == 0) {
    exit_key = key;
  }
  if (exit_key) {
    ::pthread_setspecific(*exit_key, &this_thread_record);
  }
}

void list_this_thread() noexcept {
  arrange_unlisting();
  ThreadRecord& me = this_thread_record;
  const std::scoped_lock lock(thread_list.mutex);
  me.next = std::exchange(thread_list.first, &me);
  me.self = &me;
}

/// Waits while `busy(record)` is true and the record's thread lives. Sections are short, but their thread may
/// need this core.
template <typename Busy>
void wait_for_thread(const void* record, Busy busy) noexcept {
  constexpr int spins = 64;
  constexpr int yields = 8;
  for (int round = 0;; ++round) {
    {
      const std::scoped_lock lock(thread_list.mutex);
      const ThreadRecord* listed = thread_list.first;
      while (listed != nullptr && listed != record) {
        listed = listed->next;
      }
      if (listed == nullptr || !busy(*listed)) {
        return;
      }
    }
    if (round < spins) {
      relax_cpu();
    } else if (round < spins + yields) {
      std::this_thread::yield();
    } else {
      const CancellationGuard no_cancel;
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
}

bool holds_queue_pair_lock(const ThreadRecord& record) noexcept {
  return record.held[static_cast<std::size_t>(LockLevel::queue_pair)].load(std::memory_order_acquire) !=
         nullptr;
}

}  // namespace

void wait_for_queue_pair_locks(Deadline deadline) noexcept {
  if (holds_queue_pair_lock(this_thread_record)) {
    return;
  }
  full_fence();
  if (thread_list.any_bias.load()) {
    fence_own_threads();
  }
  // In order of address, since the list may change while we wait for one of its threads.
  for (const ThreadRecord* done = nullptr;;) {
    const ThreadRecord* next = nullptr;
    std::uint64_t unlocks = 0;
    {
      const std::scoped_lock lock(thread_list.mutex);
      for (const ThreadRecord* record = thread_list.first; record != nullptr; record = record->next) {
        if (std::less()(done, record) && (next == nullptr || std::less()(record, next)) &&
            holds_queue_pair_lock(*record)) {
          next = record;
          unlocks = record->queue_pair_unlocks.load(std::memory_order_acquire);
        }
      }
    }
    if (next == nullptr) {
      return;
    }
    wait_for_thread(next, [&](const ThreadRecord& record) {
      return holds_queue_pair_lock(record) &&
             record.queue_pair_unlocks.load(std::memory_order_acquire) == unlocks && Clock::now() < deadline;
    });
    done = next;
  }
}

void BiasedLockBase::revoke(LockLevel level) noexcept {
  const void* owner = owner_.exchange(this);
  fence_own_threads();
  wait_for_thread(owner, [&](const ThreadRecord& record) {
    return record.held[static_cast<std::size_t>(level)].load(std::memory_order_acquire) == this;
  });
  // A lock that really is shared soon stops paying for revocations. One that a timer takes now and then,
  // while its owner is preempted, goes straight back to that owner.
  const bool has_paid = Clock::now() - biased_since_ >= tuning::bias_that_pays;
  streak_needed_ = has_paid ? tuning::shortest_streak : std::min(2 * streak_needed_, tuning::longest_streak);
}

void BiasedLockBase::unlock_mutex() noexcept {
  holds_mutex_ = false;
  mutex_.unlock();
}

void BiasedLockBase::lock_slowly(LockLevel level) noexcept {
  ThreadRecord& me = this_thread_record;
  me.held[static_cast<std::size_t>(level)].store(nullptr, std::memory_order_release);
  if (me.self == nullptr) {
    list_this_thread();
  }
  mutex_.lock();
  if (owner_.load(std::memory_order_relaxed) != this) {
    revoke(level);
    streak_ = 0;
  }
  holds_mutex_ = true;
  me.held[static_cast<std::size_t>(level)].store(this, std::memory_order_relaxed);
  streak_ = std::exchange(latest_, &me) == &me ? streak_ + 1 : 0;
  if (streak_ >= streak_needed_ && can_fence_own_threads()) {
    thread_list.any_bias.store(true);
    biased_since_ = Clock::now();
    owner_.store(&me, std::memory_order_relaxed);
  }
  if (level == LockLevel::queue_pair) {
    full_fence();  // Pairs with wait_for_queue_pair_locks(): it sees `held`, or we see what it unpublished.
  }
}

}  // namespace verbena::base
