#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/scale.hpp"

namespace verbena::test {

class NetworkNamespace;

/// How to start a ChildProcess.
struct ChildOptions {
  std::vector<std::string> environment{};     ///< `NAME=value` entries, added to this process's.
  const NetworkNamespace* network = nullptr;  ///< Where it runs, if not in this thread's namespace.
  bool captures_errors = false;               ///< Whether a peer's standard error is kept, as a command's is.
};

/// How a process ended, and what it wrote.
struct Outcome {
  int status = 0;        ///< The exit status, or 128 plus the signal that ended it.
  std::string output{};  ///< What read_line() had not yet taken.
  std::string errors{};  ///< A command's standard error. A peer's goes straight to the test's.
};

/// A real process with pipes to it. The destructor kills it, by its id, if it still runs. Whatever waits
/// throws `std::runtime_error` when the time is up, which fails the test. For one thread at a time.
class ChildProcess {
 public:
  /// Runs a program, searching PATH for `arguments[0]`. No shell is involved.
  static ChildProcess command(const std::vector<std::string>& arguments, const ChildOptions& options = {});
  /// Runs the function that VERBENA_PEER(name) defined, in a fresh copy of this executable. The peer dies
  /// with the thread that started it.
  static ChildProcess peer(const std::string& name, const std::vector<std::string>& arguments = {},
                           const ChildOptions& options = {});
  /// Runs `body` in a plain fork, for tests of forking itself; ThreadSanitizer may not follow it into new
  /// threads. The status is 0, or 1 after a failed expectation or an exception.
  static ChildProcess fork(const std::function<void()>& body);

  ChildProcess(ChildProcess&& other) noexcept;
  ChildProcess& operator=(ChildProcess&& other) = delete;
  ~ChildProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }

  /// Writes to its standard input.
  void write(std::string_view bytes, Timeout timeout = patience);
  /// Writes `line` and a newline.
  void write_line(const std::string& line) { write(line + '\n'); }
  /// Ends its standard input.
  void close_input();
  /// The next line of its standard output, without the newline. Throws if the output ends first.
  std::string read_line(Timeout timeout = patience);
  /// The next line of a command's standard error, likewise.
  std::string read_error_line(Timeout timeout = patience);

  /// Sends a signal, unless the process has been waited for.
  void signal(int number) const;
  /// Sends SIGSTOP, and returns once every thread has stopped.
  void stop() const;
  /// Sends SIGKILL, and returns once the process is gone.
  void kill();
  /// Ends its input, and waits for it to exit.
  Outcome finish(Timeout timeout = patience);
  /// `finish().status`.
  int wait(Timeout timeout = patience) { return finish(timeout).status; }

 private:
  struct Stream {
    int descriptor = -1;
    std::string text{};
  };

  ChildProcess() = default;
  static ChildProcess spawn(const std::vector<std::string>& arguments, const ChildOptions& options,
                            bool capture_errors);
  std::string next_line(Stream& stream, Deadline deadline);
  void exchange(std::string_view& input);
  void check_time(Deadline deadline, const char* awaited) const;
  bool reap(int flags);

  std::string name_;
  pid_t pid_ = -1;
  std::optional<int> status_;
  int input_ = -1;
  Stream output_;
  Stream errors_;
};

/// Runs a command to its end.
Outcome run_command(const std::vector<std::string>& arguments, const ChildOptions& options = {});

}  // namespace verbena::test
