#include "base/logging.hpp"

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>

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
    } else {
      fmt::print(stderr, "verbena {}: {}\n", level_names.at(static_cast<std::size_t>(level)), message);
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report a log that fails.
  }
}

}  // namespace verbena
