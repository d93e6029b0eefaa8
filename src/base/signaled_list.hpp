#pragma once

#include <sys/eventfd.h>

#include <list>
#include <utility>

#include "base/descriptor.hpp"

namespace verbena::base {

/// Events behind a descriptor, which is readable while there are any, and for good once it is closed. Its
/// user guards it with a lock, changes `events`, and then calls update(). A list can take a node that was
/// made beforehand, so raising an event need not allocate.
template <typename Event>
class SignaledList {
 public:
  std::list<Event> events;

  /// It is in blocking mode, like the kernel's, since programs choose how their calls wait by changing that.
  [[nodiscard]] int descriptor() const noexcept { return ready_.get(); }

  void close() noexcept {
    is_closed_ = true;
    update();
  }
  [[nodiscard]] bool is_closed() const noexcept { return is_closed_; }

  void update() noexcept {
    if (const bool is_due = is_closed_ || !events.empty(); std::exchange(is_raised_, is_due) != is_due) {
      eventfd_t count = 0;
      is_due ? uncancelled(::eventfd_write, descriptor(), 1U)
             : uncancelled(::eventfd_read, descriptor(), &count);
    }
  }

  /// update() after adding an event. Each is an edge for epoll, as with the kernel's channels.
  void announce() noexcept {
    is_raised_ = false;
    update();
  }

  /// Moves the events that `matches` to the end of `into`.
  template <typename Matches>
  void extract_if(std::list<Event>& into, Matches matches) noexcept {
    for (auto next = events.begin(); next != events.end();) {
      if (const auto event = next++; matches(*event)) {
        into.splice(into.end(), events, event);
      }
    }
    update();
  }

 private:
  Descriptor ready_ = Descriptor::open("create an eventfd", [] { return ::eventfd(0, EFD_CLOEXEC); });
  bool is_raised_ = false;
  bool is_closed_ = false;
};

}  // namespace verbena::base
