#include "support/peer.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <map>
#include <system_error>

#include "support/scale.hpp"

namespace verbena::test {
namespace {

int pipe_to_parent = -1;

std::map<std::string, PeerFunction>& peer_functions() {
  static std::map<std::string, PeerFunction> functions;
  return functions;
}

}  // namespace

void tell_parent(const std::string& line) { ::dprintf(pipe_to_parent, "%s\n", line.c_str()); }

std::string hear_parent() {
  std::string line;
  char next = 0;
  while (TEMP_FAILURE_RETRY(::read(STDIN_FILENO, &next, 1)) == 1 && next != '\n') {
    line += next;
  }
  return line;
}

void fork_bystander() {
  if (::fork() == 0) {
    pollfd input{.fd = STDIN_FILENO, .events = POLLRDHUP, .revents = 0};
    ::poll(&input, 1, static_cast<int>(2 * patience / 1ms));
    ::_exit(0);
  }
}

void become_peer(const std::string& name) {
  ::dup2(pipe_to_parent, STDOUT_FILENO);
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  ::execl(program.c_str(), program.c_str(), peer_flag, name.c_str(), nullptr);
  throw std::system_error(errno, std::generic_category(), "run " + program);
}

bool register_peer(const char* name, PeerFunction function) {
  return peer_functions().emplace(name, function).second;
}

int run_peer(const std::string& name, const std::vector<std::string>& arguments) {
  return run_as_child([&] {
    ASSERT_TRUE(peer_functions().contains(name)) << "there is no peer called " << name;
    peer_functions()[name](arguments);
  });
}

int run_as_child(const std::function<void()>& body) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // GoogleTest prints failures on the standard output, where the parent would take them for lines.
  pipe_to_parent = ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "the child process threw: " << error.what();
  }
  std::fflush(nullptr);
  return ::testing::Test::HasFailure() ? 1 : 0;
}

}  // namespace verbena::test
