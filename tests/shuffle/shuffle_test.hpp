#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/verbs/verbs_test.hpp"

namespace verbena::test {

/// A process is shuffled from its start or not at all, so these tests run in peers.
class ShuffleTest : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    REQUIRE_SOFTWARE_DEVICE();
  }

  /// Runs a peer to its end, and returns its output. With no seed it is not shuffled. Its first argument is
  /// the target.
  static std::string run(const std::string& peer, std::optional<std::uint64_t> seed,
                         std::vector<std::string> arguments = {}) {
    arguments.insert(arguments.begin(), target().to_string());
    const ChildOptions options{.environment = {seed ? "VERBENA_SHUFFLE=1" : "VERBENA_SHUFFLE=0",
                                               "VERBENA_SEED=" + std::to_string(seed.value_or(0))}};
    const Outcome outcome = ChildProcess::peer(peer, arguments, options).finish(4 * patience);
    EXPECT_EQ(outcome.status, 0);
    return outcome.output;
  }
};

}  // namespace verbena::test
