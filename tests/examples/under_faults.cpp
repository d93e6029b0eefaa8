// Under `--shuffle` and each `--fault`, an example prints what it always does, or else says what went wrong.

#include <algorithm>
#include <csignal>
#include <random>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include "support/support.hpp"

namespace verbena::test {
namespace {

struct Example {
  std::string name;
  std::uint64_t requests;    // Each of its processes posts at least so many.
  std::string client{};      // Its role. Without one, both ends are in one process.
  bool server_ends = false;  // Otherwise it runs until it is killed.
};

std::ostream& operator<<(std::ostream& out, const Example& example) { return out << example.name; }

std::vector<Example> all_examples() {
  return {{"hello", 1},          {"send_receive", 9},        {"read_write", 2},
          {"coroutine_echo", 6}, {"selector_echo", 100},     {"ring", 125, "send", true},
          {"rpc", 100, "call"},  {"block_store", 20, "use"}, {"key_value", 3, "use"}};
}

/// Coroutines print in any order.
std::vector<std::string> sorted_lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) {
    lines.push_back(line);
  }
  std::ranges::sort(lines);
  return lines;
}

class UnderFaults : public ::testing::TestWithParam<std::tuple<Example, Target>> {
 protected:
  enum class Victim : std::uint8_t { client, server, both };

  void SetUp() override {
    if (!target().is_software() || target().client != target().server) {
      GTEST_SKIP() << "faults reach only the software device, and an example has one transport";
    }
    if (under_sanitizer()) {
      GTEST_SKIP() << "it starts too many processes; the workloads meet faults under the sanitizers";
    }
    usual_ = sorted_lines(play("VERBENA_FAULTS=", Victim::both).output);
  }

  static const Example& example() { return std::get<Example>(GetParam()); }
  static const Target& target() { return std::get<Target>(GetParam()); }

  /// How the client ends. A fault's own line comes from either process.
  [[nodiscard]] Outcome play(const std::string& setting, Victim victim) const {
    const auto options_of = [&](Victim role) {
      return ChildOptions{
          .environment = {"VERBENA_TRANSPORT=" + std::string(to_string(target().client)),
                          "VERBENA_SEED=" + std::to_string(seed_),
                          victim == role || victim == Victim::both ? setting : "VERBENA_FAULTS="}};
    };
    const std::string program = EXAMPLES_DIRECTORY "/" + example().name;
    if (example().client.empty()) {
      return ChildProcess::command({program, target().host}, options_of(victim)).finish(2 * patience);
    }
    auto server = ChildProcess::command({program, "serve", target().host + ":0"}, options_of(Victim::server));
    const std::string address = server.read_line().substr(std::string("listening on ").size());
    Outcome outcome = ChildProcess::command({program, example().client, address}, options_of(Victim::client))
                          .finish(2 * patience);
    if (!example().server_ends) {
      server.signal(SIGTERM);
    }
    const Outcome served = server.finish();
    EXPECT_TRUE(example().server_ends ? served.status <= 1 : served.status == 128 + SIGTERM) << served.errors;
    outcome.errors += served.errors;
    return outcome;
  }

  void expect_usual(const Outcome& outcome) const {
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    EXPECT_EQ(sorted_lines(outcome.output), usual_);
  }

  /// Calls `judge` with how it ends, once for each end that has the fault at one of its requests.
  template <typename Judge>
  void inject(const std::string& fault, Judge judge) {
    for (const Victim victim : {Victim::client, Victim::server}) {
      const std::string placed = fault + ",nth=" + std::to_string(1 + (dice_() % example().requests));
      SCOPED_TRACE(placed + (victim == Victim::client ? " at the client" : " at the server"));
      const Outcome outcome = play("VERBENA_FAULTS=" + placed, victim);
      EXPECT_NE(outcome.errors.find("is injected"), std::string::npos) << outcome.errors;
      judge(outcome);
      if (example().client.empty()) {
        return;
      }
    }
  }

 private:
  const std::uint64_t seed_ = random_seed();
  std::mt19937_64 dice_{seed_};
  std::vector<std::string> usual_;
};

INSTANTIATE_TEST_SUITE_P(
    , UnderFaults, ::testing::Combine(::testing::ValuesIn(all_examples()), ::testing::ValuesIn(targets())),
    [](const auto& instance) {
      return std::get<Example>(instance.param).name + '_' + std::get<Target>(instance.param).name;
    });

TEST_P(UnderFaults, WhatPassesChangesNothing) {
  expect_usual(play("VERBENA_SHUFFLE=1", Victim::both));
  for (const char* fault : {"delay,time=2ms", "partition,for=10ms", "address-change"}) {
    inject(fault, [&](const Outcome& outcome) { expect_usual(outcome); });
  }
}

TEST_P(UnderFaults, AFailureIsReportedAtOnce) {
  for (const char* fault :
       {"error", "error,delivered", "disconnect", "port-down,for=10ms", "fatal", "remove"}) {
    inject(fault, [&](const Outcome& outcome) {
      if (outcome.status != 1) {
        return expect_usual(outcome);  // The fault came too late to matter.
      }
      const auto is_own = [](const std::string& line) { return !line.starts_with("verbena"); };
      EXPECT_TRUE(std::ranges::any_of(sorted_lines(outcome.errors), is_own)) << outcome.errors;
      EXPECT_EQ(outcome.errors.find("timed out"), std::string::npos) << outcome.errors;
    });
  }
}

}  // namespace
}  // namespace verbena::test
