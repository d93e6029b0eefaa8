// Queue pairs that are connected by ibv_modify_qp(), and what goes over them.

#include <sys/resource.h>

#include <algorithm>
#include <map>
#include <random>
#include <sstream>

#include "manager.hpp"

namespace verbena::test::ibv {
namespace {

TEST(Connected, SendsWritesReadsAndAtomicsMoveTheirBytes) {
  Ends ends;
  const Memory& source = ends.a.memory(5000, 1);
  const Memory& inbox = ends.b.memory(6000);
  ends.b.receive(inbox, 7);
  ends.a.post(IBV_WR_SEND_WITH_IMM, source, 3);
  const ibv_wc arrival = ends.b.next();
  EXPECT_EQ(std::tuple(arrival.status, arrival.opcode, arrival.wr_id, arrival.byte_len, arrival.imm_data,
                       arrival.qp_num),
            std::tuple(IBV_WC_SUCCESS, IBV_WC_RECV, 7, 5000, 0x01020304, ends.b.number()));
  EXPECT_TRUE(has_pattern(std::span(inbox.bytes).first(5000), 1));
  EXPECT_EQ(ends.a.next().wr_id, 3);

  const Memory& place = ends.b.memory(5000);
  const Memory& copy = ends.a.memory(5000);
  ends.a.post(IBV_WR_RDMA_WRITE, source, place);
  ends.a.post(IBV_WR_RDMA_READ, copy, place);
  EXPECT_EQ(ends.a.next().opcode, IBV_WC_RDMA_WRITE);
  EXPECT_EQ(ends.a.next().opcode, IBV_WC_RDMA_READ);
  EXPECT_TRUE(has_pattern(copy.bytes, 1));

  const Memory& old = ends.a.memory(8);
  const Memory& counter = ends.b.memory(8);
  for (int round = 0; round < 2; ++round) {
    ends.a.post(IBV_WR_ATOMIC_FETCH_AND_ADD, old, counter);
    EXPECT_EQ(ends.a.next().opcode, IBV_WC_FETCH_ADD);
  }
  EXPECT_EQ(*reinterpret_cast<const std::uint64_t*>(old.bytes.data()), 5);
}

TEST(Connected, AQueuePairMayBeItsOwnPeer) {
  End end;
  end.connect(end.number());
  const Memory& place = end.memory(100);
  end.post(IBV_WR_RDMA_WRITE, end.memory(100, 1), place);
  EXPECT_EQ(end.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(place.bytes, 1));
}

TEST(Connected, ASendWaitsForAPeerInInitWhichThenStaysInRtr) {
  for (const bool lower_sends : {true, false}) {
    std::array<End, 2> ends;
    End& sender = ends.at(lower_sends ? 0 : 1);
    End& receiver = ends.at(lower_sends ? 1 : 0);
    receiver.receive(receiver.memory(8));
    sender.connect(receiver.number());
    sender.post(IBV_WR_SEND, sender.memory(8));
    EXPECT_TRUE(sender.stays_empty());
    receiver.to_rtr(sender.number());
    EXPECT_EQ(sender.next().status, IBV_WC_SUCCESS);
    EXPECT_EQ(receiver.next().status, IBV_WC_SUCCESS);
  }
}

TEST(Connected, AResetDropsTheCompletionsThatWereNotTaken) {
  REQUIRE_DROP_IN("the specification leaves it open");
  Ends ends;
  ends.b.receive(ends.b.memory(8));
  ends.b.move_to(IBV_QPS_ERR);
  ends.b.move_to(IBV_QPS_RESET);
  EXPECT_TRUE(ends.b.stays_empty());
}

// The end that is reset first gets a link to the other's old life, which that one's reset then takes away.
TEST(Connected, AfterAResetBothWorkAgainAndNothingIsFlushed) {
  Ends ends;
  const std::array both{&ends.a, &ends.b};
  const std::array words{&ends.a.memory(8), &ends.b.memory(8)};
  // From round 4 on some pass through ERR, whose flushes the kernel's reset leaves in the queue.
  for (std::size_t round = 0; round < (is_drop_in() ? 400U : 4U); ++round) {
    const std::size_t from = round / 2 % 2;
    both.at(1 - from)->receive(*words.at(1 - from), 1);
    both.at(1 - from)->receive(*words.at(1 - from), 2);
    both.at(from)->post(IBV_WR_SEND, *words.at(from));
    ASSERT_EQ(both.at(from)->next().status, IBV_WC_SUCCESS) << "in round " << round;
    EXPECT_EQ(both.at(1 - from)->next().wr_id, 1);
    for (const std::size_t end : {round % 2, 1 - (round % 2)}) {
      if (round % 8 >= 4) {
        both.at(end)->move_to(IBV_QPS_ERR);
      }
      both.at(end)->move_to(IBV_QPS_RESET);
      both.at(end)->to_init();
      both.at(end)->connect(both.at(1 - end)->number());
    }
  }
  EXPECT_TRUE(ends.a.stays_empty());
  EXPECT_TRUE(ends.b.stays_empty());
}

// A target that polls now and then has some requests carried out in its ring, some by the kernel, and some
// taken back from the ring.
TEST(Connected, BothEndsCountEveryPacketOfAMixedStreamOnce) {
  constexpr std::array opcodes{IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
  constexpr std::array sizes{8U, 256U, 1024U, 1025U, 5000U, 70'000U};
  Ends ends;
  const std::uint32_t mtu = 128U << attributes_of(ends.a.queue_pair.get()).path_mtu;
  const Memory& target = ends.b.memory(sizes.back());
  std::vector<const Memory*> sources(sizes.size());
  std::ranges::transform(sizes, sources.begin(), [&](std::size_t size) { return &ends.a.memory(size); });
  std::mt19937_64 random(random_seed());
  std::uint32_t packets = 0;
  for (int round = 0; round < 200; ++round) {
    const ibv_wr_opcode opcode = opcodes.at(random() % opcodes.size());
    const std::size_t count = 1 + (random() % 4);
    for (std::size_t index = 0; index < count; ++index) {
      const std::size_t choice = random() % sizes.size();
      if (opcode == IBV_WR_SEND) {
        ends.b.receive(target);
      }
      ends.a.post(opcode, *sources[choice], target);
      packets += (sizes.at(choice) + mtu - 1) / mtu;
    }
    for (std::size_t index = 0; index < count; ++index) {
      ASSERT_TRUE(opcode != IBV_WR_SEND || ends.b.next().status == IBV_WC_SUCCESS);
      ASSERT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
    }
  }
  EXPECT_EQ(attributes_of(ends.a.queue_pair.get()).sq_psn, packets);
  EXPECT_EQ(attributes_of(ends.b.queue_pair.get()).rq_psn, packets);
}

TEST(Connected, ATransitionNeedsItsAttributesAndTakesNoOthers) {
  const End end;
  ibv_qp_attr attributes{};
  const auto refusal = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    return errors_of(
        [&] { EXPECT_EQ(ibv_modify_qp(end.queue_pair.get(), &attributes, IBV_QP_STATE | mask), EINVAL); });
  };
  attributes.path_mtu = IBV_MTU_1024;
  attributes.ah_attr = own_address(end.context.get());
  const std::array lines{refusal(IBV_QPS_RTS, 0), refusal(IBV_QPS_INIT, IBV_QP_QKEY),
                         refusal(IBV_QPS_INIT, IBV_QP_PORT),
                         refusal(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                                  IBV_QP_MAX_DEST_RD_ATOMIC)};
  EXPECT_EQ(end.state(), IBV_QPS_INIT);
  if (is_drop_in()) {
    EXPECT_TRUE(says(lines[0], "from INIT to RTS"));
    EXPECT_TRUE(says(lines[1], "does not take IBV_QP_QKEY"));
    EXPECT_TRUE(says(lines[2], "IBV_QP_PORT is 0"));
    EXPECT_TRUE(says(lines[3], "needs IBV_QP_MIN_RNR_TIMER in the mask"));
  }
}

TEST(Connected, AWritePastItsRegionFailsAtBothEndsAndTheLineGivesKeyAndRange) {
  Ends ends;
  const Memory& place = ends.b.memory(64);
  const std::string lines = errors_of([&] {
    ends.a.post(IBV_WR_RDMA_WRITE, ends.a.memory(65), place);
    EXPECT_EQ(ends.a.next().status, IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(eventually([&] { return ends.b.state() == IBV_QPS_ERR; }));
    if (is_drop_in()) {  // The state changes before the line is written, and the event comes after.
      EXPECT_EQ(ends.b.next_event(), IBV_EVENT_QP_ACCESS_ERR);
    }
  });
  EXPECT_EQ(ends.a.state(), IBV_QPS_ERR);
  if (is_drop_in()) {
    EXPECT_TRUE(
        says(lines,
             (std::ostringstream() << "key 0x" << std::hex << place.region->rkey << ", for 65 bytes").str()));
    EXPECT_TRUE(says(lines, "covers only 64 bytes"));
  }
}

TEST(Connected, TheLineNamesAShortReceiveAndABadLocalKey) {
  REQUIRE_DROP_IN("only the drop-in says why");
  Ends ends;
  ends.b.receive(ends.b.memory(7));
  EXPECT_TRUE(says(errors_of([&] {
                     ends.a.post(IBV_WR_SEND, ends.a.memory(8));
                     EXPECT_EQ(ends.b.next().status, IBV_WC_LOC_LEN_ERR);
                     EXPECT_EQ(ends.a.next().status, IBV_WC_REM_INV_REQ_ERR);
                   }),
                   "the message has 8 bytes, but the receive holds 7"));
  Ends others;
  EXPECT_TRUE(says(errors_of([&] {
                     others.a.post(IBV_WR_RDMA_READ, others.a.memory(8, 0, 0), others.b.memory(8));
                     EXPECT_EQ(others.a.next().status, IBV_WC_LOC_PROT_ERR);
                   }),
                   "lacks local write access"));
}

TEST(Connected, TheQueuePairsOwnRightsLimitThePeer) {
  Ends ends({}, {.rights = IBV_ACCESS_REMOTE_READ});
  const Memory& place = ends.b.memory(8);
  ends.a.post(IBV_WR_RDMA_READ, ends.a.memory(8), place);
  ends.a.post(IBV_WR_RDMA_WRITE, ends.a.memory(8, 1), place);
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  EXPECT_NE(ends.a.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(is_zero(place.bytes));
}

TEST(Connected, AnEmptyWriteIgnoresItsKey) {
  const Ends ends;
  ASSERT_EQ(ends.a.try_post({}, {}), 0);
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
}

TEST(Connected, ASendThatFindsNoReceiveFailsOrWaitsAsItsRetriesSay) {
  Ends impatient({.rnr_retry = 0});
  impatient.a.post(IBV_WR_SEND, impatient.a.memory(8));
  EXPECT_EQ(impatient.a.next().status, IBV_WC_RNR_RETRY_EXC_ERR);
  Ends patient;
  patient.a.post(IBV_WR_SEND, patient.a.memory(8));
  EXPECT_TRUE(patient.a.stays_empty());
  patient.b.receive(patient.b.memory(8));
  EXPECT_EQ(patient.a.next().status, IBV_WC_SUCCESS);
}

TEST(Connected, TheErrorStateFlushesQuietlyAndLaterPostsToo) {
  Ends ends;
  EXPECT_EQ(errors_of([&] {
              ends.a.receive(ends.a.memory(8), 1);
              ends.a.move_to(IBV_QPS_ERR);
              EXPECT_EQ(ends.a.next().status, IBV_WC_WR_FLUSH_ERR);
              ends.a.post(IBV_WR_SEND, ends.a.memory(8), 2);
              const ibv_wc late = ends.a.next();
              EXPECT_EQ(std::pair(late.wr_id, late.status), std::pair(std::uint64_t{2}, IBV_WC_WR_FLUSH_ERR));
            }),
            "");
}

TEST(Connected, ARegionMayHaveAnAddressOfItsOwn) {
  Ends ends;
  std::vector<std::byte> bytes(64);
  // The kernel wants both at the same place in their pages.
  const std::uint64_t address = 0x10000 + (reinterpret_cast<std::uintptr_t>(bytes.data()) % 4096);
  const auto region = owned(
      ibv_reg_mr_iova(ends.b.domain.get(), bytes.data(), bytes.size(), address, all_rights), ibv_dereg_mr);
  ends.a.post(IBV_WR_RDMA_WRITE, ends.a.memory(8, 1), 0, address + 16, region->rkey);
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(std::span(bytes).subspan(16, 8), 1));
}

VERBENA_PEER(connects_and_waits) {
  End end;
  end.receive(end.memory(8));
  tell_parent(std::to_string(end.number()));
  end.connect(static_cast<std::uint32_t>(std::stoul(hear_parent())));
  tell_parent("connected");
  hear_parent();
}

TEST(Connected, AKilledPeerIsSilentUntilARequestNeedsIt) {
  End end;
  ChildProcess peer = ChildProcess::peer("connects_and_waits");
  end.connect(static_cast<std::uint32_t>(std::stoul(peer.read_line())));
  peer.write_line(std::to_string(end.number()));
  peer.read_line();
  end.receive(end.memory(8), 1);
  end.post(IBV_WR_SEND, end.memory(8));
  EXPECT_EQ(end.next().status, IBV_WC_SUCCESS);
  peer.kill();
  EXPECT_TRUE(end.stays_empty());
  EXPECT_EQ(end.state(), IBV_QPS_RTS);
  EXPECT_FALSE(is_readable(end.context->async_fd));
  end.post(IBV_WR_SEND, end.memory(8), 2);
  std::map<std::uint64_t, ibv_wc_status> statuses;
  for (const ibv_wc& completion : {end.next(), end.next()}) {
    statuses[completion.wr_id] = completion.status;
  }
  EXPECT_EQ(statuses, (decltype(statuses){{1, IBV_WC_WR_FLUSH_ERR}, {2, IBV_WC_RETRY_EXC_ERR}}));
}

TEST(Connected, APeerThatHasExitedCastsNoDoubtOnItsAddress) {
  REQUIRE_DROP_IN("only the drop-in says why a request has failed");
  End end;
  ChildProcess peer = ChildProcess::peer("connects_and_waits");
  end.connect(static_cast<std::uint32_t>(std::stoul(peer.read_line())));
  peer.write_line(std::to_string(end.number()));
  peer.read_line();
  peer.kill();
  const std::string line = errors_of([&] {
    end.post(IBV_WR_SEND, end.memory(8));
    EXPECT_EQ(end.next().status, IBV_WC_RETRY_EXC_ERR);
  });
  EXPECT_TRUE(says(line, "was not reached"));
  EXPECT_FALSE(says(line, "LID")) << line;
}

TEST(Connected, AForkedChildOpensTheDeviceAnew) {
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "ThreadSanitizer does not follow a fork into new threads";
  }
  End end;
  ChildProcess child = ChildProcess::fork([] { connects_and_waits_peer({}); });
  end.connect(static_cast<std::uint32_t>(std::stoul(child.read_line())));
  child.write_line(std::to_string(end.number()));
  end.post(IBV_WR_SEND, end.memory(8));
  EXPECT_EQ(end.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(child.wait(), 0);
}

TEST(Unreliable, AMessageThatFindsNoReceiveIsDroppedAndTheNextArrives) {
  Ends ends({.type = IBV_QPT_UC}, {.type = IBV_QPT_UC});
  const Memory& mark = ends.b.memory(8);
  ends.a.post(IBV_WR_SEND, ends.a.memory(40'000, 1));
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  ends.a.post(IBV_WR_RDMA_WRITE, ends.a.memory(8, 1), mark);
  EXPECT_EQ(ends.a.next().status, IBV_WC_SUCCESS);
  ASSERT_TRUE(eventually([&] { return static_cast<bool>(has_pattern(mark.bytes, 1)); }));
  const Memory& inbox = ends.b.memory(100);
  ends.b.receive(inbox);
  ends.a.post(IBV_WR_SEND, ends.a.memory(100, 2));
  EXPECT_EQ(ends.b.next().byte_len, 100);
  EXPECT_TRUE(has_pattern(inbox.bytes, 2));
}

/// Connects `count` queue pairs of one domain in pairs. Returns the first failure, or 0.
int connect_many(End& end, std::size_t count, std::vector<Owned<ibv_qp>>& made) try {
  for (std::size_t index = 0; index < count; ++index) {
    ibv_qp_init_attr attributes{.qp_context = nullptr,
                                .send_cq = end.queue.get(),
                                .recv_cq = end.queue.get(),
                                .srq = nullptr,
                                .cap = {1, 1, 1, 1, 0},
                                .qp_type = IBV_QPT_RC,
                                .sq_sig_all = 0};
    made.push_back(owned(ibv_create_qp(end.domain.get(), &attributes), ibv_destroy_qp));
  }
  for (std::size_t index = 0; index < count; ++index) {
    const std::uint32_t peer = made[index ^ 1U]->qp_num;
    end.queue_pair.swap(made[index]);
    const std::shared_ptr<void> swap_back(nullptr, [&](void*) { end.queue_pair.swap(made[index]); });
    end.to_init();
    end.connect(peer);
  }
  return 0;
} catch (const std::system_error& error) {
  return error.code().value();
}

TEST(Many, ThousandsOfQueuePairsInTwoBlocksOfNumbersAllCarryARequest) {
  REQUIRE_DROP_IN("the guest is too slow");
  const std::size_t count = 2 * scaled(2500);
  const SoftLimit few(RLIMIT_NOFILE, 64);
  End end({.completions = static_cast<int>(count)});
  std::vector<Owned<ibv_qp>> made;
  ASSERT_EQ(connect_many(end, count, made), 0);
  for (const auto& queue_pair : made) {
    ibv_send_wr request{};
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    ASSERT_EQ(ibv_post_send(queue_pair.get(), &request, &refused), 0);
  }
  for (std::size_t index = 0; index < count; ++index) {
    ASSERT_EQ(end.next().status, IBV_WC_SUCCESS);
  }
}

TEST(Many, RunningOutOfDescriptorsIsAnErrorThatNamesTheLimit) {
  REQUIRE_DROP_IN("the kernel's queue pairs take no descriptors");
  if (under_sanitizer()) {
    GTEST_SKIP() << "a sanitizer needs descriptors of its own";
  }
  End end;
  std::vector<Owned<ibv_qp>> made;
  EXPECT_TRUE(says(errors_of([&] {
                     const SoftLimit none(RLIMIT_NOFILE, 3);
                     EXPECT_EQ(connect_many(end, 400, made), ENOMEM);
                   }),
                   "ulimit -n"));
}

}  // namespace
}  // namespace verbena::test::ibv
