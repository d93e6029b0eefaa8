#include "provider/software/queues/sleeper.hpp"

#include "base/cancellation.hpp"

namespace verbena::software {

// The descriptor lasts for one sleep, so that a thread that has once waited keeps nothing.
Sleeper::Sleeper(bool watches_links) noexcept {
  try {
    if (watches_links) {
      signal_.emplace();
    }
  } catch (const std::exception&) {
    signal_.reset();  // The background thread watches the links instead.
  }
}

void Sleeper::sleep(std::span<pollfd> descriptors, Deadline deadline) noexcept {
  std::unique_lock lock(mutex_);
  if (!signal_) {
    const base::CancellationGuard no_cancel;
    changed_.wait_until(lock, deadline, [this] { return woken_; });
  } else if (!woken_) {
    asleep_ = true;
    lock.unlock();
    descriptors.front() = {.fd = signal_->descriptor(), .events = POLLIN, .revents = 0};
    base::poll_until(descriptors, deadline);
    lock.lock();
    asleep_ = false;
  }
}

void Sleeper::wake() noexcept {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  if (!signal_) {
    changed_.notify_one();
  } else if (std::exchange(asleep_, false)) {
    signal_->raise();
  }
}

}  // namespace verbena::software
