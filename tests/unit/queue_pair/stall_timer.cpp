// When a requester reads the clock, and reports a stall. Through the API this shows only as time.

#include "provider/software/shm/stall_timer.hpp"

#include <gtest/gtest.h>

namespace verbena::test {
namespace {

using software::shm::StallTimer;
using std::chrono::microseconds;
using std::chrono::nanoseconds;

constexpr microseconds threshold{100};
constexpr nanoseconds quick{20};
constexpr microseconds slow{200};

struct Outcome {
  int readings = 0;
  int stalls = 0;
  int polls_until_stall = 0;
};

class Poller {
 public:
  Outcome wait(int polls, Clock::duration interval) {
    Outcome outcome;
    for (int poll = 1; poll <= polls; ++poll, now_ += interval) {
      if (!timer_.is_reading_due()) {
        continue;
      }
      ++outcome.readings;
      timer_.note_reading(now_);
      if (timer_.expires(now_, threshold)) {
        ++outcome.stalls;
        outcome.polls_until_stall = poll;
      }
    }
    timer_.restart();
    return outcome;
  }

 private:
  StallTimer timer_;
  Deadline now_{std::chrono::seconds(1)};
};

TEST(StallTimer, ARarePollerSeesEachStallOnceAndInItsThirdPoll) {
  Poller poller;
  for (int wait = 0; wait < 50; ++wait) {
    const Outcome outcome = poller.wait(100, slow);
    EXPECT_EQ(outcome.stalls, 1);
    EXPECT_EQ(outcome.polls_until_stall, 3);
  }
}

TEST(StallTimer, AQuickPollerSeldomReadsTheClockAndStillSeesAStallInTime) {
  Poller poller;
  int readings = 0;
  for (int wait = 0; wait < 1000; ++wait) {
    readings += poller.wait(10, quick).readings;
  }
  EXPECT_LT(readings, 150);
  const Outcome outcome = poller.wait(10'000, quick);
  EXPECT_EQ(outcome.stalls, 1);
  EXPECT_GE(outcome.polls_until_stall * quick, threshold);
  EXPECT_LT(outcome.polls_until_stall * quick, threshold + microseconds(2));
}

TEST(StallTimer, APollerThatSlowsDownSeesOneStallLateAndNoMore) {
  Poller poller;
  poller.wait(10, quick);
  EXPECT_EQ(poller.wait(100, slow).polls_until_stall, 64);
  EXPECT_EQ(poller.wait(100, slow).polls_until_stall, 3);
}

TEST(StallTimer, EarlyReadingsComeBackThoughNoWaitIsLongEnoughForALateOne) {
  Poller poller;
  poller.wait(10, quick);
  for (int wait = 0; wait < 16; ++wait) {
    poller.wait(1, slow);
  }
  EXPECT_EQ(poller.wait(100, slow).polls_until_stall, 3);
}

}  // namespace
}  // namespace verbena::test
