#include "base/logging.hpp"

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "base/cancellation.hpp"
#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/text.hpp"

namespace verbena {
namespace {

constexpr std::array<std::string_view, 5> level_names{"off", "error", "warning", "info", "debug"};

LogLevel level_from_environment() {
  const char* setting = std::getenv("VERBENA_LOG");  // NOLINT(concurrency-mt-unsafe): read once.
  const std::string_view wanted = base::trim(setting == nullptr ? "" : setting);
  if (wanted.empty()) {
    return LogLevel::off;
  }
  for (std::size_t level = 0; level < level_names.size(); ++level) {
    if (base::equals_ignoring_case(wanted, level_names.at(level))) {
      return static_cast<LogLevel>(level);
    }
  }
  std::fprintf(stderr, "verbena: VERBENA_LOG is '%.*s', not off, error, warning, info or debug; using info\n",
               static_cast<int>(wanted.size()), wanted.data());
  return LogLevel::info;
}

struct LogState {
  std::atomic<LogLevel> level = level_from_environment();
  std::shared_ptr<const LogHandler> handler;  // Guarded by block_forks().
};

LogState& log_state() { return base::immortal<LogState>(); }

void print_line(LogLevel level, std::string_view message) {
  fmt::print(stderr, "verbena {}: {}\n", level_names.at(static_cast<std::size_t>(level)), message);
}

/// The warnings and errors that this process has printed. One that comes again is counted, and the counts are
/// printed at the exit.
class PrintedLines {
 public:
  /// Returns whether the line is new.
  bool note(LogLevel level, const std::string& message) {
    constexpr std::size_t most_lines = 1024;
    const auto no_forks = base::block_forks();
    if (const auto found = repeats_.find({level, message}); found != repeats_.end()) {
      ++found->second;
      base::immortal<CountsAtExit>();
      return false;
    }
    if (repeats_.size() == most_lines) {
      print_counts();
    }
    repeats_.emplace(std::pair(level, message), 0);
    return true;
  }

 private:
  struct CountsAtExit {
    CountsAtExit() noexcept {
      static_cast<void>(std::atexit([] {
        try {
          const auto no_forks = base::block_forks();
          base::per_process<PrintedLines>().print_counts();
        } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report a log that fails.
        }
      }));
    }
  };

  void print_counts() {
    constexpr std::size_t enough_to_recognise = 48;
    for (const auto& [line, count] : std::exchange(repeats_, {})) {
      if (const auto& [level, message] = line; count != 0) {
        const std::size_t end = message.find(' ', enough_to_recognise);
        print_line(level, fmt::format("{} more {}: {}{}", count, count == 1 ? "time" : "times",
                                      message.substr(0, end), end != std::string::npos ? " ..." : ""));
      }
    }
  }

  std::map<std::pair<LogLevel, std::string>, std::uint64_t> repeats_;
};

}  // namespace

void set_log(LogLevel level, LogHandler handler) {
  auto shared = handler ? std::make_shared<const LogHandler>(std::move(handler)) : nullptr;
  const auto no_forks = base::block_forks();
  log_state().handler.swap(shared);
  log_state().level.store(level, std::memory_order_relaxed);
}

bool base::is_logged(LogLevel level) noexcept {
  return level <= log_state().level.load(std::memory_order_relaxed);
}

void base::write_log(LogLevel level, std::string_view format, fmt::format_args args) noexcept {
  const CancellationGuard no_cancel;
  try {
    const std::string message = fmt::vformat(format, args);
    const auto handler = [] {
      const auto no_forks = block_forks();
      return log_state().handler;
    }();
    if (handler) {
      (*handler)(level, message);
    } else if (is_logged(LogLevel::info) || per_process<PrintedLines>().note(level, message)) {
      print_line(level, message);  // From `info` on the log is a trace, in which the order matters.
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report a log that fails.
  }
}

}  // namespace verbena
