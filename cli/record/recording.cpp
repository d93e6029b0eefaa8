#include "record/recording.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <variant>

#include "console.hpp"
#include "record/capture.hpp"
#include "record/trace.hpp"
#include "text.hpp"

namespace verbena::cli {
namespace {

constexpr std::uint64_t longest_payload = std::uint64_t{1} << 31U;

bool needs_queue_pair(const supervision::Activity::What& what) noexcept {
  return !std::holds_alternative<activity::Injected>(what) &&
         !std::holds_alternative<activity::Opened>(what) && !std::holds_alternative<activity::Raised>(what) &&
         !std::holds_alternative<activity::Path>(what) && !std::holds_alternative<activity::Managed>(what);
}

}  // namespace

void Recording::declare(Arguments& arguments) {
  arguments.option("--capture", "FILE", "Write the traffic there as RoCE v2 packets, for Wireshark",
                   [this](const std::string& path) { capture_path_ = path; });
  arguments.option("--snap", "BYTES", "With --capture: keep only so much of each message",
                   [this](const std::string& text) { snap_ = parse_size(text, 0, longest_payload); });
  arguments.option("--trace", "FILE", "Write a timeline there, for Perfetto or Chrome",
                   [this](const std::string& path) { trace_path_ = path; });
}

void Recording::prepare() {
  if (snap_ && !capture_path_) {
    throw UsageError("--snap needs --capture");
  }
  if (!is_wanted()) {
    return;
  }
  if (capture_path_) {
    views_.push_back(std::make_unique<Capture>(*capture_path_));
  }
  if (trace_path_) {
    if (std::error_code ignored;
        capture_path_ && std::filesystem::equivalent(*capture_path_, *trace_path_, ignored)) {
      throw UsageError("--capture and --trace need a file each");
    }
    views_.push_back(std::make_unique<Trace>(*trace_path_));
  }
  const std::string bytes = std::to_string(capture_path_ ? snap_.value_or(longest_payload) : 0);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  if (::setenv(supervision::record_variable, bytes.c_str(), 1) != 0) {
    throw_errno("set", supervision::record_variable);
  }
}

void Recording::read(pid_t sender, const supervision::Record& record) {
  if (std::optional<supervision::Activity> read = supervision::Activity::from_record(record)) {
    // A process may have been held up between its look at the clock and its send, or have a clock of its own.
    const Time time = std::clamp(read->time, written_until_, supervision::Activity::Clock::now());
    read->time = time;
    waiting_.emplace(time, std::pair(sender, std::move(*read)));
  }
}

void Recording::write_until(Time time) {
  while (!waiting_.empty() && waiting_.begin()->first <= time) {
    const auto oldest = waiting_.extract(waiting_.begin());
    const auto& [process, happened] = oldest.mapped();
    const Entry entry{
        .process = process, .activity = happened, .queue_pair = ledger_.open_entry(process, happened.what)};
    if (entry.queue_pair != nullptr || !needs_queue_pair(happened.what)) {
      for (const std::unique_ptr<View>& view : views_) {
        view->take(entry);
      }
    }
    ledger_.close_entry(process, happened.what);
    written_until_ = happened.time;
  }
  std::ranges::for_each(views_, &View::flush);
}

void Recording::conclude() {
  write_until(Time::max());
  std::ranges::for_each(views_, &View::finish);
}

}  // namespace verbena::cli
