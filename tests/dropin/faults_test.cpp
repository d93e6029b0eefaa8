// `verbena run --fault`, `--shuffle` and `--seed`, as Debian's programs and the C++ API meet them.

#include <chrono>
#include <fstream>
#include <regex>
#include <string>
#include <utility>
#include <vector>

#include "stock_programs.hpp"

namespace verbena::test {
namespace {

class Faults : public StockTest {
 protected:
  /// Runs a client under `options`. Its server may be left waiting, and ends with the call.
  [[nodiscard]] Outcome play(const std::string& options,
                             const std::string& client = "ibv_rc_pingpong -n 20 $A",
                             const std::string& server = "ibv_rc_pingpong -n 20") const {
    const ChildProcess serving = start_server("exec $V run -q " + server);
    return start("$V run " + options + " -- " + client, *host).finish();
  }

  static ::testing::AssertionResult says(const Outcome& outcome, const std::string& pattern) {
    return ::testing::AssertionResult(std::regex_search(outcome.errors, std::regex(pattern)))
           << "for " << pattern << " in\n"
           << outcome.errors;
  }
};

TEST_F(Faults, ACallFailsWithItsErrorNumber) {
  const Outcome outcome = play("--fault fail,call=rdma_resolve_addr,errno=ENETUNREACH", "rping -c -a $A -C 1",
                               "rping -s -a $A -C 1");
  EXPECT_TRUE(says(outcome, "is injected into rdma_resolve_addr\nrdma_resolve_addr: Network is unreachable"));
}

TEST_F(Faults, OnlyTheNthCallFails) {
  EXPECT_TRUE(says(play("--fault fail,call=ibv_modify_qp,nth=3"), "Failed to modify QP to RTS"));
}

TEST_F(Faults, TheLibrarysOwnCallsAreNoOccasions) {
  const Outcome outcome =
      play("--fault fail,call=rdma_connect,nth=2", "rping -c -a $A -C 1", "rping -s -a $A -C 1");
  EXPECT_TRUE(says(outcome, "never fired; occasions: 1\n"));
  EXPECT_EQ(outcome.status, 0);
}

TEST_F(Faults, ARequestEndsInRetriesExceeded) {
  EXPECT_TRUE(says(play("--fault error,nth=5,program=ibv_rc_pingpong"),
                   R"(is injected into send 2[^]*Failed status .* \(12\) for wr_id 2)"));
}

TEST_F(Faults, AnInjectedStatusIsNoFindingOfTheCheck) {
  const Outcome outcome = play("--check --fault error,nth=2,status=remote_access_error");
  EXPECT_TRUE(says(outcome, R"(Failed status .* \(10\)[^]*verbena: 0 errors)"));
}

TEST_F(Faults, AFaultThatNeverFiresIsReported) {
  const Outcome outcome = play("--fault error,nth=21 --fault error,opcode=read");
  EXPECT_TRUE(says(outcome, "nth=21' never fired; occasions: 20\n.*read' never fired; occasions: 0\n$"));
  EXPECT_EQ(outcome.status, 0);
}

TEST_F(Faults, AFaultForNoProgramOfTheJobIsReportedOnce) {
  const std::string job = " sh -c 'ibv_devinfo; ibv_devinfo; ibv_devices; exit 7'";
  const Outcome misspelt = start("$V run --fault error,program=ibv_devinf" + job, *host).finish();
  EXPECT_TRUE(
      says(misspelt, "^verbena fault: 'error,program=ibv_devinf' never fired; .* were: .*ibv_devinfo\n$"));
  EXPECT_EQ(misspelt.status, 7);
  EXPECT_TRUE(
      says(start("$V run --fault fail,call=ibv_open_device,program=ibv_devinfo" + job, *host).finish(),
           "^(?![^]*never fired)[^]*is injected"));
}

TEST_F(Faults, AFaultForOneProgramLeavesAnOuterCheckItsProcesses) {
  EXPECT_TRUE(says(start("$V run --check $V run --fault error,program=other ibv_devinfo", *host).finish(),
                   "other' never fired.*\nverbena: 0 errors and 0 notes in 1 process\n$"));
}

TEST_F(Faults, ADelayHoldsEveryRequest) {
  const Outcome outcome = play("--fault delay,time=10ms", "ibv_rc_pingpong -e -n 20 $A");
  EXPECT_TRUE(says(outcome, "was injected 20 times"));
  std::smatch seconds;
  ASSERT_TRUE(std::regex_search(outcome.output, seconds, std::regex("20 iters in ([0-9.]+) seconds")));
  EXPECT_GE(std::stod(seconds[1]), 0.19);
}

TEST_F(Faults, APartitionFailsARequestOnceItsRetriesAreUsedUp) {
  const auto began = std::chrono::steady_clock::now();
  EXPECT_TRUE(
      says(play("--fault partition"), R"(is injected into device verbena0[^]*Failed status .* \(12\))"));
  // The program asks for 8 tries of 67 ms.
  EXPECT_GE(std::chrono::steady_clock::now() - began, std::chrono::milliseconds(536));
}

TEST_F(Faults, ASeedRepeatsItsChoices) {
  const auto count_with = [&](const std::string& seed) {
    const Outcome outcome = play("--fault delay,time=1us,chance=50% --seed " + seed);
    EXPECT_TRUE(says(outcome, "--seed " + seed + " repeats[^]*was injected"));
    return outcome.errors.substr(outcome.errors.rfind('\'') + 1);
  };
  const std::string first = count_with("1");
  EXPECT_EQ(count_with("1"), first);
  EXPECT_NE(count_with("2"), first);
}

TEST_F(Faults, ACorrectProgramPassesAShuffleAndACheck) {
  const Outcome outcome =
      play("--shuffle --check", "rping -c -a $A -C 50 -V", "--shuffle -- rping -s -a $A -C 50 -V");
  EXPECT_TRUE(says(outcome, "--seed [0-9]+ repeats[^]*verbena: 0 errors"));
  EXPECT_EQ(outcome.status, 0);
}

TEST_F(Faults, TheyReachTheCppApiBetweenHosts) {
  const ChildProcess server = start_server("exec $V ping -s -a $A -C 20");
  const Outcome outcome = start("$V run --fault error,nth=7 -- $V ping -c -a $A -C 20", *other_host).finish();
  EXPECT_TRUE(says(outcome, "is injected into send"));
  EXPECT_NE(outcome.status, 0);
}

/// A `console` block of the manual: a server's command, a client's, and lines that they print.
struct Walk {
  std::vector<std::string> commands;
  std::vector<std::string> lines;
};

std::vector<Walk> walks_of_the_manual() {
  std::vector<Walk> walks;
  std::ifstream page(FAULTS_PAGE);
  bool is_inside = false;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("```")) {
      is_inside = line == "```console";
      walks.resize(walks.size() + (is_inside ? 1 : 0));
    } else if (is_inside && line.starts_with("$ verbena ")) {
      walks.back().commands.push_back("$V" + line.substr(9, line.find(" &") - 9));
    } else if (is_inside && line != "...") {
      walks.back().lines.push_back(line);
    }
  }
  return walks;
}

TEST_F(Faults, TheManualsReconnectAndFailoverPrintWhatItShows) {
  const auto without_ids = [](const std::string& text) {
    return std::regex_replace(text, std::regex(R"(\[[0-9]+\]|0x[0-9a-f]+)"), "");
  };
  std::filesystem::copy(RESEND, folder / "resend");
  const std::vector<Walk> walks = walks_of_the_manual();
  ASSERT_GE(walks.size(), 3U);
  for (const Walk& walk : walks) {
    ChildProcess server = start_server(walk.commands.at(0));
    const Outcome client = start(walk.commands.at(1), *host).finish();
    const Outcome served = server.finish();
    const std::string printed = without_ids(client.output + client.errors + served.output);
    EXPECT_EQ(client.status + served.status, 0) << printed << served.errors;
    for (const std::string& line : walk.lines) {
      EXPECT_NE(printed.find(without_ids(line) + '\n'), std::string::npos) << line << " is not in\n"
                                                                           << printed;
    }
  }
}

TEST_F(Faults, NoneIsAnErrorToTheCheckOfEitherEnd) {
  std::filesystem::copy(RESEND, folder / "resend");
  for (const std::string fault : {"error,status=remote_access_error", "disconnect", "partition,for=700ms",
                                  "port-down,for=100ms", "address-change"}) {
    ChildProcess server = start_server("$V run --check ./resend");
    const Outcome client = start("$V run --check --fault " + fault + ",nth=50 ./resend $A", *host).finish();
    EXPECT_TRUE(says(client, "is injected into[^]*verbena: 0 errors"));
    EXPECT_TRUE(says(server.finish(), "verbena: 0 errors"));
  }
}

TEST_F(Faults, AProgramReconnectsToAnotherHostOnEachKindOfDevice) {
  std::filesystem::copy(RESEND, folder / "resend");
  for (const std::string kind : {"roce", "iwarp"}) {
    const std::string run = "$V run --network --device " + kind;
    ChildProcess server = start_server(run + " ./resend");
    const Outcome client =
        start(run + " --fault partition,nth=30,for=700ms --fault disconnect,nth=60 ./resend $A", *other_host)
            .finish();
    EXPECT_TRUE(says(client, "700ms' is injected[^]*cut it off[^]*has ended[^]*nth=60' is injected"));
    EXPECT_EQ(client.status, 0) << client.output;
    EXPECT_TRUE(server.finish().output.ends_with("all 100 have come\n"));
  }
}

TEST_F(Faults, AMistakeIsRefusedWithWhatWouldBeRight) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"--fault eror", "fail, error, delay, drop, disconnect, partition, port-down"},
      {"--fault error,time=1s", "there are: status, delivered, nth"},
      {"--fault error,delivered,status=general_error", "can only be retry_exceeded"},
      {"--fault port-down,device=eth0", "there are: verbena0"},
      {"--fault partition,for=0s", "could never fire"},
      {"--fault fail", "needs a call"},
      {"--fault fail,call=malloc", "ibv_reg_mr"},
      {"--fault error,status=success", "retry_exceeded"},
      {"--fault delay", "needs a time"},
      {"--fault delay,time=5", "such as 50us"},
      {"--fault delay,time=nans", "such as 50us"},
      {"--fault error,chance=101%", "at most 100%"},
      {"--fault error,nth=0", "from 1 to"},
      {"--fault error,nth=2,every=3", "do not go together"},
      {"--seed x", "whole number"}};
  for (const auto& [options, hint] : mistakes) {
    const Outcome outcome = start("$V run " + options + " -- true", *host).finish();
    EXPECT_TRUE(says(outcome, hint));
    EXPECT_NE(outcome.status, 0);
  }
}

}  // namespace
}  // namespace verbena::test
