// Epoll sets that take rsockets.

#include <sys/epoll.h>

#include <mutex>

#include "base/epoll.hpp"
#include "base/kernel.hpp"
#include "dropin/rsocket/waiting.hpp"
#include "dropin/rsocket/watch.hpp"

namespace verbena::dropin {
namespace {

/// Its rsockets are in a selector, so a wait costs what the ready ones cost. Its own descriptor is a kernel's
/// epoll set, which takes all other files with the kernel's rules, and is in that selector too. Thread-safe.
class Repoll final : public File {
 public:
  static constexpr const char* kind = "repoll set";

  Repoll() : File(take_number([] { return kernel::epoll_create1(EPOLL_CLOEXEC); })) {}

  /// Readable when a wait may find something.
  [[nodiscard]] int signal() const noexcept { return signal_; }

  void control(int change, int number, const epoll_event& event) {
    const std::shared_ptr<File> file = File::find(number);
    if (file.get() == this) {
      refuse(EINVAL, "a set cannot hold itself");
    }
    const std::scoped_lock lock(members_mutex_);
    if (const auto socket = std::dynamic_pointer_cast<Rsocket>(file)) {
      control_socket(change, number, socket, event);
      return;
    }
    if (!kernel_files_.is_valid()) {
      kernel_files_ = watches_.selector().add(descriptor_.get(), Interest::read, descriptor_.get());
    }
    if (base::control_epoll(descriptor_, change, kernel_descriptor(file.get(), number), event.events,
                            event.data) != 0) {
      const int failure = errno;
      decline(failure, "descriptor {}: {}", number, std::generic_category().message(failure));
    }
  }

  int wait(std::span<epoll_event> events, Deadline deadline) {
    Wait wait(deadline);
    pollfd entry{.fd = signal_, .events = POLLIN, .revents = 0};
    return wait.until_found({&entry, 1}, [&] { return static_cast<int>(collect(events, wait)); });
  }

 private:
  struct Listing {
    epoll_data_t tag{};
    bool is_listed = false;  // Event loops delete and add a socket for each request.
  };
  using Member = WatchSet<Listing>::Member;

  void control_socket(int change, int number, const std::shared_ptr<Rsocket>& socket,
                      const epoll_event& event) {
    Member& member = watches_.find_or_add(socket, number);
    const bool is_listed = member.note.is_listed;
    if (change == EPOLL_CTL_ADD && is_listed) {
      decline(EEXIST, "{} is in the set already", number);
    }
    if (change != EPOLL_CTL_ADD && !is_listed) {
      decline(ENOENT, "{} is not in the set", number);
    }
    member.note = {.tag = event.data, .is_listed = change != EPOLL_CTL_DEL};
    if (member.note.is_listed) {
      member.watch.ask(event.events);
    } else {
      member.watch.rest();
    }
  }

  std::size_t collect(std::span<epoll_event> events, Wait& wait) {
    const std::scoped_lock selecting(selecting_mutex_);
    const std::span<const SelectionKey> ready = wait.select(watches_.selector());
    const std::scoped_lock lock(members_mutex_);
    std::size_t count = 0;
    // When more are ready than the caller has room for, they take turns.
    for (std::size_t visited = 0; visited < ready.size() && count < events.size(); ++visited) {
      const SelectionKey& key = ready[turn_++ % ready.size()];
      if (key == kernel_files_) {
        count += base::take_events(descriptor_, events.subspan(count)).size();
      } else if (Member* const member = watches_.find(Watch::number_of(key))) {
        if (const std::uint32_t found = member->watch.take_events(); found != 0) {
          events[count++] = {.events = found, .data = member->note.tag};
        }
      }
    }
    return count;
  }

  WatchSet<Listing> watches_;
  const int signal_ = watches_.selector().descriptor();

  std::mutex selecting_mutex_;  // Nobody sleeps under it. It comes before the next.
  std::size_t turn_ = 0;

  std::mutex members_mutex_;   // Guards the members of watches_, and the rest.
  SelectionKey kernel_files_;  // Empty until there is one, which spares each wait a system call.
};

}  // namespace

int kernel_descriptor(File* file, int number) {
  const auto* const set = dynamic_cast<Repoll*>(file);
  return set != nullptr ? set->signal() : number;
}

extern "C" {

int repoll_create(int flags) {
  return value_call("repoll_create", [&] {
    if ((flags & ~EPOLL_CLOEXEC) != 0) {
      refuse(EINVAL, "the only flag is EPOLL_CLOEXEC");
    }
    const auto set = std::make_shared<Repoll>();
    set->descriptor_flags = flags != 0 ? FD_CLOEXEC : 0;
    return File::publish(set);
  });
}

int repoll_ctl(int set_number, int change, int number, epoll_event* event) {
  return file_call<Repoll>("repoll_ctl", set_number, [&](Repoll& set) {
    if (change != EPOLL_CTL_ADD && change != EPOLL_CTL_MOD && change != EPOLL_CTL_DEL) {
      refuse(EINVAL, "{} is not an operation of epoll", change);
    }
    set.control(change, number, change == EPOLL_CTL_DEL ? epoll_event{} : required(event));
    return 0;
  });
}

int repoll_wait(int set_number, epoll_event* events, int room, int milliseconds) {
  return waiting_call("repoll_wait", [&] {
    const std::shared_ptr<Repoll> set = file_as<Repoll>(set_number);
    if (room <= 0) {
      refuse(EINVAL, "maxevents is {}", room);
    }
    return set->wait({&required(events), static_cast<std::size_t>(room)},
                     poll_timeout(milliseconds).deadline());
  });
}

}  // extern "C"

}  // namespace verbena::dropin
