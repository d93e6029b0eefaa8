#pragma once

#include <poll.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include "provider/software/queues/bell.hpp"

namespace verbena::software {

/// One thread asleep on a completion queue. It can always be woken, even with no descriptor left.
class Sleeper {
 public:
  /// Sleeps in poll(). A thread's cancellation may unwind through it.
  using Block = std::function<void(std::span<pollfd> descriptors)>;

  /// It takes a bell, if there is one to be had.
  Sleeper() noexcept;
  Sleeper(const Sleeper&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  ~Sleeper();

  /// Opens the first bell, so that a sleep needs no heap.
  static void prepare();
  /// Closes the others that earlier sleeps have left.
  static void trim() noexcept;

  /// Where peers can wake it. With Bell::nobody it watches no descriptor, and so leaves the links to others.
  [[nodiscard]] Bell::Name bell() const noexcept { return bell_ != nullptr ? bell_->name() : Bell::nobody; }

  /// For one that has a bell. The first of `descriptors` is filled in here.
  void sleep(std::span<pollfd> descriptors, const Block& block);
  /// For one that has none.
  void sleep(Deadline deadline) noexcept;

  /// Called under the queue's lock, which keeps the sleeper from leaving meanwhile.
  void wake() noexcept;

  Sleeper* next = nullptr;  // Guarded by the queue's lock.

 private:
  std::unique_ptr<Bell> bell_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool asleep_ = false;
};

}  // namespace verbena::software
