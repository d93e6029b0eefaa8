#include "provider/software/sleeper.hpp"

#include <optional>

namespace verbena::software {
namespace {

/// One eventfd serves all of a thread's sleeps, on whichever queue. Null if it cannot be had now.
const base::Signal* this_thread_signal() noexcept {
  struct Owned {
    base::ProcessStamp stamp;
    base::Signal signal;
  };
  thread_local std::optional<Owned> owned;
  try {
    if (!owned || owned->stamp.is_inherited()) {
      owned = Owned{};
    }
    return &owned->signal;
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace

Sleeper::Sleeper(bool watches_links) noexcept : signal_(watches_links ? this_thread_signal() : nullptr) {}

void Sleeper::sleep(std::span<pollfd> descriptors, Deadline deadline) noexcept {
  std::unique_lock lock(mutex_);
  if (signal_ == nullptr) {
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
  if (signal_ == nullptr) {
    changed_.notify_one();
  } else if (asleep_ && !std::exchange(raised_, true)) {
    signal_->raise();
  }
}

void Sleeper::finish() noexcept {
  if (std::exchange(raised_, false)) {
    signal_->clear();
  }
}

}  // namespace verbena::software
