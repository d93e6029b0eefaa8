// The kernel delivers what a program has written to a TCP socket, however that program ends. An rsocket's
// data lives in the process, so _exit() has to wait for it, as exit() does.
//
// Programs call _exit() in signal handlers, where any lock may be held, even the heap's. So another thread
// does the delivering, and _exit() only waits for that, and not for ever.

#include "dropin/rsocket/exit.hpp"

#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <string_view>

#include "base/fork.hpp"
#include "base/thread.hpp"
#include "sockets/librdmacm.hpp"

namespace verbena::dropin {
namespace {

class LastDelivery {
 public:
  LastDelivery() {
    ::sem_init(&wanted_, 0, 0);
    ::sem_init(&done_, 0, 0);
    base::start_thread("verbena-exit", [this] {
      while (::sem_wait(&wanted_) != 0) {
      }
      sockets::deliver_before_exit();
      ::sem_post(&done_);
    }).detach();
    latest().store(this);
  }

  static std::atomic<LastDelivery*>& latest() noexcept {
    static constinit std::atomic<LastDelivery*> made = nullptr;
    return made;
  }

  /// It is async-signal-safe.
  void run() noexcept {
    // The child of a vfork() shares even the count of forks with its parent.
    if (::getpid() == process_) {
      const base::CancellationGuard no_cancel;
      ::sem_post(&wanted_);
      if (!await_done()) {
        constexpr std::string_view line =
            "verbena: _exit() has waited 10 s for a peer to take an rsocket's data, which is now lost\n";
        [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
      }
    }
  }

 private:
  static constexpr std::time_t patience_in_seconds = 10;

  bool await_done() noexcept {
    timespec deadline{};
    ::clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += patience_in_seconds;
    while (::sem_clockwait(&done_, CLOCK_MONOTONIC, &deadline) != 0) {
      if (errno != EINTR) {
        return false;
      }
    }
    return true;
  }

  const pid_t process_ = ::getpid();
  sem_t wanted_{};
  sem_t done_{};
};

}  // namespace

void deliver_at_immediate_exit() { base::per_process<LastDelivery>(); }

}  // namespace verbena::dropin

extern "C" {

void _exit(int status) {
  if (auto* const delivery = verbena::dropin::LastDelivery::latest().load()) {
    delivery->run();
  }
  while (true) {
    ::syscall(SYS_exit_group, status);  // Looking the C library's call up would take a lock.
  }
}

void _Exit(int status) noexcept { _exit(status); }

}  // extern "C"
