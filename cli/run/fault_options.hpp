#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "command.hpp"

namespace verbena::cli {

/// `--fault`, `--shuffle` and `--seed`.
class FaultOptions {
 public:
  void declare(Arguments& arguments);
  /// Chooses and prints the seed, if the run has chance in it.
  void prepare();
  /// The variables that tell the library.
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> environment() const;

 private:
  std::vector<std::string> faults_;
  std::optional<std::uint64_t> seed_;
  bool has_random_fault_ = false;
  bool shuffles_ = false;
};

}  // namespace verbena::cli
