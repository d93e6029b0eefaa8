// Sanitizers and valgrind, under `verbena run`. They say nothing of a correct program, and still find its
// faults.

#include "stock_programs.hpp"

namespace verbena::test {
namespace {

class Tools : public StockTest {
 protected:
  void build(const std::string& options) {
    std::filesystem::copy(PROGRAMS_FOLDER "/ordinary.cpp", folder);
    expect_to_run("g++ -std=c++20 -g -pthread " + options + " ordinary.cpp -libverbs -lrdmacm", *host);
  }
  void expect_silence(const std::string& line) { EXPECT_EQ(expect_to_run(line, *host).errors, "") << line; }
  void expect_report(const std::string& line, const std::string& report) {
    const Outcome outcome = start(line, *host).finish();
    EXPECT_NE(outcome.status, 0);
    EXPECT_NE(outcome.errors.find(report), std::string::npos) << outcome.errors;
  }
};

TEST_F(Tools, AddressSanitizerStartsAndKeepsTheUsersOptions) {
  build("-fsanitize=address");
  expect_silence("run sh -c ./a.out");
  expect_silence("run env ASAN_OPTIONS=detect_leaks=1 ./a.out");
  expect_report("run ./a.out leak", "detected memory leaks");
  expect_silence("ASAN_OPTIONS=detect_leaks=0 run ./a.out leak");
}

TEST_F(Tools, ThreadSanitizerReportsOnlyTheProgramsOwnRaces) {
  build("-fsanitize=thread");
  // Older sanitizers need a fixed address layout on newer kernels.
  expect_silence("run setarch -R ./a.out");
  expect_report("run setarch -R ./a.out race", "data race");
}

TEST_F(Tools, ValgrindReportsOnlyTheProgramsOwnLeaks) {
  build("");
  const std::string valgrind = "VALGRIND_OPTS=--leak-check=full run valgrind -q --error-exitcode=9 ./a.out";
  expect_silence(valgrind);
  expect_report(valgrind + " leak", "definitely lost");
}

}  // namespace
}  // namespace verbena::test
