// The kernel never restarts poll(), and does not say which signal ended it. That is of no matter if the
// program's handlers all restart. Otherwise those that do are blocked during the sleep, and a signalfd ends
// that when one of them is pending.

#include "dropin/signals.hpp"

#include <sys/signalfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <vector>

#include "base/descriptor.hpp"

namespace verbena::dropin {
namespace {

/// These are the thread's own doing. They never come while it sleeps, and kill it if they are blocked.
constexpr std::array faults{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};

struct Handlers {
  /// It takes a system call for each signal, so a thread that sleeps often asks only now and then.
  static Handlers& of_late(bool asks_anew) noexcept {
    constexpr std::chrono::milliseconds lifetime{20};
    static constinit thread_local Handlers known;
    if (const Deadline now = Clock::now(); asks_anew || now - known.asked_at > lifetime) {
      known = {.asked_at = now};
      known.ask();
    }
    return known;
  }

  void ask() noexcept {
    for (int number = 1; number <= SIGRTMAX; ++number) {
      struct sigaction action{};
      if (std::ranges::find(faults, number) == faults.end() && ::sigaction(number, nullptr, &action) == 0 &&
          action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
        ::sigaddset((action.sa_flags & SA_RESTART) != 0 ? &restarting : &interrupting, number);
      }
    }
  }

  Deadline asked_at{};
  sigset_t restarting{};
  sigset_t interrupting{};
};

bool has_any(const sigset_t& signals) noexcept {
  for (int number = 1; number <= SIGRTMAX; ++number) {
    if (::sigismember(&signals, number) == 1) {
      return true;
    }
  }
  return false;
}

int poll_apart_from(std::span<pollfd> descriptors, sigset_t restarting, const sigset_t* own_mask) {
  sigset_t current{};
  ::pthread_sigmask(SIG_BLOCK, nullptr, &current);
  sigset_t mask = own_mask != nullptr ? *own_mask : current;
  for (int number = 1; number <= SIGRTMAX; ++number) {
    if (::sigismember(&mask, number) == 1) {
      ::sigdelset(&restarting, number);  // It could be pending for good.
    }
  }
  // The C library's own handler, by which setuid() reaches every thread, restarts too. sigaddset() refuses
  // its number.
  constexpr unsigned set_id_signal = 33;
  restarting.__val[0] |= 1UL << (set_id_signal - 1);
  const auto pending = base::Descriptor::try_open([&] { return ::signalfd(-1, &restarting, SFD_CLOEXEC); });
  if (pending) {
    ::sigorset(&mask, &mask, &restarting);
  }
  std::vector<pollfd> all(descriptors.begin(), descriptors.end());
  all.push_back({.fd = pending.get(), .events = POLLIN, .revents = 0});
  const int ready = ::ppoll(all.data(), all.size(), nullptr, &mask);
  const int result = ready < 0 ? -errno : ready;
  std::copy_n(all.begin(), descriptors.size(), descriptors.begin());
  if (own_mask != nullptr && all.back().revents != 0) {
    ::pthread_sigmask(SIG_UNBLOCK, &restarting, nullptr);  // Their handlers run here.
    ::pthread_sigmask(SIG_SETMASK, &current, nullptr);
  }
  return result;
}

bool poll_with_mask(std::span<pollfd> descriptors, const sigset_t* own_mask) {
  const Handlers& before = Handlers::of_late(false);
  int result = 0;
  if (has_any(before.interrupting)) {
    result = poll_apart_from(descriptors, before.restarting, own_mask);
  } else if (::ppoll(descriptors.data(), descriptors.size(), nullptr, own_mask) < 0) {
    result = -errno;
  }
  if (result < 0 && result != -EINTR) {
    base::poll_until(descriptors, Deadline::max());  // It knows how to wait for the kernel's memory.
  }
  if (result != -EINTR) {
    return true;
  }
  // With SA_RESETHAND, the handler that ran has gone since.
  const bool could_interrupt = has_any(before.interrupting);
  return !could_interrupt && !has_any(Handlers::of_late(true).interrupting);
}

}  // namespace

bool poll_as_read_would(std::span<pollfd> descriptors) { return poll_with_mask(descriptors, nullptr); }

bool HeldSignals::poll_as_read_would(std::span<pollfd> descriptors) const {
  return poll_with_mask(descriptors, own_mask());
}

void HeldSignals::hold() noexcept {
  if (!own_mask_) {
    sigset_t held{};
    ::sigfillset(&held);
    for (const int fault : faults) {
      ::sigdelset(&held, fault);
    }
    ::pthread_sigmask(SIG_BLOCK, &held, &own_mask_.emplace());
  }
}

HeldSignals::~HeldSignals() {
  if (own_mask_) {
    const int failure = errno;
    ::pthread_sigmask(SIG_SETMASK, &*own_mask_, nullptr);
    errno = failure;
  }
}

}  // namespace verbena::dropin
