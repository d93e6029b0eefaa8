#include "check/check.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "console.hpp"
#include "json.hpp"
#include "text.hpp"

namespace verbena::cli {

using supervision::Kind;

void Check::declare(Arguments& arguments) {
  arguments.flag_with_value("--check", "all",
                            "Find the program's mistakes, and fail for an error. With `all`, for a note too",
                            [this](const std::string& text) {
                              const std::string name = normalise_name(text);
                              if (!name.empty() && name != "errors" && name != "all") {
                                throw std::runtime_error("'" + text + "' is neither errors nor all");
                              }
                              level_ = name == "all" ? Level::all : Level::errors;
                            });
  arguments.option("--suppressions", "FILE",
                   "With --check: leave out the findings that its KIND:PATTERN lines name",
                   [this](const std::string& path) {
                     suppressions_.read(path);
                     has_suppressions_ = true;
                   });
  arguments.option("--json", "FILE", "With --check: also write the findings there",
                   [this](const std::string& path) { json_path_ = path; });
}

void Check::prepare() {
  if (!is_wanted()) {
    if (json_path_ || has_suppressions_) {
      throw UsageError("--json and --suppressions need --check");
    }
    return;
  }
  // A path that cannot be written is refused now, and an earlier run's findings cannot pass for this one's.
  if (json_path_ && !std::ofstream(*json_path_)) {
    throw_errno("write to", *json_path_);
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the process has one thread.
  if (::setenv(supervision::check_variable, "1", 1) != 0) {
    throw_errno("set", supervision::check_variable);
  }
}

void Check::read(pid_t sender, const supervision::Record& record) {
  if (record.front() == supervision::opened_topic) {
    processes_.insert(sender);
  } else if (const auto finding = supervision::Finding::from_record(record)) {
    if (add(*finding) && finding->kind == Kind::unacknowledged_events && sender > 0) {
      ::kill(sender, SIGKILL);
      print_error(fmt::format("process {} is killed, since it would wait for ever", sender));
    }
  }
}

bool Check::add(const supervision::Finding& finding) {
  Report::Entry entry{.kind = finding.kind,
                      .headline = finding.headline(),
                      .count = finding.count,
                      .detail = finding.detail,
                      .places = {}};
  for (const supervision::Finding::Place& place : finding.places) {
    entry.places.push_back({.label = place.label, .frames = symbols_.frames_of(place.stack)});
  }
  // One call may make objects of several types, or post requests of several opcodes.
  const Key key{entry.kind, (entry.kind == Kind::leak ? entry.detail : entry.headline) +
                                (entry.places.empty() ? "" : entry.places.front().to_string())};
  if (suppressions_.cover(entry)) {
    suppressed_.insert(key);
    return false;
  }
  if (const auto [known, is_new] = entries_.try_emplace(key, report_.entries.size()); !is_new) {
    report_.entries[known->second].count += entry.count;
    return true;
  }
  if (entry.is_error()) {
    std::fputs(entry.to_string().c_str(), stderr);
  }
  report_.entries.push_back(std::move(entry));
  return true;
}

Ending Check::conclude(Ending program) {
  if (processes_.empty() && !program.has_never_run()) {
    add({.kind = Kind::no_device});
  }
  report_.suppressed = suppressed_.size();
  report_.processes = processes_.size();
  std::fputs(report_.closing_lines().c_str(), stderr);
  if (json_path_ && !(std::ofstream(*json_path_) << to_json(report_) << '\n' << std::flush)) {
    throw_errno("write to", *json_path_);
  }
  const bool has_failed = report_.errors() != 0 || (level_ == Level::all && report_.notes() != 0);
  return program.is_success() && has_failed ? Ending{.status = 1} : program;
}

}  // namespace verbena::cli
