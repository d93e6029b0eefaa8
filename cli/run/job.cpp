#include "run/job.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <system_error>

#include "console.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): the process has one thread.

namespace verbena::cli {
namespace {

/// The command's signals, as a descriptor. They stay blocked from now on, so that none can cut its report
/// short.
class Signals {
 public:
  Signals() : on_child_(std::signal(SIGCHLD, SIG_DFL)) {
    sigset_t taken;
    ::sigfillset(&taken);
    // Job control stops and continues the whole process group by itself.
    for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) {
      ::sigdelset(&taken, number);
    }
    ::sigprocmask(SIG_BLOCK, &taken, &mask_);
    descriptor_ = ::signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC);
    if (descriptor_ < 0) {
      throw_errno("watch", "signals");
    }
  }
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() { ::close(descriptor_); }

  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }

  /// Gives a child the state that the command was started with.
  void restore() const noexcept {
    std::signal(SIGCHLD, on_child_);
    ::sigprocmask(SIG_SETMASK, &mask_, nullptr);
  }

  void pass_on(pid_t child) const noexcept {
    for (signalfd_siginfo signal{}; ::read(descriptor_, &signal, sizeof signal) == sizeof signal;) {
      // A terminal signals the child too, but for its hang-up, which goes to a session's leader alone. And
      // the command's own failed write is nothing to the child.
      const bool is_for_leader = signal.ssi_signo == SIGHUP && ::getsid(0) == ::getpid();
      const bool is_from_process =
          signal.ssi_code <= SI_USER && static_cast<pid_t>(signal.ssi_pid) != ::getpid();
      if (is_from_process || is_for_leader) {
        ::kill(child, static_cast<int>(signal.ssi_signo));
      }
    }
  }

 private:
  sighandler_t on_child_;
  sigset_t mask_{};
  int descriptor_ = -1;
};

pid_t start_child(const std::vector<std::string>& words, const Signals& signals) {
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) {
    throw_errno("start", words.front());
  }
  if (child == 0) {
    // SIGKILL is the one signal that the command cannot pass on.
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) {
      ::raise(SIGKILL);
    }
    signals.restore();
    become(words);
  }
  return child;
}

/// A server that a script has started in the background is often just about to end. One that stays must not
/// hold the job up.
void hear_out(Inbox& inbox) {
  using Clock = std::chrono::steady_clock;
  constexpr int step_in_milliseconds = 50;
  const Clock::time_point end = Clock::now() + std::chrono::seconds(2);
  while (inbox.serve(-1, 0) || (inbox.has_senders() && Clock::now() < end)) {
    inbox.serve(-1, inbox.has_senders() ? step_in_milliseconds : 0);
  }
}

}  // namespace

void allow_most_descriptors() noexcept {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

void become(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);
  ::execvp(arguments.front(), arguments.data());
  const int failure = errno;
  print_error(fmt::format("run {}: {}", words.front(), std::generic_category().message(failure)));
  std::_Exit(failure == ENOENT ? 127 : 126);
}

void Ending::repeat() const {
  if (signal != 0) {
    const rlimit no_core{};  // It would replace the program's.
    ::setrlimit(RLIMIT_CORE, &no_core);
    std::signal(signal, SIG_DFL);
    sigset_t only;
    ::sigemptyset(&only);
    ::sigaddset(&only, signal);
    ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
    ::raise(signal);
  }
  std::exit(signal != 0 ? 128 + signal
                        : status);  // The first process of a container ignores its own signals.
}

Ending supervise(const std::vector<std::string>& words, const std::vector<const char*>& variables,
                 Inbox::Reader reader) {
  const Signals signals;
  Inbox inbox(std::move(reader));
  for (const char* const variable : variables) {
    if (::setenv(variable, inbox.address().c_str(), 1) != 0) {
      throw_errno("set", variable);
    }
  }
  const pid_t child = start_child(words, signals);
  allow_most_descriptors();
  int status = 0;
  bool had_news = false;
  // As the first process of a container, the command also inherits orphans.
  for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) != child;) {
    if (ended < 0) {
      throw_errno("wait for", words.front());
    }
    if (ended == 0) {
      // What came during a round may be held back until the next.
      had_news = inbox.serve(signals.descriptor(), had_news ? 0 : -1);
      signals.pass_on(child);
    }
  }
  hear_out(inbox);
  return WIFSIGNALED(status) ? Ending{.signal = WTERMSIG(status)} : Ending{.status = WEXITSTATUS(status)};
}

}  // namespace verbena::cli

// NOLINTEND(concurrency-mt-unsafe)
