#include <filesystem>
#include <stdexcept>

#include "support/support.hpp"
#include "support/verbs/side.hpp"
#include "verbena/base/log.hpp"

namespace verbena::test {
namespace {

// Connecting logs a line at the level `info`.
VERBENA_PEER(connect_with_log) {
  const std::string& handler = arguments.at(0);
  if (handler == "report") {
    set_log(LogLevel::info, [](LogLevel level, std::string_view message) {
      EXPECT_LE(level, LogLevel::info);
      EXPECT_EQ(message.find('\n'), std::string_view::npos);
      tell_parent(std::string(message));
    });
  } else if (handler == "throw") {
    set_log(LogLevel::debug, [](LogLevel, std::string_view) { throw std::runtime_error("no log today"); });
  }
  const Pair pair = connect_pair(Target::parse("shm=shm@127.0.0.1"));
  hand_over(pair.client, pair.server);
}

Outcome connect_with_log(const std::string& setting, const std::string& handler = "none") {
  Outcome outcome =
      run_command({std::filesystem::read_symlink("/proc/self/exe"), peer_flag, "connect_with_log", handler},
                  {.environment = {"VERBENA_LOG=" + setting}});
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  return outcome;
}

bool mentions(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

TEST(Log, IsSilentUnlessAsked) {
  for (const char* setting : {"", "off", "warning"}) {
    const Outcome outcome = connect_with_log(setting);
    EXPECT_EQ(outcome.output + outcome.errors, "") << setting;
  }
}

TEST(Log, TheEnvironmentSendsItToStandardError) {
  for (const char* setting : {"info", " INFO ", "debug"}) {
    const Outcome outcome = connect_with_log(setting);
    EXPECT_PRED2(mentions, outcome.errors, "over shm");
    EXPECT_EQ(outcome.output, "");
  }
}

TEST(Log, AnUnknownLevelIsNamed) { EXPECT_PRED2(mentions, connect_with_log("loud").errors, "'loud'"); }

TEST(Log, AHandlerTakesItOverFromTheEnvironment) {
  const Outcome outcome = connect_with_log("debug", "report");
  EXPECT_PRED2(mentions, outcome.output, "over shm");
  EXPECT_EQ(outcome.errors, "");
}

TEST(Log, AHandlerThatThrowsHarmsNothing) { EXPECT_EQ(connect_with_log("", "throw").errors, ""); }

}  // namespace
}  // namespace verbena::test
