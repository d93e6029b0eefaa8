// When a thread that polls may have the lease. Through the API this shows only as time.

#include "provider/software/queue_pair/lease.hpp"

#include <gtest/gtest.h>

#include <thread>

#include "provider/software/queue_pair/lease_period.hpp"
#include "support/scale.hpp"

namespace verbena::test {
namespace {

using software::Lease;

constexpr std::uint64_t much_traffic = 10'000;

bool is_lent_in_the_end(Lease& lease) {
  for (int poll = 0; poll < 1000; ++poll) {
    if (lease.may_be_borrowed()) {
      return true;
    }
  }
  return false;
}

int serve_until_granted(Lease& lease, std::uint64_t traffic) {
  int turns = 0;
  for (; lease.is_withheld(); ++turns) {
    lease.count_turn(traffic);
  }
  return turns;
}

TEST(Lease, IsNotWithheldForStallsThatAreFarApart) {
  Lease lease;
  for (std::uint64_t stall = 1; stall <= 5; ++stall) {
    lease.note_stall(stall * much_traffic);
    EXPECT_FALSE(lease.is_withheld());
  }
}

TEST(Lease, IsWithheldForLongerWhileStallsAreAHabit) {
  Lease lease;
  lease.note_stall(much_traffic);
  lease.note_stall(much_traffic + 1);
  const int first = serve_until_granted(lease, 2 * much_traffic);
  EXPECT_GT(first, 0);
  lease.note_stall((2 * much_traffic) + 1);
  EXPECT_GT(serve_until_granted(lease, 3 * much_traffic), first);
  lease.note_stall(4 * much_traffic);
  EXPECT_FALSE(lease.is_withheld());
}

TEST(Lease, IsLentOnlyAfterManyPollsInVain) {
  Lease lease;
  lease.note_stall(1);
  ASSERT_TRUE(lease.is_withheld());
  EXPECT_FALSE(lease.may_be_borrowed());
  EXPECT_TRUE(is_lent_in_the_end(lease));
  lease.count_turn(2);
  EXPECT_FALSE(lease.may_be_borrowed());
  EXPECT_TRUE(is_lent_in_the_end(lease));
}

TEST(Lease, IsNotLentAgainToAThreadThatLeftWithIt) {
  Lease lease;
  lease.note_stall(1);
  ASSERT_TRUE(is_lent_in_the_end(lease));
  lease.note_stall(2);
  EXPECT_TRUE(lease.is_withheld());
  EXPECT_FALSE(is_lent_in_the_end(lease));
}

// The timer divides by it.
TEST(LeasePeriod, StaysPositiveWhileQueuePairsJoinAndLeave) {
  software::PollSet set;
  std::array<software::PollSet::Entry, 8> entries{};  // The last one doubles the period.
  for (auto& entry : entries) {
    set.join(entry);
  }
  std::atomic<std::size_t> changes = 0;
  const std::jthread changer([&](const std::stop_token& token) {
    for (; !token.stop_requested(); ++changes) {
      set.announce_leaving();
      set.join(entries.back());
    }
  });
  const Deadline deadline = Clock::now() + patience;
  // Both count, since either thread may run alone for a while.
  const std::size_t enough = scaled(1'000'000);
  for (std::size_t readings = 0; readings < enough || changes < enough; ++readings) {
    ASSERT_GE(software::lease_period(set, 1), software::shortest_lease_period);
    ASSERT_LT(Clock::now(), deadline);
  }
}

}  // namespace
}  // namespace verbena::test
