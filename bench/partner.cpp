#include "partner.hpp"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

namespace verbena::floors {

int checked(int result, const char* call) {
  if (result < 0) {
    throw std::system_error(errno, std::generic_category(), call);
  }
  return result;
}

void pin_to(std::size_t cpu) {
  cpu_set_t set{};
  CPU_SET(cpu, &set);
  checked(sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
}

std::byte* map_shared(std::size_t size) {
  void* const pages =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  checked(pages == MAP_FAILED ? -1 : 0, "mmap");
  return static_cast<std::byte*>(pages);
}

Partner::Partner(std::size_t cpu, const std::function<void()>& loop) {
  struct sigaction on_exit{};
  on_exit.sa_handler = [](int) { _exit(1); };
  on_exit.sa_flags = SA_NOCLDSTOP;
  sigaction(SIGCHLD, &on_exit, nullptr);

  const pid_t parent = getpid();
  process_ = checked(fork(), "fork");
  if (process_ != 0) {
    return;
  }
  try {
    checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
    pin_to(cpu);
    if (getppid() == parent) {
      loop();
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, error.what());
  }
  _exit(1);
}

Partner::~Partner() {
  std::signal(SIGCHLD, SIG_DFL);
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
}

}  // namespace verbena::floors
