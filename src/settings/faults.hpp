#pragma once

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verbena/verbs/work_completion.hpp"

namespace verbena::settings {

inline constexpr const char* faults_variable = "VERBENA_FAULTS";
inline constexpr const char* shuffle_variable = "VERBENA_SHUFFLE";
inline constexpr const char* seed_variable = "VERBENA_SEED";

/// One `--fault`. An *occasion* is a call or request that it applies to, within its time.
struct Fault {
  enum class Kind : std::uint8_t { fail, error, delay, partition };

  Kind kind = Kind::fail;
  std::string text;  ///< As the user wrote it.

  // What.
  std::string call;
  int error_number = ENOMEM;
  CompletionStatus status = CompletionStatus::retry_exceeded;
  std::chrono::nanoseconds time{};
  std::chrono::nanoseconds jitter{};

  // When.
  std::optional<std::uint64_t> nth;
  std::uint64_t every = 1;
  double chance = 1;
  std::chrono::nanoseconds after{};
  std::optional<std::chrono::nanoseconds> duration;

  // Where.
  std::optional<Opcode> opcode;
  std::string program;

  [[nodiscard]] bool is_random() const noexcept { return chance < 1 || jitter.count() != 0; }
};

/// These throw Errc::invalid_argument for a mistake.
Fault parse_fault(std::string_view text);
std::vector<Fault> parse_faults(std::string_view clauses);
std::uint64_t parse_seed(std::string_view text);

}  // namespace verbena::settings
