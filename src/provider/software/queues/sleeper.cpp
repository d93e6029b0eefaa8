#include "provider/software/queues/sleeper.hpp"

#include "base/cancellation.hpp"
#include "base/thread_exit.hpp"

namespace verbena::software {
namespace {

/// A thread's eventfd, from its first sleep on a link until it ends. After a fork it belongs to the parent.
struct ThreadSignal {
  base::Signal signal;
  base::ProcessStamp stamp;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadSignal* thread_signal = nullptr;

void drop_thread_signal(void* /*unused*/) noexcept { delete std::exchange(thread_signal, nullptr); }

/// Null if there is no descriptor or memory left. The background thread then watches the links.
const base::Signal* signal_of_this_thread() noexcept try {
  static constinit base::ThreadExitAction drop_at_exit(&drop_thread_signal);
  if (thread_signal == nullptr || thread_signal->stamp.is_inherited()) {
    drop_thread_signal(nullptr);
    thread_signal = new ThreadSignal();
    drop_at_exit.schedule();
  }
  return &thread_signal->signal;
} catch (const std::exception&) {
  return nullptr;
}

}  // namespace

Sleeper::Sleeper(bool watches_links) noexcept : signal_(watches_links ? signal_of_this_thread() : nullptr) {}

void Sleeper::sleep(std::span<pollfd> descriptors, Deadline deadline) noexcept {
  std::unique_lock lock(mutex_);
  if (signal_ == nullptr) {
    const base::CancellationGuard no_cancel;
    changed_.wait_until(lock, deadline, [this] { return woken_; });
  } else if (!woken_) {
    asleep_ = true;
    lock.unlock();
    descriptors.front() = {.fd = signal_->descriptor(), .events = POLLIN, .revents = 0};
    base::poll_until(descriptors, deadline);
    lock.lock();
    if (!std::exchange(asleep_, false)) {
      signal_->clear();
    }
  }
}

void Sleeper::wake() noexcept {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  if (signal_ == nullptr) {
    changed_.notify_one();
  } else if (std::exchange(asleep_, false)) {
    signal_->raise();
  }
}

}  // namespace verbena::software
