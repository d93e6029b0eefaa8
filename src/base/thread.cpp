#include "base/thread.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <optional>

#include "base/address_space.hpp"
#include "base/errors.hpp"
#include "base/fork.hpp"
#include "base/sanitizers.hpp"
#include "base/scope_exit.hpp"
#include "verbena/base/threads.hpp"

namespace verbena {
namespace {

/// The threads that pin_background_threads() governs.
struct BackgroundThreads {
  std::mutex mutex;
  std::list<pid_t> running;
  std::vector<unsigned> cpus;
};

/// An empty list stands for the main thread's CPUs. A new thread would otherwise inherit its creator's, and
/// so share one core with a pinned thread that spins.
cpu_set_t cpu_set_of(const std::vector<unsigned>& cpus) {
  cpu_set_t set{};
  if (cpus.empty()) {
    ::sched_getaffinity(::getpid(), sizeof set, &set);
  }
  const long count = std::min<long>(::sysconf(_SC_NPROCESSORS_CONF), CPU_SETSIZE);
  for (const unsigned cpu : cpus) {
    if (cpu >= count) {
      base::fail(Errc::invalid_argument, "pin a thread", "there is no CPU {}: they go from 0 to {}", cpu,
                 count - 1);
    }
    CPU_SET(cpu, &set);
  }
  return set;
}

/// `entry` has one element. Its creator made that, since a thread has nobody to tell if memory runs out.
void run_unpinned(BackgroundThreads& threads, std::list<pid_t>& entry, const std::function<void()>& body) {
  const auto mine = entry.begin();
  *mine = ::gettid();
  {
    const std::scoped_lock lock(threads.mutex);
    threads.running.splice(threads.running.end(), entry);
    const cpu_set_t set = cpu_set_of(threads.cpus);
    ::sched_setaffinity(0, sizeof set, &set);
  }
  body();
  const std::scoped_lock lock(threads.mutex);
  threads.running.erase(mine);
}

/// A new thread inherits the mask, so the application's handlers never run on it. Returns the earlier one.
sigset_t block_signals() noexcept {
  sigset_t all{};
  ::sigfillset(&all);
  // Faults stay deliverable, so that sanitizers and crash handlers see them.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS}) {
    ::sigdelset(&all, fault);
  }
  sigset_t before{};
  ::pthread_sigmask(SIG_BLOCK, &all, &before);
  return before;
}

}  // namespace

void pin_background_threads(const std::vector<unsigned>& cpus) {
  const cpu_set_t set = cpu_set_of(cpus);
  auto& threads = base::per_process<BackgroundThreads>();
  const std::scoped_lock lock(threads.mutex);
  for (const pid_t thread : threads.running) {
    base::check_call(::sched_setaffinity(thread, sizeof set, &set), "pin the background threads");
  }
  threads.cpus = cpus;
}

std::thread base::start_thread(std::string name, std::function<void()> body,
                               const std::vector<unsigned>& cpus) {
  const std::optional<cpu_set_t> pinned = cpus.empty() ? std::nullopt : std::optional(cpu_set_of(cpus));
  const std::string operation = "start the thread " + name;
  auto& threads = per_process<BackgroundThreads>();
  const ScopeExit unblock([mask = block_signals()] { ::pthread_sigmask(SIG_SETMASK, &mask, nullptr); });
  try {
    return std::thread([name = std::move(name), body = std::move(body), pinned, &threads,
                        entry = std::list<pid_t>(1)]() mutable {
      const HiddenFromSanitizer hidden;
      ::pthread_setname_np(::pthread_self(), name.c_str());
      if (pinned) {
        ::sched_setaffinity(0, sizeof *pinned, &*pinned);
        body();
      } else {
        run_unpinned(threads, entry, body);
      }
    });
  } catch (const std::system_error& error) {
    if (error.code().value() != EAGAIN) {
      throw errno_error(error.code().value(), operation);
    }
    if (exhausted_mapping_limit()) {
      throw errno_error(ENOMEM, operation);
    }
    throw Error(
        Errc::limit_reached, operation, "there is no room for another thread",
        fmt::format("the limit on threads and processes (ulimit -u) is {}; a container's pids.max, or no "
                    "memory for a stack, has the same effect",
                    soft_limit(RLIMIT_NPROC)));
  }
}

}  // namespace verbena
