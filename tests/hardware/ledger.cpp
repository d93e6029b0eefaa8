#include "provider/hardware/ledger.hpp"

#include <gtest/gtest.h>

#include "verbena/verbs/work_request.hpp"

namespace verbena::hardware {
namespace {

using Ids = std::vector<std::uint64_t>;

Ledger::Entry entry(std::uint64_t id, SendFlags flags = SendFlags::signaled) {
  return {.id = id,
          .operation = {.opcode = detail::SendOpcode::send, .flags = static_cast<std::uint32_t>(flags)}};
}

Ids unreported(const Ledger& ledger) {
  Ids ids;
  ledger.for_each([&](const Ledger::Entry& each) { ids.push_back(each.id); });
  return ids;
}

TEST(Ledger, ACompletionRetiresTheUnsignaledRequestsBeforeIt) {
  Ledger ledger(4);
  for (const auto& each : {entry(7, SendFlags::none), entry(7), entry(8, SendFlags::none), entry(7)}) {
    ledger.push(each);
  }
  EXPECT_TRUE(ledger.retire(7, false));
  EXPECT_EQ(unreported(ledger), (Ids{8, 7}));
  EXPECT_FALSE(ledger.retire(8, false));
  EXPECT_TRUE(ledger.retire(8, true));
  EXPECT_EQ(ledger.size(), 1);
}

TEST(Ledger, ACompletionOutOfOrderLeavesTheEarlierRequestOutstanding) {
  Ledger ledger(4);
  ledger.push(entry(1));
  ledger.push(entry(2));
  EXPECT_TRUE(ledger.retire(2, false));
  EXPECT_FALSE(ledger.retire(2, true));
  EXPECT_EQ(unreported(ledger), Ids{1});
  EXPECT_TRUE(ledger.retire(1, false));
  EXPECT_EQ(ledger.size(), 0);
}

TEST(Ledger, KeepsCountAndOrderAroundTheRing) {
  Ledger ledger(3);
  for (std::uint64_t id = 0; id < 40; id += 2) {
    ledger.allow(1);
    if (!ledger.try_push(entry(id))) {
      ledger.push(entry(id));
    }
    EXPECT_FALSE(ledger.try_push(entry(99)));
    ledger.push(entry(id + 1));
    ledger.push(entry(99));
    ledger.unpush(1);
    ASSERT_EQ(unreported(ledger), (Ids{id, id + 1}));
    ASSERT_EQ(ledger.total(), id + 2);
    ledger.drop_oldest();
    ASSERT_TRUE(ledger.retire(id + 1, false));
  }
}

}  // namespace
}  // namespace verbena::hardware
