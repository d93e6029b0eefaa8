#include "provider/software/sleeper.hpp"

#include <array>
#include <memory>

#include "base/thread_exit.hpp"

namespace verbena::software {
namespace {

struct OwnedSignal {
  base::ProcessStamp stamp;
  base::Signal signal;
};

// It is destroyed through a key, since registering a thread_local's destructor would allocate.
struct SignalSlot {
  alignas(OwnedSignal) std::array<std::byte, sizeof(OwnedSignal)> storage{};
  OwnedSignal* owned = nullptr;
};
constinit thread_local SignalSlot signal_slot;

void close_signal(void* /*unused*/) {
  if (OwnedSignal* owned = std::exchange(signal_slot.owned, nullptr)) {
    std::destroy_at(owned);
  }
}

/// One eventfd serves all of a thread's sleeps, on whichever queue. Null if it cannot be had now.
const base::Signal* this_thread_signal() noexcept {
  static constinit base::ThreadExitAction at_thread_exit(&close_signal);
  SignalSlot& slot = signal_slot;
  if (slot.owned == nullptr || slot.owned->stamp.is_inherited()) {
    try {
      slot.owned = new (slot.storage.data()) OwnedSignal();
    } catch (const std::exception&) {
      slot.owned = nullptr;
      return nullptr;
    }
    at_thread_exit.schedule();
  }
  return &slot.owned->signal;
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
