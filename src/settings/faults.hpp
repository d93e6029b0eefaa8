#pragma once

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verbena/base/address.hpp"
#include "verbena/verbs/work_completion.hpp"

namespace verbena::settings {

inline constexpr const char* faults_variable = "VERBENA_FAULTS";
inline constexpr const char* shuffle_variable = "VERBENA_SHUFFLE";
inline constexpr const char* seed_variable = "VERBENA_SEED";

/// One `--fault`. An *occasion* is a call or request that it applies to, within its time.
struct Fault {
  enum class Kind : std::uint8_t {
    fail,
    error,
    delay,
    drop,
    disconnect,
    partition,
    port_down,
    fatal,
    remove,
    address_change
  };

  Kind kind = Kind::fail;
  std::string text;  ///< As the user wrote it.

  // What.
  std::string call;
  int error_number = ENOMEM;
  CompletionStatus status = CompletionStatus::retry_exceeded;
  bool is_delivered = false;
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
  std::string device;
  std::optional<SocketAddress> peer;  ///< With port 0 for any.
  std::string program;

  [[nodiscard]] bool is_random() const noexcept { return chance < 1 || jitter.count() != 0; }
  /// Whether it befalls a device as a whole. It then begins by the clock, unless it picks_occasions().
  [[nodiscard]] bool is_of_device() const noexcept { return kind >= Kind::partition; }
  [[nodiscard]] bool is_outage() const noexcept { return kind == Kind::partition || kind == Kind::port_down; }
  [[nodiscard]] bool picks_occasions() const noexcept { return nth || every != 1 || chance < 1 || opcode; }
  /// Whether its status is an answer of the peer's, which fails the peer too.
  [[nodiscard]] bool is_refusal() const noexcept {
    return status == CompletionStatus::remote_access_error ||
           status == CompletionStatus::remote_invalid_request ||
           status == CompletionStatus::remote_operation_error;
  }
};

struct FaultPlan {
  std::vector<Fault> faults;
  std::uint64_t seed = 0;

  /// What the environment asks of the program with that name. It throws for a mistake.
  static FaultPlan from_environment(std::string_view program);
};

/// These throw Errc::invalid_argument for a mistake.
Fault parse_fault(std::string_view text);
std::vector<Fault> parse_faults(std::string_view clauses);
std::uint64_t parse_seed(std::string_view text);

}  // namespace verbena::settings
