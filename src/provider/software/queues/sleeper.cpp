#include "provider/software/queues/sleeper.hpp"

#include <array>
#include <atomic>
#include <span>

#include "base/cancellation.hpp"

namespace verbena::software {
namespace {

/// Eventfds between two sleeps. Opening one takes a lock of the whole process.
struct SpareSignals {
  SpareSignals() { slots.front() = lasting; }

  [[nodiscard]] std::span<std::atomic<base::Signal*>> surplus() noexcept {
    return std::span(slots).subspan(1);
  }

  base::Signal* const lasting = new base::Signal();  // The first slot is its alone.
  std::array<std::atomic<base::Signal*>, 16> slots{};
};

/// Null if there is no descriptor or memory left. The background thread then watches the links.
std::unique_ptr<base::Signal> take_signal() noexcept try {
  for (auto& slot : base::per_process<SpareSignals>().slots) {
    if (base::Signal* spare =
            slot.load(std::memory_order_relaxed) != nullptr ? slot.exchange(nullptr) : nullptr) {
      return std::unique_ptr<base::Signal>(spare);
    }
  }
  return std::make_unique<base::Signal>();
} catch (const std::exception&) {
  return nullptr;
}

}  // namespace

void Sleeper::prepare() { base::per_process<SpareSignals>(); }

// NOLINTNEXTLINE(bugprone-exception-escape): prepare() has made the spares.
void Sleeper::trim() noexcept {
  for (auto& slot : base::per_process<SpareSignals>().surplus()) {
    delete slot.exchange(nullptr);
  }
}

Sleeper::Sleeper(bool watches_links) noexcept : signal_(watches_links ? take_signal() : nullptr) {}

// NOLINTNEXTLINE(bugprone-exception-escape): with a signal, the spares exist already.
Sleeper::~Sleeper() {
  if (signal_ == nullptr) {
    return;
  }
  auto& spares = base::per_process<SpareSignals>();
  for (auto& slot : signal_.get() == spares.lasting ? spares.slots : spares.surplus()) {
    if (base::Signal* empty = nullptr; slot.compare_exchange_strong(empty, signal_.get())) {
      std::ignore = signal_.release();
      return;
    }
  }
}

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
