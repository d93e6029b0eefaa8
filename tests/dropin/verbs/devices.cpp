// Several devices in one process.

#include "fixture.hpp"

namespace verbena::test::ibv {
namespace {

/// Runs a peer function with these devices.
void expect_to_pass(const std::string& peer, const std::string& devices) {
  EXPECT_EQ(ChildProcess::peer(peer, {}, {.environment = {"VERBENA_DEVICES=" + devices}}).wait(), 0);
}

VERBENA_PEER(uses_two_devices) {
  Ends ends({.device = "first"}, {.device = "verbena1"});
  ASSERT_NE(ends.a.context->device, ends.b.context->device);
  const Memory& inbox = ends.b.memory(100);
  ends.b.receive(inbox);
  ends.a.post(IBV_WR_SEND, ends.a.memory(100, 1));
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(ends.b.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(inbox.bytes, 1));

  ibv_qp_init_attr mixed{};
  mixed.send_cq = mixed.recv_cq = ends.b.queue.get();
  mixed.qp_type = IBV_QPT_RC;
  EXPECT_TRUE(says(errors_of([&] { EXPECT_EQ(ibv_create_qp(ends.a.domain.get(), &mixed), nullptr); }),
                   "another device"));
}

TEST(Devices, TwoInAProcessReachEachOtherAndShareNoObject) {
  REQUIRE_DROP_IN("it names its own devices");
  expect_to_pass("uses_two_devices", "ib,name=first+ib");
}

}  // namespace
}  // namespace verbena::test::ibv
