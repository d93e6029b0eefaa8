#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "provider/software/instruments/faults/dice.hpp"
#include "provider/software/instruments/faults/trigger.hpp"
#include "provider/software/seams.hpp"
#include "settings/faults.hpp"

namespace verbena::software::faults {

struct Plan {
  std::vector<settings::Fault> faults;
  std::uint64_t seed = 0;

  /// What the environment asks of this program. It throws for a mistake.
  static Plan from_environment();
  [[nodiscard]] bool is_empty() const noexcept { return faults.empty(); }
};

/// Carries out `--fault`. It decides a request's fate at the post, so that the choice does
/// not depend on when or how often a link asks, and so that the delays of requests in a row overlap as a
/// wire's do.
class Injector final : public Observer, public Gate {
 public:
  /// The gate that `seams` has by now, if any, is asked about all that this one lets through.
  Injector(const Plan& plan, const Seams& seams);

  void observe(const Happening& happening) noexcept override;
  Verdict admit(const Engine& engine, const Request& request, std::uint32_t position) noexcept override;
  int admit(const char* call) noexcept override;

  /// Reports the faults that never fired, and those that fired more often than was said.
  void sum_up() noexcept;

 private:
  struct Fate {
    Deadline held_until{};
    Trigger* error = nullptr;
    std::optional<Deadline> retries_end;  // From when it has met a partition.
    bool is_failure_announced = false;
  };

  struct Sender {
    Dice dice;
    std::uint64_t posted = 0;
    std::unordered_map<std::uint32_t, Fate> fates{};  // By position.
  };

  void decide(const happening::Posted& posted);
  Verdict judge(const Engine& engine, const Request& request, std::uint32_t position);
  int judge(const char* call);

  Gate* next_;
  Dice dice_;
  std::mutex mutex_;  // It comes after all the device's locks.
  std::vector<Trigger> triggers_;
  std::unordered_map<const void*, Sender> senders_;  // By engine.
  std::uint64_t senders_made_ = 0;
};

}  // namespace verbena::software::faults
