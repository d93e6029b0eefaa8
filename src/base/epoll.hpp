#pragma once

#include <sys/epoll.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/cancellation.hpp"
#include "base/descriptor.hpp"
#include "base/kernel.hpp"

namespace verbena::base {

inline Descriptor open_epoll(std::string_view operation) {
  return Descriptor::open(operation, [] { return kernel::epoll_create1(EPOLL_CLOEXEC); });
}

/// epoll_ctl(), with its result. `tag` comes back with each event.
inline int control_epoll(const Descriptor& epoll, int change, int descriptor, std::uint32_t events = 0,
                         epoll_data_t tag = {}) noexcept {
  epoll_event event{.events = events, .data = tag};
  return kernel::epoll_ctl(epoll.get(), change, descriptor, &event);
}

/// Throws if the descriptor cannot be watched.
inline void add_to_epoll(const Descriptor& epoll, int descriptor, std::uint32_t events,
                         epoll_data_t tag = {}) {
  check_call(control_epoll(epoll, EPOLL_CTL_ADD, descriptor, events, tag), "watch a descriptor");
}

/// The part of `storage` that epoll_wait() filled: none of it after a signal.
inline std::span<const epoll_event> take_events(const Descriptor& epoll, std::span<epoll_event> storage,
                                                int milliseconds = 0) noexcept {
  const CancellationGuard no_cancel;
  const int count =
      kernel::epoll_wait(epoll.get(), storage.data(), static_cast<int>(storage.size()), milliseconds);
  return storage.first(static_cast<std::size_t>(std::max(count, 0)));
}

}  // namespace verbena::base
