#pragma once

#include <sys/timerfd.h>

#include <algorithm>

#include "base/descriptor.hpp"

namespace verbena::base {

inline Descriptor open_timerfd() {
  return Descriptor::open("create a timerfd", [] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC); });
}

/// Makes it readable from `deadline` on. Setting a timerfd also clears it, so it is never read.
inline void set_timerfd(const Descriptor& timer, Deadline deadline) noexcept {
  itimerspec setting{};  // Zero disarms.
  if (deadline != Deadline::max()) {
    const auto time = std::max(deadline.time_since_epoch(), std::chrono::nanoseconds(1)).count();
    setting.it_value = {.tv_sec = time / std::nano::den, .tv_nsec = time % std::nano::den};
  }
  ::timerfd_settime(timer.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

}  // namespace verbena::base
