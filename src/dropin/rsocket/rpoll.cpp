// rpoll() and rselect(), and the waits of blocking calls, which are an rpoll() of one socket.

#include <algorithm>
#include <array>
#include <vector>

#include "base/immortal.hpp"
#include "dropin/rsocket/waiting.hpp"
#include "dropin/rsocket/watch.hpp"
#include "sockets/librdmacm.hpp"

namespace verbena::dropin {
namespace {

/// A thread's selector. Sockets stay in it between calls, at rest, since most are asked for again.
class Poller {
 public:
  /// Lends the thread's poller for one call. A signal handler that polls meanwhile gets another.
  class Loan {
   public:
    Loan() : poller_(static_cast<Poller*>(::pthread_getspecific(key()))) {
      if (poller_ == nullptr || poller_->stamp_.is_inherited()) {
        poller_ = new Poller();
      }
      ::pthread_setspecific(key(), nullptr);
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      const int failure = errno;
      poller_->forget_entries();
      if (::pthread_getspecific(key()) != nullptr || ::pthread_setspecific(key(), poller_) != 0) {
        destroy(poller_);
      }
      errno = failure;
    }

    Poller* operator->() const noexcept { return poller_; }

   private:
    Poller* poller_;
  };

  /// `file` is what the entry's number leads to, if anything. The entry must last for the call.
  void add(pollfd& entry, const std::shared_ptr<File>& file) {
    auto socket = std::dynamic_pointer_cast<Rsocket>(file);
    if (!socket) {
      kernel_entries_.push_back(&entry);
      sleep_on_.push_back(
          {.fd = kernel_descriptor(file.get(), entry.fd), .events = entry.events, .revents = 0});
      return;
    }
    if (const Member* const known = watches_.find(entry.fd);
        known != nullptr && !known->watch.is_for(*socket)) {
      std::erase_if(socket_entries_, [&](const auto& other) { return other.member == known; });
    }
    Member& member = watches_.find_or_add(socket, entry.fd);
    socket_entries_.push_back({.entry = &entry, .member = &member, .socket = socket.get()});
    member.note.asked |= static_cast<unsigned short>(entry.events);  // A socket may be listed twice.
    member.watch.ask(member.note.asked);
  }

  /// Returns as poll() does.
  int poll(Wait& wait) {
    sleep_on_.push_back({.fd = watches_.selector().descriptor(), .events = POLLIN, .revents = 0});
    return wait.until_found(sleep_on_, [&] {
      const int from_kernel = check_kernel_entries();
      return from_kernel < 0 ? -1 : from_kernel + check_socket_entries(wait);
    });
  }

 private:
  struct Events {
    std::uint32_t asked = 0;
    std::uint32_t found = 0;
  };
  using Member = WatchSet<Events>::Member;
  struct SocketEntry {
    pollfd* entry;
    Member* member;
    const Rsocket* socket;
  };

  // A thread_local would be destroyed before the handlers of exit(), which may still use sockets.
  static pthread_key_t key() noexcept {
    struct Key {
      Key() noexcept { ::pthread_key_create(&value, destroy); }
      pthread_key_t value{};
    };
    return base::immortal<Key>().value;
  }

  static void destroy(void* poller) noexcept {
    const base::HiddenFromSanitizer hidden;
    if (auto* own = static_cast<Poller*>(poller); !own->stamp_.is_inherited()) {
      delete own;
    }
  }

  int check_kernel_entries() {
    const int ready = kernel_entries_.empty() ? 0 : ::poll(sleep_on_.data(), kernel_entries_.size(), 0);
    for (std::size_t index = 0; index < kernel_entries_.size(); ++index) {
      kernel_entries_[index]->revents = sleep_on_[index].revents;
    }
    return ready;
  }

  int check_socket_entries(Wait& wait) {
    for (const SelectionKey& selected : wait.select(watches_.selector())) {
      if (Member* const member = watches_.find(Watch::number_of(selected))) {
        member->note.found = member->watch.take_events();
      }
    }
    int ready = 0;
    for (const auto& [entry, member, socket] : socket_entries_) {
      const auto wanted = static_cast<unsigned short>(entry->events | POLLHUP | POLLERR);
      entry->revents = static_cast<short>(socket->is_closed ? POLLNVAL : member->note.found & wanted);
      ready += entry->revents != 0 ? 1 : 0;
    }
    return ready;
  }

  void forget_entries() noexcept {
    for (const SocketEntry& listed : socket_entries_) {
      listed.member->watch.rest();
      listed.member->note = {};
    }
    socket_entries_.clear();
    kernel_entries_.clear();
    sleep_on_.clear();
  }

  base::ProcessStamp stamp_;
  WatchSet<Events> watches_;

  // Of the call that is under way.
  std::vector<SocketEntry> socket_entries_;
  std::vector<pollfd*> kernel_entries_;
  std::vector<pollfd> sleep_on_;  // One for each of those, and then the selector.
};

int poll_entries(std::span<pollfd> entries, Deadline deadline) {
  Wait wait(deadline);
  // Programs such as rping, and any under librspreload, also call it with no rsocket.
  if (std::ranges::none_of(entries, [](const pollfd& entry) { return File::find(entry.fd) != nullptr; })) {
    return wait.sleep(entries);
  }
  const Poller::Loan poller;
  for (pollfd& entry : entries) {
    entry.revents = 0;
    poller->add(entry, File::find(entry.fd));
  }
  return poller->poll(wait);
}

/// One of the three sets of select().
struct SelectSet {
  [[nodiscard]] bool holds(int number) const noexcept {
    return numbers != nullptr && FD_ISSET(number, numbers);
  }

  /// Leaves those that are ready, and counts them.
  [[nodiscard]] int keep_ready(std::span<const pollfd> entries) const noexcept {
    int count = 0;
    for (const pollfd& entry : entries) {
      if (holds(entry.fd) && (entry.revents & (event | POLLHUP | POLLERR)) == 0) {
        FD_CLR(entry.fd, numbers);
      }
      count += holds(entry.fd) ? 1 : 0;
    }
    return count;
  }

  fd_set* numbers;
  short event;
};

int select_sets(int end, const std::array<SelectSet, 3>& sets, Deadline deadline) {
  std::vector<pollfd> entries;
  for (int number = 0; number < std::min(end, FD_SETSIZE); ++number) {
    int events = 0;
    for (const SelectSet& set : sets) {
      events |= set.holds(number) ? set.event : 0;
    }
    if (events != 0) {
      entries.push_back({.fd = number, .events = static_cast<short>(events), .revents = 0});
    }
  }
  if (poll_entries(entries, deadline) < 0) {
    return -1;
  }
  for (const pollfd& entry : entries) {
    if ((entry.revents & POLLNVAL) != 0) {
      decline(EBADF, "{} is not open", entry.fd);
    }
  }
  return sets[0].keep_ready(entries) + sets[1].keep_ready(entries) + sets[2].keep_ready(entries);
}

}  // namespace

std::span<const SelectionKey> Wait::select(Selector& selector) {
  return sockets::select_now(selector, [this] {
    if (!is_over()) {
      signals_.hold();
    }
  });
}

int Wait::sleep(std::span<pollfd> descriptors) {
  // The kernel restarts no call on a socket that has a timeout.
  if (like_ == Like::read && deadline_ == Deadline::max()) {
    const bool goes_on = signals_.poll_as_read_would(descriptors);
    errno = EINTR;
    return goes_on ? 1 : -1;
  }
  const timespec left = base::time_until(deadline_);
  return ::ppoll(descriptors.data(), descriptors.size(), deadline_ == Deadline::max() ? nullptr : &left,
                 signals_.own_mask());
}

bool BlockingWait::until_ready(const std::shared_ptr<Rsocket>& socket) {
  const bool is_input = direction_ == Rsocket::Direction::in;
  const int ready = waiting_call(call_, [&] {
    if (!wait_) {
      const std::scoped_lock lock(socket->mutex);
      const auto timeout = is_input ? socket->options.receive_timeout : socket->options.send_timeout;
      wait_.emplace(timeout.count() != 0 ? Timeout(timeout).deadline() : Deadline::max(), Wait::Like::read);
    }
    pollfd entry{.fd = number_, .events = is_input ? short{POLLIN} : short{POLLOUT}, .revents = 0};
    const Poller::Loan poller;
    poller->add(entry, socket);
    return poller->poll(*wait_);
  });
  errno = ready == 0 ? EAGAIN : errno;
  return ready > 0;
}

extern "C" {

int rpoll(pollfd* entries, nfds_t count, int milliseconds) {
  return waiting_call("rpoll", [&] {
    return poll_entries({count != 0 ? &required(entries) : nullptr, count},
                        poll_timeout(milliseconds).deadline());
  });
}

int rselect(int end, fd_set* readable, fd_set* writable, fd_set* exceptional, timeval* timeout) {
  return waiting_call("rselect", [&] {
    if (end < 0 || (timeout != nullptr && (timeout->tv_sec < 0 || timeout->tv_usec < 0))) {
      refuse(EINVAL, "the count of descriptors or the timeout is negative");
    }
    const Deadline deadline =
        timeout != nullptr ? Timeout(duration_of(*timeout)).deadline() : Deadline::max();
    return select_sets(end, {{{readable, POLLIN}, {writable, POLLOUT}, {exceptional, POLLPRI}}}, deadline);
  });
}

}  // extern "C"

}  // namespace verbena::dropin
