#pragma once

#include <string>
#include <vector>

#include "check/report.hpp"

namespace verbena::cli {

/// The findings that the user has chosen to live with.
class Suppressions {
 public:
  /// Adds the lines of a file: `KIND:PATTERN`. Throws for one that is wrong, and names it.
  void read(const std::string& path);

  /// Whether a pattern for its kind matches a function, source file or module in any of its stacks.
  [[nodiscard]] bool cover(const Report::Entry& entry) const;

 private:
  struct Rule {
    std::string kind;
    std::string place;
  };

  std::vector<Rule> rules_;
};

}  // namespace verbena::cli
