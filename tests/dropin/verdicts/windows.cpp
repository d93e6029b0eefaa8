// A bind or an invalidation is a request: local, in order, and failing in its completion.

#include "station.hpp"

namespace verbena::test::ibv {
namespace {

IN_EACH_SETTING(WindowRequests);

TEST_P(WindowRequests, ABindNeedsNoPeer) {
  open("rc", "rc");
  start(a);
  EXPECT_EQ(a.run("bind key=window2"), "bind");
  EXPECT_EQ(a.run("invalidate key=window2"), "invalidate");
}

TEST_P(WindowRequests, AnInvalidationWaitsForTheRequestsBeforeIt) {
  connect("rc");
  EXPECT_EQ(a.run("bind key=window2"), "bind");
  a("post send flags=2");
  a("post invalidate key=window2 flags=1");
  a("post write");
  EXPECT_EQ(b.run("write key=window2"), "write");
  EXPECT_EQ(a("sends"), "none");
  b("receive");
  EXPECT_EQ(a("sends count=2"), "invalidate write");
  EXPECT_EQ(b.run("write key=window2"), "REM_ACCESS");
  EXPECT_TRUE(a.warns("a window that is not bound"));
}

TEST_P(WindowRequests, TheyLeaveTheOtherRequestsCompletionsInPlace) {
  connect("rc");
  for (int tag = 1; tag < 20; ++tag) {
    for (const char* order : {"post write", "post bind key=window1", "post read",
                              "post bind key=window1 flags=2", "post write"}) {
      a(order);
    }
    ASSERT_EQ(a("sends count=4"), "write bind read write");
    ASSERT_EQ(b.run("read key=window1 tag=" + std::to_string(2 * tag)), "read");
  }
}

TEST_P(WindowRequests, ABadOneFailsInItsCompletion) {
  REQUIRE_DROP_IN("Soft-RoCE reports a flush");
  const std::array<std::array<std::string, 2>, 4> mistakes{{
      {"bind key=window2 memory=private", "lacks IBV_ACCESS_MW_BIND"},
      {"bind key=window1 at=16000", "lie outside the region"},
      {"invalidate key=open", "not that of a window of type 2"},
      {"invalidate key=window1 tag=0", "not that of a window of type 2"},
  }};
  for (const auto& [request, line] : mistakes) {
    connect("rc");
    EXPECT_EQ(a.run(request), "MW_BIND");
    EXPECT_TRUE(a.warns(line));
    EXPECT_EQ(a("state"), "error");
  }
}

/// Two connections whose second ends share a domain.
class Siblings : public ::testing::Test {
 protected:
  Siblings() {
    ibv_qp_init_attr wishes{
        nullptr, sibling.queue.get(), sibling.queue.get(), nullptr, {4, 4, 1, 1, 0}, IBV_QPT_RC, 0};
    sibling.queue_pair = owned(ibv_create_qp(ends.b.domain.get(), &wishes), ibv_destroy_qp);
    sibling.to_init();
    sibling.connect(stranger.number());
    stranger.connect(sibling.number());
  }
  ibv_wc_status write_from(End& end, std::uint32_t key) const {
    end.post(IBV_WR_RDMA_WRITE, end.memory(8), 0, place.address(), key);
    return end.next().status;
  }

  Ends ends;
  const Memory& place = ends.b.memory(64, 0, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  const ibv_mw_bind_info range{place.region.get(), place.address(), 64, IBV_ACCESS_REMOTE_WRITE};
  End sibling;
  End stranger;
};

TEST_F(Siblings, AWindowOfType2ServesOnlyTheQueuePairThatBoundIt) {
  const Owned<ibv_mw> window = owned(ibv_alloc_mw(ends.b.domain.get(), IBV_MW_TYPE_2), ibv_dealloc_mw);
  ibv_send_wr request{};
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw = {window.get(), ibv_inc_rkey(window->rkey), range};
  check(ends.b.try_post(request, {}));
  ASSERT_EQ(ends.b.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(write_from(ends.a, request.bind_mw.rkey), IBV_WC_SUCCESS);
  EXPECT_EQ(write_from(stranger, request.bind_mw.rkey), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Siblings, AWindowOfType1ServesBothButIsNoLocalKey) {
  const Owned<ibv_mw> window = owned(ibv_alloc_mw(ends.b.domain.get(), IBV_MW_TYPE_1), ibv_dealloc_mw);
  ibv_mw_bind binding{0, IBV_SEND_SIGNALED, range};
  check(ibv_bind_mw(ends.b.queue_pair.get(), window.get(), &binding));
  ASSERT_EQ(ends.b.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(write_from(stranger, window->rkey), IBV_WC_SUCCESS);
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  check(ends.b.try_post(request, {{place.address(), 8, window->rkey}}));
  EXPECT_EQ(ends.b.next().status, is_drop_in() ? IBV_WC_LOC_PROT_ERR : IBV_WC_WR_FLUSH_ERR);
}

}  // namespace
}  // namespace verbena::test::ibv
