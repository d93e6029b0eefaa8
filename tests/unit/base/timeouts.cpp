#include <gtest/gtest.h>

#include <limits>

#include "support/scale.hpp"
#include "verbena/base/timeout.hpp"

namespace verbena::test {
namespace {

TEST(Timeout, ADurationCountsFromTheCallAndADeadlineStaysPut) {
  const Timeout timeout = 1.5s;
  const Deadline before = Clock::now();
  const Deadline deadline = timeout.deadline();
  EXPECT_GE(deadline, before + 1500ms);
  EXPECT_LE(deadline, Clock::now() + 1500ms);
  EXPECT_EQ(Timeout(before).deadline(), before);
}

TEST(Timeout, ADurationTooLongForTheClockMeansForever) {
  const std::chrono::duration<double> infinite(std::numeric_limits<double>::infinity());
  for (const Timeout timeout :
       {forever, Timeout(std::chrono::hours::max()), Timeout(Clock::duration::max()), Timeout(infinite)}) {
    EXPECT_EQ(timeout.deadline(), Deadline::max());
  }
}

TEST(Timeout, OnlyZeroOrLessDoesNotBlock) {
  EXPECT_TRUE(Timeout(0s).is_zero());
  EXPECT_TRUE(Timeout(std::chrono::hours::min()).is_zero());
  EXPECT_FALSE(Timeout(0.1ns).is_zero());
}

TEST(Timeout, ZeroAndAPastDeadlineHaveRunOut) {
  EXPECT_TRUE(Timeout(0s).has_run_out());
  EXPECT_TRUE(Timeout(Clock::now()).has_run_out());
  EXPECT_FALSE(Timeout(1ns).has_run_out());
  EXPECT_FALSE(Timeout(Clock::now() + 1h).has_run_out());
  EXPECT_FALSE(forever.has_run_out());
}

}  // namespace
}  // namespace verbena::test
