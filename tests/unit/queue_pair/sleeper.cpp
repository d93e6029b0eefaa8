// The descriptors that sleeps leave behind. Through the API, a trim meets a sleep only by chance.

#include "provider/software/queues/sleeper.hpp"

#include <gtest/gtest.h>

#include "support/resources.hpp"

namespace verbena::test {
namespace {

using software::Sleeper;

TEST(Sleeper, ATrimDuringASleepLeavesOneSpareDescriptor) {
  Sleeper::prepare();
  const std::size_t with_one_spare = descriptor_count();
  {
    const Sleeper asleep;
    {
      const Sleeper other;
      EXPECT_EQ(descriptor_count(), with_one_spare + 1);
    }
    Sleeper::trim();
  }
  EXPECT_EQ(descriptor_count(), with_one_spare);
}

}  // namespace
}  // namespace verbena::test
