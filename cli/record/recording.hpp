#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "command.hpp"
#include "record/ledger.hpp"

namespace verbena::cli {

/// The part of `verbena run` for `--capture` and `--trace`. It merges the activities of all the job's
/// processes into one order, and shows them to its views.
class Recording {
 public:
  using Time = supervision::Activity::Clock::time_point;

  void declare(Arguments& arguments);
  [[nodiscard]] bool is_wanted() const noexcept { return capture_path_ || trace_path_; }
  /// Makes the files, and sets the environment for the program.
  void prepare();

  /// It ignores a record of another topic.
  void read(pid_t sender, const supervision::Record& record);
  /// All that was sent before `time` has been read.
  void write_until(Time time);
  void conclude();

 private:
  std::optional<std::string> capture_path_;
  std::optional<std::string> trace_path_;
  std::optional<std::uint64_t> snap_;

  std::multimap<Time, std::pair<pid_t, supervision::Activity>> waiting_;
  Time written_until_;
  Ledger ledger_;
  std::vector<std::unique_ptr<View>> views_;
};

}  // namespace verbena::cli
