#include "provider/software/instruments/debug_log.hpp"

#include <unistd.h>

#include "base/logging.hpp"
#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software {
namespace {

template <typename... Args>
void write_line(fmt::format_string<const Args&...> format, const Args&... args) {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  std::tm local{};
  ::localtime_r(&now.tv_sec, &local);
  base::log(LogLevel::debug, "{:02}:{:02}:{:02}.{:06} [{}] {}", local.tm_hour, local.tm_min, local.tm_sec,
            now.tv_nsec / 1000, ::getpid(), fmt::format(format, args...));
}

}  // namespace

void DebugLog::observe(const Happening& happening) noexcept {
  try {
    if (const auto* call = std::get_if<happening::Called>(&happening)) {
      write_line("{}({}) = {}", call->name, call->arguments, call->result);
    } else if (const auto* raised = std::get_if<happening::Raised>(&happening)) {
      write_line("event {}, status {}", raised->name, raised->status);
    } else if (const auto* change = std::get_if<happening::StateChanged>(&happening)) {
      write_line("queue pair {:#x} is in {}, and has posted {} bytes", change->engine.number(),
                 name_of(change->engine.verbs_state()), change->engine.counters().bytes_sent);
    } else if (const auto* done = std::get_if<happening::Completed>(&happening);
               done != nullptr && done->completion.status != 0) {
      write_line("queue pair {:#x} completes request {}: {}", done->engine.number(), done->completion.id,
                 to_string(CompletionStatus{done->completion.status}));
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a log has nowhere to report to.
  }
}

}  // namespace verbena::software
