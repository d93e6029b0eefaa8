// What libibverbs's manual pages, its source and the kernel's say of each call's arguments and results.

#include <dlfcn.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fixture.hpp"

namespace verbena::test::ibv {
namespace {

struct alignas(65536) AlignedPages {
  std::array<std::byte, std::size_t{4} * 65536> bytes;
};

/// 0, or the `errno`.
int outcome_of_region(ibv_mr* region) { return region != nullptr ? ibv_dereg_mr(region) : errno; }

void drop_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  check(static_cast<int>(::syscall(SYS_capset, &header, none.data())));
}

TEST(Refusals, ARegionNeedsAPageKnownRightsAndAnIovaAtItsPlaceInThePage) {
  const End end;
  const auto pages = std::make_unique<AlignedPages>();
  ibv_pd* const domain = end.domain.get();
  EXPECT_EQ(outcome_of_region(ibv_reg_mr(domain, pages.get(), 0, 0)), EINVAL);
  EXPECT_EQ(outcome_of_region(ibv_reg_mr(domain, pages.get(), 8, 1U << 15U)), EINVAL);
  EXPECT_EQ(outcome_of_region(ibv_reg_mr_iova(domain, pages.get(), 8, 0x10040, 0)), EINVAL);
  EXPECT_EQ(outcome_of_region(ibv_reg_mr_iova(domain, &pages->bytes[0x40], 8, 0x10040, 0)), 0);
}

TEST(Refusals, ARegistrationThatIsRepeatedSaysWhoseRefusalItWas) {
  End end;
  ibv_mr* const region = end.memory(8).region.get();
  EXPECT_EQ(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, nullptr, 0, 0),
            IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(ibv_rereg_mr(region, 0, nullptr, nullptr, 0, 0), IBV_REREG_MR_ERR_CMD);
  EXPECT_EQ(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_REMOTE_WRITE),
            IBV_REREG_MR_ERR_CMD);
}

void lower_memory_lock_limit(rlim_t bytes) {
  const rlimit limit{.rlim_cur = bytes, .rlim_max = bytes};
  check(::setrlimit(RLIMIT_MEMLOCK, &limit));
}

VERBENA_PEER(lowers_its_memory_lock_limit) {
  const End end;
  const auto page = static_cast<std::size_t>(::getpagesize());
  const auto pages = std::make_unique<AlignedPages>();
  const auto add = [&](std::size_t offset, std::size_t size) {
    return ibv_reg_mr(end.domain.get(), &pages->bytes.at(offset), size, 0);
  };
  drop_capabilities();
  lower_memory_lock_limit(3 * page);
  auto first = owned(add(0, 2 * page), ibv_dereg_mr);
  EXPECT_EQ(outcome_of_region(add(0, page)), 0);
  EXPECT_EQ(outcome_of_region(add(page - 1, 2)), ENOMEM) << "each region counts each page that it touches";
  first.reset();
  EXPECT_EQ(outcome_of_region(add(0, 3 * page)), 0);
  lower_memory_lock_limit(0);
  EXPECT_EQ(outcome_of_region(add(0, 1)), EPERM);
}

TEST(Refusals, RegionsMustFitAMemoryLockLimitThatTheProgramHasLowered) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur <= 3 * static_cast<rlim_t>(::getpagesize())) {
    GTEST_SKIP() << "the limit is too low to be lowered";
  }
  EXPECT_EQ(ChildProcess::peer("lowers_its_memory_lock_limit").wait(), 0);
}

VERBENA_PEER(registers_a_megabyte) {
  End end;
  drop_capabilities();
  EXPECT_NE(end.memory(1U << 20U).region, nullptr);
}

VERBENA_PEER(passes_a_low_memory_lock_limit_on) {
  lower_memory_lock_limit(0);
  become_peer("registers_a_megabyte");
}

TEST(Refusals, AMemoryLockLimitThatWasInheritedIsNotThatOfAHostWithAnAdapter) {
  REQUIRE_DROP_IN("this is a host with an adapter");
  EXPECT_EQ(ChildProcess::peer("passes_a_low_memory_lock_limit_on").wait(), 0);
}

VERBENA_PEER(sets_a_controlled_key) {
  const End end({.type = IBV_QPT_UD});
  drop_capabilities();
  ibv_qp_attr attributes{};
  attributes.qkey = 0x80010000;
  EXPECT_EQ(ibv_modify_qp(end.queue_pair.get(), &attributes, IBV_QP_QKEY), EPERM);
}

TEST(Refusals, AControlledQKeyNeedsPrivilege) {
  EXPECT_EQ(ChildProcess::peer("sets_a_controlled_key").wait(), 0);
}

void set_alternate_paths() {
  const Ends ends;
  ibv_qp_attr attributes{};
  attributes.alt_ah_attr = own_address(ends.a.context.get());
  EXPECT_EQ(ibv_modify_qp(ends.a.queue_pair.get(), &attributes, IBV_QP_ALT_PATH), EINVAL);
  attributes.alt_port_num = 1;
  attributes.alt_timeout = 9;
  if (attributes.alt_ah_attr.dlid == 0) {
    EXPECT_EQ(ibv_modify_qp(ends.a.queue_pair.get(), &attributes, IBV_QP_ALT_PATH), EINVAL);
    return;
  }
  check(ibv_modify_qp(ends.a.queue_pair.get(), &attributes, IBV_QP_ALT_PATH));
  ibv_qp_init_attr initial{};
  check(ibv_query_qp(ends.a.queue_pair.get(), &(attributes = {}), IBV_QP_ALT_PATH, &initial));
  EXPECT_EQ(attributes.alt_timeout, 9);
}

VERBENA_PEER(sets_alternate_paths) { set_alternate_paths(); }

TEST(Refusals, AnAlternatePathNeedsAPortOfInfiniBand) {
  set_alternate_paths();
  EXPECT_EQ(ChildProcess::peer("sets_alternate_paths", {}, {.environment = {"VERBENA_DEVICES=roce"}}).wait(),
            0);
}

TEST(Refusals, AGroupHasAMulticastLidAndItsDatagramsNoWayBack) {
  REQUIRE_DROP_IN("RoCE has no LIDs");
  End end({.type = IBV_QPT_UD});
  end.connect(0);
  ibv_ah_attr address = own_address(end.context.get());
  address.is_global = 1;
  address.grh.dgid = {.raw = {0xff, 0x12, 7, 7, 7}};
  address.dlid = 0xc001;
  const ibv_gid group = address.grh.dgid;
  EXPECT_EQ(ibv_attach_mcast(end.queue_pair.get(), &group, 0), EINVAL);
  check(ibv_attach_mcast(end.queue_pair.get(), &group, 0xc001));

  const auto path = owned(ibv_create_ah(end.domain.get(), &address), ibv_destroy_ah);
  Memory& inbox = end.memory(header_room + 8);
  end.receive(inbox);
  end.send_datagram(end.memory(8), 0xffffff, datagram_key, path.get());
  ibv_wc arrival = end.next();
  arrival = arrival.opcode == IBV_WC_RECV ? arrival : end.next();
  auto* const header = reinterpret_cast<ibv_grh*>(inbox.bytes.data());
  EXPECT_EQ(ibv_init_ah_from_wc(end.context.get(), 1, &arrival, header, &address), -1);

  EXPECT_EQ(ibv_detach_mcast(end.queue_pair.get(), &group, 0xc002), EINVAL);
  check(ibv_detach_mcast(end.queue_pair.get(), &group, 0xc001));
}

TEST(Refusals, ASharedQueueKeepsItsSize) {
  REQUIRE_DROP_IN("Soft-RoCE can resize one, and mlx5 cannot");
  const End end({.shares_receives = true});
  ibv_srq_attr size{.max_wr = 64, .max_sge = 1, .srq_limit = 0};
  EXPECT_EQ(ibv_modify_srq(end.shared.get(), &size, IBV_SRQ_MAX_WR), EINVAL);
}

TEST(Refusals, NoWindowIsBoundToARegionThatIsZeroBased) {
  REQUIRE_DROP_IN("Soft-RoCE calls it a flush");
  Ends ends;
  const Memory& memory = ends.a.memory(64, 0, all_rights | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED);
  const auto window = owned(ibv_alloc_mw(ends.a.domain.get(), IBV_MW_TYPE_2), ibv_dealloc_mw);
  ibv_send_wr request{};
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw = {
      window.get(), ibv_inc_rkey(window->rkey), {memory.region.get(), 0, 8, IBV_ACCESS_REMOTE_READ}};
  check(ends.a.try_post(request, {}));
  EXPECT_EQ(ends.a.next().status, IBV_WC_MW_BIND_ERR);
}

TEST(Refusals, ABatchWithOneBadRequestPostsNone) {
  REQUIRE_DROP_IN("Soft-RoCE does not look at a batch's requests");
  End end({.type = IBV_QPT_UD});
  ibv_qp_init_attr_ex attributes{};
  attributes.send_cq = attributes.recv_cq = end.queue.get();
  attributes.cap = {4, 4, 1, 1, 0};
  attributes.qp_type = IBV_QPT_UD;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attributes.pd = end.domain.get();
  attributes.send_ops_flags = IBV_QP_EX_WITH_SEND;
  end.queue_pair = owned(ibv_create_qp_ex(end.context.get(), &attributes), ibv_destroy_qp);
  end.to_init();
  end.connect(0);
  ibv_qp_ex* const batch = ibv_qp_to_qp_ex(end.queue_pair.get());
  const auto post_two = [&](ibv_ah* second_path) {
    ibv_wr_start(batch);
    batch->wr_flags = IBV_SEND_SIGNALED;
    for (ibv_ah* const path : {end.own_path.get(), second_path}) {
      ++batch->wr_id;
      ibv_wr_send(batch);
      ibv_wr_set_ud_addr(batch, path, end.number(), datagram_key);
    }
    return ibv_wr_complete(batch);
  };
  batch->wr_id = 0;
  EXPECT_EQ(post_two(nullptr), EINVAL);
  check(post_two(end.own_path.get()));
  EXPECT_EQ(end.next().wr_id, 3);
  EXPECT_EQ(end.next().wr_id, 4);
}

TEST(Names, TheLatestOfRdmaCore44AreKnown) {
  EXPECT_STREQ(ibv_wc_status_str(IBV_WC_TM_ERR), "TM error");
  EXPECT_STREQ(ibv_node_type_str(IBV_NODE_UNSPECIFIED), "unspecified");
  EXPECT_EQ(ibv_rate_to_mbps(mult_to_ibv_rate(320)), 850'000);
  EXPECT_EQ(ibv_rate_to_mult(mbps_to_ibv_rate(1'275'000)), 480);
}

TEST(Names, AnOpcodeHasOne) {
  REQUIRE_DROP_IN("rdma-core 44 has no such call");
  auto* const name_of =
      reinterpret_cast<const char* (*)(unsigned)>(::dlsym(RTLD_DEFAULT, "ibv_wr_opcode_str"));
  ASSERT_NE(name_of, nullptr);
  EXPECT_STREQ(name_of(IBV_WR_SEND_WITH_INV), "send-with-inv");
  EXPECT_STREQ(name_of(~0U), "unknown");
}

}  // namespace
}  // namespace verbena::test::ibv
