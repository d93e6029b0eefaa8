#include "bench/local_peer.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <utility>

#include "bench/test.hpp"
#include "console.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

constexpr char address_mark = '@';

[[noreturn]] void be_the_peer(pid_t parent, int pipe,
                              const std::function<void(const LocalPeer::Announce&)>& serve) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) {
    _exit(1);
  }
  try {
    serve([pipe](const SocketAddress& address) {
      dprintf(pipe, "%c%s\n", address_mark, address.to_string().c_str());
    });
  } catch (const std::exception& error) {
    dprintf(pipe, "%s\n", printable(error.what()).c_str());
    _exit(1);
  }
  _exit(0);
}

}  // namespace

LocalPeer::LocalPeer(const std::function<void(const Announce&)>& serve) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw_errno("make a pipe to the peer process");
  }
  pipe_ = ends[0];
  std::signal(SIGCHLD, SIG_DFL);  // If it was inherited as ignored, the child's status would be lost.
  const pid_t parent = getpid();
  child_ = fork();
  if (child_ == 0) {
    be_the_peer(parent, ends[1], serve);
  }
  close(ends[1]);
  try {
    if (child_ < 0) {
      throw_errno("start the peer process");
    }
    const std::string line = read_line(bench_patience).value_or("");
    if (!line.starts_with(address_mark)) {
      throw std::runtime_error(line.empty() ? "the peer process did not start" : line);
    }
    address_ = SocketAddress::parse(line.substr(1));
  } catch (...) {
    stop();
    throw;
  }
}

LocalPeer::~LocalPeer() { stop(); }

std::optional<std::string> LocalPeer::failure(Timeout timeout) {
  auto line = read_line(timeout);
  if (!line || !line->empty()) {
    return line;
  }
  const int status = reap();
  if (WIFSIGNALED(status)) {
    return fmt::format("killed by signal {}", WTERMSIG(status));
  }
  return status == 0 ? std::nullopt : std::optional(fmt::format("exit status {}", WEXITSTATUS(status)));
}

std::optional<std::string> LocalPeer::read_line(Timeout timeout) const {
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(timeout.deadline() - Clock::now());
  pollfd readable{.fd = pipe_, .events = POLLIN, .revents = 0};
  if (poll(&readable, 1, std::max(static_cast<int>(wait.count()), 0)) != 1) {
    return std::nullopt;
  }
  std::string line;
  for (char letter = 0; ::read(pipe_, &letter, 1) == 1 && letter != '\n';) {
    line += letter;
  }
  return line;
}

int LocalPeer::reap() noexcept {
  int status = 0;
  waitpid(std::exchange(child_, 0), &status, 0);
  return status;
}

void LocalPeer::stop() noexcept {
  if (child_ > 0) {
    kill(child_, SIGKILL);
    reap();
  }
  close(pipe_);
}

}  // namespace verbena::cli
