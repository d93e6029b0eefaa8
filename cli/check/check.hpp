#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "check/report.hpp"
#include "check/suppressions.hpp"
#include "command.hpp"
#include "run/job.hpp"

namespace verbena::cli {

/// The command's part of `verbena run --check`: it gathers the findings of all processes, and gives the
/// verdict.
class Check {
 public:
  void declare(Arguments& arguments);
  [[nodiscard]] bool is_wanted() const noexcept { return level_.has_value(); }
  /// Comes before the program starts. Throws if the options cannot be carried out.
  void prepare();

  /// An error is shown at once, since the program may hang or crash of it.
  void read(pid_t sender, const supervision::Record& record);
  /// Closes the report, and returns how the command is to end.
  Ending conclude(Ending program);

 private:
  enum class Level : std::uint8_t { errors, all };
  using Key = std::pair<supervision::Kind, std::string>;

  /// Returns false if it is suppressed.
  bool add(const supervision::Finding& finding);

  std::optional<Level> level_;
  std::optional<std::string> json_path_;
  Suppressions suppressions_;
  bool has_suppressions_ = false;

  Symbols symbols_;
  Report report_;
  std::map<Key, std::size_t> entries_;  // Where each is in the report.
  std::set<Key> suppressed_;
  std::set<pid_t> processes_;
};

}  // namespace verbena::cli
