#include <algorithm>
#include <vector>

#include "base/scope_exit.hpp"
#include "dropin/rsocket/rsocket.hpp"

namespace verbena::dropin {
namespace {

/// A thread's selector. Sockets stay in it between calls, with no interests, since most are asked for again.
struct Poller {
  struct Member {
    std::weak_ptr<Rsocket> socket;
    bool listens = false;
    SelectionKey key;
  };

  base::ProcessStamp stamp;
  Selector selector = open_selector();
  std::map<int, Member> members;
};

Poller& poller_of_this_thread() {
  thread_local std::unique_ptr<Poller> poller;
  if (!poller || poller->stamp.is_inherited()) {
    poller = std::make_unique<Poller>();
  }
  return *poller;
}

Interest stream_interests(short events) noexcept {
  return ((events & POLLIN) != 0 ? Interest::read : Interest::none) |
         ((events & POLLOUT) != 0 ? Interest::write : Interest::none);
}

/// One entry of one call.
struct Watch {
  pollfd* entry;
  std::shared_ptr<Rsocket> socket;  // Null for a real descriptor.
  SelectionKey key;
};

/// Sets what is ready without a wait, and otherwise gives the watch its key.
void start_watch(Poller& poller, Watch& watch) {
  pollfd& entry = *watch.entry;
  if (!watch.socket) {
    if (::poll(&entry, 1, 0) == 0) {
      watch.key = poller.selector.add(entry.fd, stream_interests(entry.events));
    }
    return;
  }
  Rsocket& socket = *watch.socket;
  const bool listens = socket.server.is_open();
  const bool is_connecting = !listens && socket.has_dialed && !finish_connect(socket);
  if (!listens && (!socket.has_dialed || socket.connect_failure != 0)) {
    entry.revents =
        static_cast<short>((entry.events & POLLOUT) | POLLHUP | (socket.has_dialed ? POLLERR : 0));
    return;
  }
  if (const std::scoped_lock lock(socket.mutex); !socket.peeked.empty()) {
    entry.revents = static_cast<short>(entry.events & POLLIN);
  }
  Poller::Member& member = poller.members[entry.fd];
  if (member.socket.lock() != watch.socket || member.listens != listens) {
    member = {.socket = watch.socket,
              .listens = listens,
              .key = listens ? poller.selector.add(socket.server, Interest::none)
                             : poller.selector.add(socket.stream, Interest::none)};
  }
  watch.key = member.key;
  const Interest accepting = (entry.events & POLLIN) != 0 ? Interest::accept : Interest::none;
  watch.key.set_interests(
      watch.key.interests() |
      (listens ? accepting : (is_connecting ? Interest::connect : stream_interests(entry.events))));
}

void note_ready(const Watch& watch) {
  pollfd& entry = *watch.entry;
  if (!watch.socket) {
    ::poll(&entry, 1, 0);
    return;
  }
  const bool has_connected = watch.key.is_ready(Interest::connect) && finish_connect(*watch.socket);
  const int ready = (watch.key.is_ready(Interest::read | Interest::accept) ? POLLIN : 0) |
                    (has_connected || watch.key.is_ready(Interest::write) ? POLLOUT : 0);
  const bool has_failed = watch.socket->connect_failure != 0 || watch.socket->stream.error();
  entry.revents =
      static_cast<short>(entry.revents | (entry.events & (has_failed ? POLLIN | POLLOUT : ready)) |
                         (has_failed ? POLLERR | POLLHUP : 0));
}

void end_watches(const std::vector<Watch>& watches) noexcept {
  for (const Watch& watch : watches) {
    try {
      watch.socket ? watch.key.set_interests(Interest::none) : watch.key.cancel();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has no key, or has been closed.
    }
  }
}

int count_ready(std::span<const pollfd> entries) noexcept {
  return static_cast<int>(
      std::ranges::count_if(entries, [](const pollfd& entry) { return entry.revents != 0; }));
}

/// Leaves in `set` those that have one of `events`, and counts them.
int keep_ready(fd_set& set, int events, std::span<const pollfd> entries) noexcept {
  int ready = 0;
  for (const pollfd& entry : entries) {
    if ((entry.revents & events) == 0) {
      FD_CLR(entry.fd, &set);
    }
    ready += FD_ISSET(entry.fd, &set) ? 1 : 0;
  }
  return ready;
}

}  // namespace

int poll_sockets(std::span<pollfd> entries, Timeout timeout) {
  // Another thread may close a socket, which takes it out of the selector and wakes nobody.
  constexpr std::chrono::seconds longest_sleep{1};
  Poller& poller = poller_of_this_thread();
  for (const Deadline deadline = timeout.deadline();;) {
    std::vector<Watch> watches;
    const base::ScopeExit watching([&] { end_watches(watches); });
    for (pollfd& entry : entries) {
      entry.revents = 0;
      if (entry.fd >= 0) {
        start_watch(poller, watches.emplace_back(
                                Watch{.entry = &entry, .socket = Rsocket::find(entry.fd), .key = {}}));
      }
    }
    const bool may_wait = count_ready(entries) == 0 && !timeout.is_zero();
    const auto ready = may_wait ? poller.selector.select(std::min(deadline, Clock::now() + longest_sleep))
                                : poller.selector.select_now();
    for (const Watch& watch : watches) {
      if (std::ranges::find(ready, watch.key) != ready.end()) {
        note_ready(watch);
      }
    }
    if (const int count = count_ready(entries); count != 0 || Clock::now() >= deadline) {
      return count;
    }
  }
}

extern "C" {

int rpoll(pollfd* entries, nfds_t count, int milliseconds) {
  const std::span all(entries, count);
  // Programs such as rping use it for real descriptors alone, and cancel the thread that waits in it.
  if (std::ranges::none_of(all, [](const pollfd& entry) { return Rsocket::find(entry.fd) != nullptr; })) {
    return ::poll(entries, count, milliseconds);
  }
  return value_call("rpoll", [&] {
    return poll_sockets(all, milliseconds < 0 ? forever : Timeout(std::chrono::milliseconds(milliseconds)));
  });
}

int rselect(int end, fd_set* readable, fd_set* writable, fd_set* exceptional, timeval* timeout) {
  return value_call("rselect", [&] {
    const std::array sets{std::pair{readable, POLLIN | POLLHUP | POLLERR},
                          std::pair{writable, POLLOUT | POLLERR}, std::pair{exceptional, POLLPRI}};
    std::vector<pollfd> entries;
    for (int number = 0; number < std::min(end, FD_SETSIZE); ++number) {
      int events = 0;
      for (const auto& [set, its_events] : sets) {
        events |= set != nullptr && FD_ISSET(number, set) ? its_events : 0;
      }
      if (events != 0) {
        entries.push_back({.fd = number, .events = static_cast<short>(events), .revents = 0});
      }
    }
    poll_sockets(entries, timeout != nullptr ? Timeout(std::chrono::seconds(timeout->tv_sec) +
                                                       std::chrono::microseconds(timeout->tv_usec))
                                             : forever);
    int ready = 0;
    for (const auto& [set, its_events] : sets) {
      ready += set != nullptr ? keep_ready(*set, its_events, entries) : 0;
    }
    return ready;
  });
}

}  // extern "C"

}  // namespace verbena::dropin
