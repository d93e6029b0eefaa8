#include "support/child_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "support/network_namespace.hpp"
#include "support/patterns.hpp"
#include "support/peer.hpp"

namespace verbena::test {
namespace {

void close_descriptor(int& descriptor) {
  if (descriptor >= 0) {
    ::close(std::exchange(descriptor, -1));
  }
}

// The child's end of a pipe, which the parent closes once the child has it.
class ChildEnd {
 public:
  // The input is a socket, so that writing to a dead child raises no SIGPIPE.
  ChildEnd(int& parent_end, bool is_input) {
    std::array<int, 2> ends{};
    if ((is_input ? ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data())
                  : ::pipe2(ends.data(), O_CLOEXEC)) != 0) {
      throw std::system_error(errno, std::generic_category(), "make a pipe");
    }
    parent_end = ends[0];
    descriptor_ = ends[1];
  }
  ChildEnd(const ChildEnd&) = delete;
  ChildEnd& operator=(const ChildEnd&) = delete;
  ~ChildEnd() { close_descriptor(descriptor_); }

  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& added) {
  std::vector<std::string> all = added;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    if (std::ranges::none_of(added, [&](const std::string& other) { return other.starts_with(name); })) {
      all.emplace_back(text);
    }
  }
  return all;
}

}  // namespace

ChildProcess ChildProcess::command(const std::vector<std::string>& arguments, const ChildOptions& options) {
  return spawn(arguments, options, true);
}

ChildProcess ChildProcess::peer(const std::string& name, const std::vector<std::string>& arguments,
                                const ChildOptions& options) {
  std::vector<std::string> all{std::filesystem::read_symlink("/proc/self/exe"), peer_flag, name};
  all.insert(all.end(), arguments.begin(), arguments.end());
  ChildProcess child = spawn(all, options, options.captures_errors);
  child.name_ = name;
  return child;
}

ChildProcess ChildProcess::spawn(const std::vector<std::string>& arguments, const ChildOptions& options,
                                 bool capture_errors) {
  ChildProcess child;
  child.name_ = arguments.at(0);
  const ChildEnd input(child.input_, true);
  const ChildEnd output(child.output_.descriptor, false);
  const ChildEnd errors(child.errors_.descriptor, false);
  const std::vector<std::string> environment = environment_with(options.environment);
  std::optional<NetworkNamespace::Visit> visit;
  if (options.network != nullptr) {
    visit.emplace(*options.network);
  }

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  if (capture_errors) {
    ::posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
  }
  pid_t pid = -1;
  const int error = ::posix_spawnp(&pid, arguments[0].c_str(), &actions, nullptr, c_strings(arguments).data(),
                                   c_strings(environment).data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), "start " + child.name_);
  }
  child.pid_ = pid;
  return child;
}

ChildProcess ChildProcess::fork(const std::function<void()>& body) {
  // Patterns come from a static. A child would wait for ever for another thread to finish making that.
  static_cast<void>(make_pattern(1, 0));
  ChildProcess child;
  child.name_ = "the forked child";
  const ChildEnd input(child.input_, true);
  const ChildEnd output(child.output_.descriptor, false);
  std::fflush(nullptr);
  child.pid_ = ::fork();
  if (child.pid_ < 0) {
    throw std::system_error(errno, std::generic_category(), "fork");
  }
  if (child.pid_ == 0) {
    ::close(child.input_);
    ::dup2(input.get(), STDIN_FILENO);
    ::dup2(output.get(), STDOUT_FILENO);
    ::_exit(run_as_child(body));
  }
  return child;
}

ChildProcess::ChildProcess(ChildProcess&& other) noexcept
    : name_(std::move(other.name_)),
      pid_(std::exchange(other.pid_, -1)),
      status_(other.status_),
      input_(std::exchange(other.input_, -1)),
      output_(std::exchange(other.output_, {})),
      errors_(std::exchange(other.errors_, {})) {}

ChildProcess::~ChildProcess() {
  kill();
  close_descriptor(input_);
  close_descriptor(output_.descriptor);
  close_descriptor(errors_.descriptor);
}

void ChildProcess::write(std::string_view bytes, Timeout timeout) {
  const Deadline deadline = timeout.deadline();
  while (!bytes.empty()) {
    if (input_ < 0) {
      throw std::runtime_error(name_ + " takes no more input: " + errors_.text);
    }
    check_time(deadline, "take its input");
    exchange(bytes);
  }
}

void ChildProcess::close_input() {
  ::shutdown(input_, SHUT_WR);  // A fork may hold a copy of the descriptor.
  close_descriptor(input_);
}

std::string ChildProcess::read_line(Timeout timeout) { return next_line(output_, timeout.deadline()); }

std::string ChildProcess::read_error_line(Timeout timeout) { return next_line(errors_, timeout.deadline()); }

std::string ChildProcess::next_line(Stream& stream, Deadline deadline) {
  std::string_view no_input;
  while (stream.text.find('\n') == std::string::npos) {
    if (stream.descriptor < 0) {
      throw std::runtime_error(name_ + " ended its output before a whole line: " + output_.text +
                               errors_.text);
    }
    check_time(deadline, "write a line");
    exchange(no_input);
  }
  std::string line = stream.text.substr(0, stream.text.find('\n'));
  stream.text.erase(0, line.size() + 1);
  return line;
}

// Moves what it can through all three pipes, so that a full one never blocks the child.
void ChildProcess::exchange(std::string_view& input) {
  constexpr int longest_wait_ms = 5;  // An exit raises no event here.
  std::array<pollfd, 3> pipes{{{output_.descriptor, POLLIN, 0},
                               {errors_.descriptor, POLLIN, 0},
                               {input.empty() ? -1 : input_, POLLOUT, 0}}};
  ::poll(pipes.data(), pipes.size(), longest_wait_ms);
  for (const auto& [stream, events] : {std::pair(&output_, pipes[0].revents), {&errors_, pipes[1].revents}}) {
    if (events != 0) {
      std::array<char, 65536> bytes;
      const ssize_t count = TEMP_FAILURE_RETRY(::read(stream->descriptor, bytes.data(), bytes.size()));
      if (count > 0) {
        stream->text.append(bytes.data(), static_cast<std::size_t>(count));
      } else {
        close_descriptor(stream->descriptor);
      }
    }
  }
  if (pipes[2].revents != 0) {
    const ssize_t count = ::send(input_, input.data(), input.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count >= 0) {
      input.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno != EAGAIN) {
      close_descriptor(input_);
    }
  }
}

void ChildProcess::check_time(Deadline deadline, const char* awaited) const {
  if (Clock::now() >= deadline) {
    throw std::runtime_error(name_ + " did not " + awaited + " in time: " + output_.text + errors_.text);
  }
}

void ChildProcess::signal(int number) const {
  if (pid_ > 0 && !status_) {
    ::kill(pid_, number);
  }
}

void ChildProcess::stop() const {
  signal(SIGSTOP);
  siginfo_t info{};
  TEMP_FAILURE_RETRY(::waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WEXITED | WNOWAIT));
}

void ChildProcess::kill() {
  signal(SIGKILL);
  reap(0);
}

bool ChildProcess::reap(int flags) {
  int status = 0;
  if (pid_ > 0 && !status_ && TEMP_FAILURE_RETRY(::waitpid(pid_, &status, flags)) == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return status_.has_value();
}

Outcome ChildProcess::finish(Timeout timeout) {
  const Deadline deadline = timeout.deadline();
  std::string_view no_input;
  close_input();
  while (!reap(WNOHANG)) {
    check_time(deadline, "exit");
    exchange(no_input);
  }
  // A grandchild may hold the pipes open, so read only what is there.
  const auto has_more = [](const Stream& stream) {
    pollfd entry{stream.descriptor, POLLIN, 0};
    return ::poll(&entry, 1, 0) == 1;
  };
  while (has_more(output_) || has_more(errors_)) {
    exchange(no_input);
  }
  return {.status = *status_, .output = std::exchange(output_.text, {}), .errors = errors_.text};
}

Outcome run_command(const std::vector<std::string>& arguments, const ChildOptions& options) {
  return ChildProcess::command(arguments, options).finish();
}

}  // namespace verbena::test
