#include "provider/hardware/shadow_queue.hpp"

#include <gtest/gtest.h>

#include "verbena/verbs/work_request.hpp"

namespace verbena::hardware {
namespace {

using Ids = std::vector<std::uint64_t>;

ShadowQueue::Entry entry(std::uint64_t id, SendFlags flags = SendFlags::signaled) {
  return {.length = 10, .id = id, .element_count = 1, .flags = static_cast<std::uint32_t>(flags)};
}

ShadowQueue::LoneSend lone_send(std::uint64_t id) {
  ShadowQueue::LoneSend lone{};
  lone.element.length = 100;
  lone.request.id = id;
  lone.request.element_count = 1;
  lone.request.flags = static_cast<std::uint32_t>(SendFlags::signaled);
  return lone;
}

Ids unreported(const ShadowQueue& shadow) {
  Ids ids;
  shadow.for_each([&](const ShadowQueue::Entry& each) { ids.push_back(each.id); });
  return ids;
}

TEST(ShadowQueue, ACompletionRetiresTheUnsignaledRequestsBeforeIt) {
  ShadowQueue shadow(4);
  for (const auto& each : {entry(7, SendFlags::none), entry(7), entry(8, SendFlags::none), entry(7)}) {
    shadow.push(each);
  }
  EXPECT_TRUE(shadow.retire(7, false));
  EXPECT_EQ(unreported(shadow), (Ids{8, 7}));
  EXPECT_FALSE(shadow.retire(8, false));
  EXPECT_TRUE(shadow.retire(8, true));
  EXPECT_EQ(shadow.size(), 1);
}

TEST(ShadowQueue, ACompletionOutOfOrderLeavesTheEarlierRequestOutstanding) {
  ShadowQueue shadow(4);
  shadow.push(entry(1));
  shadow.push(entry(2));
  EXPECT_TRUE(shadow.retire(2, false));
  EXPECT_FALSE(shadow.retire(2, true));
  EXPECT_EQ(unreported(shadow), Ids{1});
  EXPECT_TRUE(shadow.retire(1, false));
  EXPECT_EQ(shadow.size(), 0);
}

TEST(ShadowQueue, WhenAllAreSignaledACompletionRetiresOnlyItsOwnRequest) {
  ShadowQueue shadow(4, true);
  shadow.push(entry(1, SendFlags::none));
  shadow.push(entry(2, SendFlags::none));
  EXPECT_TRUE(shadow.retire(2, false));
  EXPECT_EQ(unreported(shadow), Ids{1});
}

TEST(ShadowQueue, CountsTheBytesOfEachRequestOnce) {
  ShadowQueue shadow(4);
  shadow.push(entry(1, SendFlags::none));
  shadow.allow(3);
  ShadowQueue::LoneSend lone = lone_send(2);
  ASSERT_TRUE(shadow.try_push(lone.request));
  lone.request.element_count = 0;
  ASSERT_TRUE(shadow.try_push(lone.request));
  shadow.push(entry(3, SendFlags::none));
  for (const std::uint32_t outstanding : {2U, 1U}) {
    EXPECT_EQ(shadow.total_bytes(), 120);
    EXPECT_TRUE(shadow.retire(2, false));
    EXPECT_EQ(shadow.size(), outstanding);
  }
  EXPECT_EQ(shadow.total_bytes(), 120);
}

TEST(ShadowQueue, KeepsCountAndOrderAroundTheRing) {
  ShadowQueue shadow(3);
  for (std::uint64_t id = 0; id < 40; id += 2) {
    shadow.allow(1);
    if (!shadow.try_push(lone_send(id).request)) {
      shadow.push(entry(id));
    }
    EXPECT_FALSE(shadow.try_push(lone_send(99).request));
    shadow.push(entry(id + 1));
    shadow.push(entry(99));
    shadow.unpush(1);
    ASSERT_EQ(unreported(shadow), (Ids{id, id + 1}));
    ASSERT_EQ(shadow.total(), id + 2);
    shadow.drop_oldest();
    ASSERT_TRUE(shadow.retire(id + 1, false));
  }
}

}  // namespace
}  // namespace verbena::hardware
