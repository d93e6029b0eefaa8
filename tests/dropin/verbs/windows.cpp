// Memory windows, and regions that change.

#include <sys/mman.h>

#include "fixture.hpp"

namespace verbena::test::ibv {
namespace {

class Windows : public ::testing::Test {
 protected:
  /// Opens bytes 16 to 47 of `place`, and returns the key.
  std::uint32_t bind_type_2(std::uint32_t key) {
    ibv_send_wr request{};
    request.opcode = IBV_WR_BIND_MW;
    request.bind_mw = {
        window.get(), key, {place.region.get(), place.address() + 16, 32, IBV_ACCESS_REMOTE_WRITE}};
    check(ends.b.try_post(request, {}));
    const ibv_wc done = ends.b.next();
    EXPECT_EQ(std::pair(done.status, done.opcode), std::pair(IBV_WC_SUCCESS, IBV_WC_BIND_MW));
    return key;
  }
  ibv_wc_status write(std::uint32_t key, std::size_t size = 32) {
    ends.a.post(IBV_WR_RDMA_WRITE, ends.a.memory(size, 1), 0, place.address() + 16, key);
    return ends.a.next().status;
  }
  void allocate(ibv_mw_type type) { window = owned(ibv_alloc_mw(ends.b.domain.get(), type), ibv_dealloc_mw); }

  Ends ends;
  Memory& place = ends.b.memory(64, 0, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  Owned<ibv_mw> window{nullptr, nullptr};
};

TEST_F(Windows, OneOfType1OpensItsRangeAloneAndKeepsItsRegion) {
  allocate(IBV_MW_TYPE_1);
  ibv_mw_bind binding{
      1, IBV_SEND_SIGNALED, {place.region.get(), place.address() + 16, 32, IBV_ACCESS_REMOTE_WRITE}};
  check(ibv_bind_mw(ends.b.queue_pair.get(), window.get(), &binding));
  EXPECT_EQ(ends.b.next().opcode, IBV_WC_BIND_MW);
  EXPECT_EQ(write(window->rkey), IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(std::span(place.bytes).subspan(16, 32), 1));
  if (is_drop_in()) {  // Soft-RoCE lets the region go, and a write pass the window's end.
    EXPECT_EQ(ibv_dereg_mr(place.region.get()), EBUSY);
    EXPECT_EQ(write(window->rkey, 33), IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_F(Windows, OneOfType2IsInvalidatedLocallyAndBoundAgainWithANewKey) {
  allocate(IBV_MW_TYPE_2);
  const std::uint32_t first = bind_type_2(ibv_inc_rkey(window->rkey));
  EXPECT_EQ(write(first), IBV_WC_SUCCESS);
  ibv_send_wr request{};
  request.opcode = IBV_WR_LOCAL_INV;
  request.invalidate_rkey = first;
  check(ends.b.try_post(request, {}));
  EXPECT_EQ(ends.b.next().opcode, IBV_WC_LOCAL_INV);
  REQUIRE_DROP_IN("Soft-RoCE fails the second bind");
  EXPECT_EQ(write(bind_type_2(ibv_inc_rkey(first))), IBV_WC_SUCCESS);
  EXPECT_EQ(write(first), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Windows, ASendInvalidatesOneOfType2) {
  allocate(IBV_MW_TYPE_2);
  const std::uint32_t key = bind_type_2(ibv_inc_rkey(window->rkey));
  ends.b.receive(ends.b.memory(8));
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND_WITH_INV;
  request.invalidate_rkey = key;
  check(ends.a.try_post(request, {ends.a.memory(8).element()}));
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  const ibv_wc arrival = ends.b.next();
  if (is_drop_in()) {  // Soft-RoCE does not set the flag.
    EXPECT_EQ(arrival.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), IBV_WC_WITH_INV);
  }
  EXPECT_EQ(arrival.invalidated_rkey, key);
  EXPECT_EQ(write(key), IBV_WC_REM_ACCESS_ERR);
}

TEST(Regions, OneThatIsRegisteredAnewHasItsNewRights) {
  REQUIRE_DROP_IN("the Soft-RoCE provider of rdma-core 44 refuses the call");
  Ends ends;
  const Memory& place = ends.b.memory(8, 0, IBV_ACCESS_LOCAL_WRITE);
  const std::uint32_t key = place.region->rkey;
  ASSERT_EQ(ibv_rereg_mr(place.region.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, all_rights), 0);
  EXPECT_EQ(place.region->rkey, key);
  ends.a.post(IBV_WR_RDMA_WRITE, ends.a.memory(8, 1), place);
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
}

TEST(Regions, OneWhoseMemoryIsUnmappedDoesNoHarmWhileItIsUnused) {
  Ends ends;
  constexpr std::size_t size = 1U << 16U;
  // In the middle of a gap so wide that what the device's thread maps meanwhile does not get there.
  constexpr std::size_t gap = 1U << 30U;
  void* start = ::mmap(nullptr, gap, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  void* memory = static_cast<std::byte*>(start) + (gap / 2);
  ASSERT_EQ(::mprotect(memory, size, PROT_READ | PROT_WRITE), 0);
  ibv_mr* region = ibv_reg_mr(ends.b.domain.get(), memory, size, all_rights);
  ASSERT_NE(region, nullptr);
  ::munmap(start, gap);
  EXPECT_EQ(ibv_reg_mr(ends.b.domain.get(), memory, size, all_rights), nullptr);
  EXPECT_EQ(errno, EFAULT);
  ends.a.post(IBV_WR_RDMA_WRITE, ends.a.memory(8), ends.b.memory(8));
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_dereg_mr(region), 0);
}

}  // namespace
}  // namespace verbena::test::ibv
