#include "provider/hardware/post_lock.hpp"

#include <chrono>
#include <thread>
#include <unordered_set>

#include "base/cancellation.hpp"
#include "base/fork.hpp"
#include "base/spinner.hpp"

namespace verbena::hardware {
namespace {

/// Guarded by base::block_forks().
std::unordered_set<PostLock*>& every_post_lock() {
  static std::unordered_set<PostLock*>* locks = nullptr;
  if (locks == nullptr) {
    locks = new std::unordered_set<PostLock*>;
    base::on_fork_in_child([]() noexcept {
      for (PostLock* lock : *locks) {
        lock->try_lock();
      }
    });
  }
  return *locks;
}

}  // namespace

PostLock::PostLock() {
  const auto no_forks = base::block_forks();
  every_post_lock().insert(this);
}

PostLock::~PostLock() {
  const auto no_forks = base::block_forks();
  every_post_lock().erase(this);
}

void PostLock::lock() noexcept {
  base::Spinner spinner(forever);
  while (state_.load(std::memory_order_relaxed) != available || !try_lock()) {
    if (!spinner.keep_spinning()) {
      // The holder has lost its core, maybe to this thread.
      const base::CancellationGuard no_cancel;
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

}  // namespace verbena::hardware
