#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/biased_lock.hpp"
#include "base/cancellation.hpp"
#include "base/spinner.hpp"

namespace verbena::rpc {

using Lock = base::BiasedLock<base::LockLevel::rpc>;

/// A thread that waits for something of a client's. It is a condition variable for the client's lock, which
/// both calls need, and it costs nothing until the thread does wait on it.
class Waiter {
 public:
  /// Lets go of `lock` until wake() or the deadline.
  void park(Lock& lock, Deadline deadline, WaitMode mode) noexcept {
    Parking parking;
    parking_ = &parking;
    lock.unlock();
    const auto is_woken = [&] { return parking.is_woken.load(std::memory_order_relaxed); };
    base::Spinner(deadline).wait(mode, is_woken, [&](Deadline until) {
      const base::CancellationGuard no_cancel;
      std::unique_lock held(parking.mutex);
      return parking.changed.wait_until(held, until, is_woken);
    });
    lock.lock();
    parking_ = nullptr;
  }

  /// Does nothing unless the thread is parked.
  void wake() noexcept {
    if (Parking* const parking = std::exchange(parking_, nullptr)) {
      {
        const std::scoped_lock held(parking->mutex);
        parking->is_woken.store(true, std::memory_order_relaxed);
      }
      parking->changed.notify_one();
    }
  }

  Waiter* next = nullptr;         ///< In the client's list.
  bool follows_progress = false;  ///< Whether it is woken whenever anything has happened on the connection.
  bool is_settled = false;        ///< Whether its call has ended.

 private:
  struct Parking {
    std::atomic<bool> is_woken = false;
    std::mutex mutex;
    std::condition_variable changed;
  };

  Parking* parking_ = nullptr;
};

}  // namespace verbena::rpc
