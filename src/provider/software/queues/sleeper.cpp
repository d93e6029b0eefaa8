#include "provider/software/queues/sleeper.hpp"

#include <array>
#include <atomic>
#include <tuple>

#include "base/scope_exit.hpp"

namespace verbena::software {
namespace {

/// Bells between two sleeps. Opening one costs as much as several sleeps.
struct SpareBells {
  SpareBells() { slots.front() = lasting; }

  [[nodiscard]] std::span<std::atomic<Bell*>> surplus() noexcept { return std::span(slots).subspan(1); }

  // The first slot is its alone. A sandbox may forbid Unix sockets, and threads then sleep without bells.
  Bell* const lasting = []() -> Bell* {
    try {
      return new Bell();
    } catch (const Error& error) {
      return error.code() == Errc::limit_reached ? throw : nullptr;
    }
  }();
  std::array<std::atomic<Bell*>, 16> slots{};
};

/// Null if there is no descriptor or memory left.
std::unique_ptr<Bell> take_bell() noexcept try {
  for (auto& slot : base::per_process<SpareBells>().slots) {
    if (Bell* spare = slot.load(std::memory_order_relaxed) != nullptr ? slot.exchange(nullptr) : nullptr) {
      return std::unique_ptr<Bell>(spare);
    }
  }
  return std::make_unique<Bell>();
} catch (const std::exception&) {
  return nullptr;
}

}  // namespace

void Sleeper::prepare() { base::per_process<SpareBells>(); }

// NOLINTNEXTLINE(bugprone-exception-escape): prepare() has made the spares.
void Sleeper::trim() noexcept {
  for (auto& slot : base::per_process<SpareBells>().surplus()) {
    delete slot.exchange(nullptr);
  }
}

Sleeper::Sleeper() noexcept : bell_(take_bell()) {}

// NOLINTNEXTLINE(bugprone-exception-escape): with a bell, the spares exist already.
Sleeper::~Sleeper() {
  if (bell_ == nullptr) {
    return;
  }
  auto& spares = base::per_process<SpareBells>();
  for (auto& slot : bell_.get() == spares.lasting ? spares.slots : spares.surplus()) {
    if (Bell* empty = nullptr; slot.compare_exchange_strong(empty, bell_.get())) {
      std::ignore = bell_.release();
      return;
    }
  }
}

// A ring that comes late stays in the bell, and only ends the next sleep early.
void Sleeper::sleep(std::span<pollfd> descriptors, const Block& block) {
  {
    const std::scoped_lock lock(mutex_);
    asleep_ = !woken_;
    if (woken_) {
      return;
    }
  }
  const base::ScopeExit awake([&] {
    if (descriptors.front().revents != 0) {
      std::array<Bell::Token, 16> tokens;
      std::ignore = bell_->take(tokens);
    }
    const std::scoped_lock lock(mutex_);
    asleep_ = false;
  });
  descriptors.front() = {.fd = bell_->descriptor(), .events = POLLIN, .revents = 0};
  block(descriptors);
}

void Sleeper::sleep(Deadline deadline) noexcept {
  const base::CancellationGuard no_cancel;
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [this] { return woken_; });
}

void Sleeper::wake() noexcept {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  if (bell_ == nullptr) {
    changed_.notify_one();
  } else if (std::exchange(asleep_, false)) {
    bell_->ring();
  }
}

}  // namespace verbena::software
