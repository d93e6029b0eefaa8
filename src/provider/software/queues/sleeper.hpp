#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "base/descriptor.hpp"

namespace verbena::software {

/// One thread asleep on a completion queue. It can always be woken, even with no descriptor left.
class Sleeper {
 public:
  /// With `watches_links` it sleeps in poll(), if it can get a descriptor to be woken by.
  explicit Sleeper(bool watches_links) noexcept;
  Sleeper(const Sleeper&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  ~Sleeper();

  /// Opens the first descriptor, so that a sleep needs no heap.
  static void prepare();
  /// Closes the others that earlier sleeps have left.
  static void trim() noexcept;

  /// Whether sleep() can be given descriptors.
  [[nodiscard]] bool can_watch() const noexcept { return signal_ != nullptr; }
  /// The first of `descriptors` is filled in here.
  void sleep(std::span<pollfd> descriptors, Deadline deadline) noexcept;
  /// Called under the queue's lock, which keeps the sleeper from leaving meanwhile.
  void wake() noexcept;

  Sleeper* next = nullptr;  // Guarded by the queue's lock.

 private:
  std::unique_ptr<base::Signal> signal_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool asleep_ = false;
};

}  // namespace verbena::software
