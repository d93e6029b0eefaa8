// Seeded scripts, whose every answer must be the same in two settings. VERBENA_TEST_SEED is the first seed,
// and VERBENA_SCRIPTS says how many of each kind to play.

#include <algorithm>
#include <regex>
#include <sstream>
#include <thread>

#include "exceptions.hpp"
#include "script.hpp"
#include "station.hpp"

namespace verbena::test::ibv {
namespace {

struct Answer {
  std::size_t step;
  std::size_t station;
  std::string question;
  std::string text;
};

/// Nothing says that a message has been dropped, or that no event will come. So it pauses before it asks.
std::vector<Answer> play(const Script& script, Stations& stations, std::chrono::milliseconds pause) {
  const std::array both{&stations.a, &stations.b};
  stations.open(script.opening, script.opening);
  std::string questions;
  for (const std::string& question : script.questions) {
    questions += question + "\n";
  }
  std::vector<Answer> answers;
  for (std::size_t index = 0; const Script::Step& step : script.steps) {
    Station& actor = *both.at(step.station);
    answers.push_back({index, step.station, "", actor(step.order)});
    const bool may_reach_peer = step.order.starts_with("post") || step.order.starts_with("cm");
    if (may_reach_peer) {
      answers.push_back({index, step.station, "settle", actor("settle")});
    }
    for (const std::size_t station : {1 - step.station, step.station}) {
      if (!may_reach_peer && station != step.station) {
        continue;
      }
      std::this_thread::sleep_for(pause);
      both.at(station)->process.write(questions);
      for (const std::string& question : script.questions) {
        answers.push_back({index, station, question, both.at(station)->process.read_line()});
      }
    }
    ++index;
  }
  return answers;
}

const Exception* exception_for(const std::string& step, const Answer& kernel, const Answer& drop_in) {
  const auto* found = std::ranges::find_if(exceptions, [&](const Exception& exception) {
    return std::regex_match(kernel.question, std::regex(exception.question)) &&
           std::regex_search(step, std::regex(exception.step)) &&
           std::regex_match(kernel.text, std::regex(exception.kernel)) &&
           std::regex_match(drop_in.text, std::regex(exception.drop_in));
  });
  return found != exceptions.end() ? found : nullptr;
}

class Differential : public ::testing::Test {
 protected:
  void compare(Script (*write)(std::uint64_t), Setting judge, Setting judged) {
    const std::uint64_t first = std::stoull(environment_variable("VERBENA_TEST_SEED").value_or("1"));
    const std::uint64_t count =
        std::stoull(environment_variable("VERBENA_SCRIPTS").value_or(under_sanitizer() ? "4" : "20"));
    judge_ = judge;
    std::array stations{Stations(judge), Stations(judged)};
    for (std::uint64_t seed = first; seed != first + count; ++seed) {
      const Script script = write(seed);
      std::string difference;
      // One that goes away with longer pauses was only a slow machine.
      for (const std::chrono::milliseconds pause : {1ms, 30ms}) {
        difference =
            first_difference(script, play(script, stations[0], pause), play(script, stations[1], pause));
        if (difference.empty()) {
          break;
        }
      }
      EXPECT_TRUE(difference.empty())
          << "seed " << seed << ", " << judge << " against " << judged << ": " << difference;
    }
  }

 private:
  [[nodiscard]] std::string first_difference(const Script& script, const std::vector<Answer>& expected,
                                             const std::vector<Answer>& found) const {
    for (std::size_t index = 0; index < expected.size(); ++index) {
      const Answer& answer = expected[index];
      if (answer.text == found[index].text) {
        continue;
      }
      const std::string step = script.opening + ": " + script.steps[answer.step].order;
      const Exception* exception =
          judge_ == Setting::kernel ? exception_for(step, answer, found[index]) : nullptr;
      if (exception == nullptr) {
        std::ostringstream text;
        text << step << ": station " << answer.station << " answers '" << answer.question << "' with '"
             << answer.text << "', and with '" << found[index].text << "'";
        for (const Script::Step& earlier : std::span(script.steps).first(answer.step + 1)) {
          text << "\n  " << earlier.station << ": " << earlier.order;
        }
        return text.str();
      }
      if (exception->then == Exception::Then::scripts_part) {
        break;
      }
    }
    return {};
  }

  Setting judge_ = Setting::kernel;
};

TEST_F(Differential, TrafficIsTheSameOnOneHostAndBetweenTwo) {
  REQUIRE_DROP_IN("it does not need the kernel");
  compare(traffic_script, Setting::one_host, Setting::two_hosts);
}

class KernelJudges : public Differential {
 protected:
  void SetUp() override {
    if (is_drop_in()) {
      GTEST_SKIP() << "it needs Soft-RoCE, and runs in the guest";
    }
  }
};

TEST_F(KernelJudges, Traffic) { compare(traffic_script, Setting::kernel, Setting::one_host); }
TEST_F(KernelJudges, Transitions) { compare(transition_script, Setting::kernel, Setting::one_host); }
TEST_F(KernelJudges, TheConnectionManager) { compare(manager_script, Setting::kernel, Setting::one_host); }

}  // namespace
}  // namespace verbena::test::ibv
