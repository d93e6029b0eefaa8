#include "provider/hardware/ledger.hpp"

#include <gtest/gtest.h>

#include "verbena/verbs/work_request.hpp"

namespace verbena::hardware {
namespace {

using Ids = std::vector<std::uint64_t>;

Ledger::Entry entry(std::uint64_t id, SendFlags flags = SendFlags::signaled) {
  return {.length = 10, .id = id, .element_count = 1, .flags = static_cast<std::uint32_t>(flags)};
}

Ledger::LoneSend lone_send(std::uint64_t id) {
  Ledger::LoneSend lone{};
  lone.element.length = 100;
  lone.request.id = id;
  lone.request.element_count = 1;
  lone.request.flags = static_cast<std::uint32_t>(SendFlags::signaled);
  return lone;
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

TEST(Ledger, WhenAllAreSignaledACompletionRetiresOnlyItsOwnRequest) {
  Ledger ledger(4, true);
  ledger.push(entry(1, SendFlags::none));
  ledger.push(entry(2, SendFlags::none));
  EXPECT_TRUE(ledger.retire(2, false));
  EXPECT_EQ(unreported(ledger), Ids{1});
}

TEST(Ledger, CountsTheBytesOfEachRequestOnce) {
  Ledger ledger(4);
  ledger.push(entry(1, SendFlags::none));
  ledger.allow(3);
  Ledger::LoneSend lone = lone_send(2);
  ASSERT_TRUE(ledger.try_push(lone.request));
  lone.request.element_count = 0;
  ASSERT_TRUE(ledger.try_push(lone.request));
  ledger.push(entry(3, SendFlags::none));
  for (const std::uint32_t outstanding : {2U, 1U}) {
    EXPECT_EQ(ledger.total_bytes(), 120);
    EXPECT_TRUE(ledger.retire(2, false));
    EXPECT_EQ(ledger.size(), outstanding);
  }
  EXPECT_EQ(ledger.total_bytes(), 120);
}

TEST(Ledger, KeepsCountAndOrderAroundTheRing) {
  Ledger ledger(3);
  for (std::uint64_t id = 0; id < 40; id += 2) {
    ledger.allow(1);
    if (!ledger.try_push(lone_send(id).request)) {
      ledger.push(entry(id));
    }
    EXPECT_FALSE(ledger.try_push(lone_send(99).request));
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
