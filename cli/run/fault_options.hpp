#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "command.hpp"
#include "supervision/record.hpp"

namespace verbena::cli {

inline constexpr const char* kinds_of_fault =
    "fail, error, delay, drop, disconnect, partition, port-down, fatal, remove and address-change";

/// Chooses a seed unless one is given, and prints it.
std::uint64_t announce_seed(std::optional<std::uint64_t> given);

/// `--fault`, `--shuffle` and `--seed`.
class FaultOptions {
 public:
  void declare(Arguments& arguments);
  /// Announces the seed, if the run has chance in it. `devices` are the clauses of `--device`.
  void prepare(const std::vector<std::string>& devices);
  /// The variables that tell the library.
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> environment() const;

  /// Whether a fault has `program=`. The command must then stay, to see whether the job has such a program.
  [[nodiscard]] bool names_a_program() const;
  void read(const supervision::Record& record);
  /// Reports the faults that were for none of the job's programs. Each process reports its own.
  void conclude() const;

 private:
  std::vector<std::string> faults_;
  std::set<std::string> programs_;  // That have used a device.
  std::optional<std::uint64_t> seed_;
  bool has_random_fault_ = false;
  bool shuffles_ = false;
};

}  // namespace verbena::cli
