#include <csignal>

#include "fixture.hpp"

namespace verbena::test::ibv {
namespace {

constexpr EndOptions unconnected{.type = IBV_QPT_UD, .slots = 256, .completions = 512};

struct DatagramEnd : End {
  explicit DatagramEnd(const EndOptions& options = unconnected) : End(options) { connect(0); }
};

TEST(Datagrams, OneArrivesBehind40BytesAndCanBeAnswered) {
  for (const bool shares : {false, true}) {
    DatagramEnd a;
    DatagramEnd b({.type = IBV_QPT_UD, .shares_receives = shares});
    Memory& inbox = b.memory(header_room + 100);
    b.receive(inbox);
    a.send_datagram(a.memory(100, 1), b.number());
    EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
    ibv_wc arrival = b.next();
    EXPECT_EQ(std::tuple(arrival.status, arrival.byte_len, arrival.src_qp, arrival.imm_data),
              std::tuple(IBV_WC_SUCCESS, header_room + 100, a.number(), 0x01020304));
    EXPECT_TRUE(has_pattern(std::span(inbox.bytes).subspan(header_room), 1));

    const auto back = owned(
        ibv_create_ah_from_wc(b.domain.get(), &arrival, reinterpret_cast<ibv_grh*>(inbox.bytes.data()), 1),
        ibv_destroy_ah);
    a.receive(a.memory(header_room + 8));
    b.send_datagram(b.memory(8), arrival.src_qp, datagram_key, back.get());
    EXPECT_EQ(a.next().src_qp, b.number());
    EXPECT_EQ(b.next().status, IBV_WC_SUCCESS);
  }
}

TEST(Datagrams, OneWithAWrongKeyOrNoReceiverIsDroppedAndItsSendSucceeds) {
  DatagramEnd a;
  DatagramEnd b;
  b.receive(b.memory(header_room + 8));
  a.send_datagram(a.memory(1), b.number(), datagram_key + 1);
  a.send_datagram(a.memory(2), 0xabcdef);
  a.send_datagram(a.memory(3), b.number());
  for (int count = 0; count < 3; ++count) {
    EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(b.next().byte_len, header_room + 3);
}

TEST(Datagrams, OneThatCameBeforeItsReceiveIsGone) {
  DatagramEnd a;
  DatagramEnd b;
  for (std::uint32_t round = 1; round <= 3; ++round) {
    a.send_datagram(a.memory(100), b.number());
    EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
    if (!is_drop_in()) {  // Soft-RoCE receives in the background.
      static_cast<void>(b.stays_empty());
    }
    b.receive(b.memory(header_room + 100));
    a.send_datagram(a.memory(round), b.number());
    EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
    EXPECT_EQ(b.next().byte_len, header_room + round);
  }
}

TEST(Datagrams, OneThatIsTooLongForTheMtuOrItsReceiveFailsNoQueuePair) {
  DatagramEnd a;
  DatagramEnd b;
  b.receive(b.memory(header_room + 8));
  b.receive(b.memory(header_room + 8));
  for (const std::size_t size : {4100U, 9U, 8U}) {
    errors_of([&] { a.send_datagram(a.memory(size), b.number()); });
    EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(b.next().byte_len, header_room + 8);
  EXPECT_EQ(std::pair(a.state(), b.state()), std::pair(IBV_QPS_RTS, IBV_QPS_RTS));
}

TEST(Datagrams, AReceiverThatIsResetGetsTheNext) {
  DatagramEnd a;
  DatagramEnd b;
  for (std::uint32_t round = 1; round <= 3; ++round) {
    b.receive(b.memory(header_room + 8));
    a.send_datagram(a.memory(round), b.number());
    EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
    EXPECT_EQ(b.next().byte_len, header_room + round);
    b.move_to(IBV_QPS_RESET);
    b.to_init();
    b.connect(0);
  }
}

// More than one ring holds.
constexpr std::uint32_t datagram_count = 1500;

// Checks that all arrive, in order.
VERBENA_PEER(takes_datagrams) {
  DatagramEnd end({.type = IBV_QPT_UD, .slots = datagram_count, .completions = datagram_count});
  std::vector<const Memory*> inboxes;
  for (std::uint32_t index = 0; index < datagram_count; ++index) {
    end.receive(*inboxes.emplace_back(&end.memory(header_room + 1000)));
  }
  tell_parent(std::to_string(end.number()));
  for (std::uint32_t index = 0; index < datagram_count; ++index) {
    ASSERT_EQ(end.next().status, IBV_WC_SUCCESS);
    ASSERT_TRUE(has_pattern(std::span(inboxes[index]->bytes).subspan(header_room), index + 1));
  }
}

VERBENA_PEER(sends_datagrams_and_leaves) {
  DatagramEnd end;
  end.send_datagram(end.memory(8), static_cast<std::uint32_t>(std::stoul(arguments.at(0))));
}

TEST(Datagrams, OneArrivesThoughItsSenderLeavesAtOnce) {
  REQUIRE_DROP_IN("the specification does not promise it");
  DatagramEnd end;
  end.receive(end.memory(header_room + 8));
  EXPECT_EQ(ChildProcess::peer("sends_datagrams_and_leaves", {std::to_string(end.number())}).wait(), 0);
  EXPECT_EQ(end.next().status, IBV_WC_SUCCESS);
}

TEST(Datagrams, ASenderMayBeDestroyedWhileItsReceiverIsStopped) {
  ChildProcess peer = ChildProcess::peer("takes_datagrams");
  const auto number = static_cast<std::uint32_t>(std::stoul(peer.read_line()));
  peer.stop();
  {
    DatagramEnd end;
    for (std::uint32_t index = 0; index < datagram_count; ++index) {
      end.send_datagram(end.memory(1000, index + 1), number);
      ASSERT_EQ(end.next().status, IBV_WC_SUCCESS);
    }
  }
  peer.signal(SIGCONT);
  EXPECT_EQ(peer.wait(), 0);
}

TEST(Datagrams, AStoppedOrDeadReceiverHoldsUpNoOtherAndTheStoppedOneLosesNothing) {
  DatagramEnd end;
  std::array peers{ChildProcess::peer("takes_datagrams"), ChildProcess::peer("takes_datagrams"),
                   ChildProcess::peer("takes_datagrams")};
  std::vector<std::uint32_t> numbers;
  numbers.reserve(peers.size());
  for (ChildProcess& peer : peers) {
    numbers.push_back(static_cast<std::uint32_t>(std::stoul(peer.read_line())));
  }
  peers[0].stop();
  peers[1].kill();
  for (std::uint32_t index = 0; index < datagram_count; ++index) {
    const Memory& payload = end.memory(1000, index + 1);
    for (const std::uint32_t number : numbers) {
      end.send_datagram(payload, number);
    }
    for (std::size_t count = 0; count < numbers.size(); ++count) {
      ASSERT_EQ(end.next().status, IBV_WC_SUCCESS);
    }
  }
  EXPECT_EQ(peers[2].wait(), 0);
  peers[0].signal(SIGCONT);
  EXPECT_EQ(peers[0].wait(), 0);
}

TEST(Datagrams, AGroupsMembersEachGetOneUntilTheyLeave) {
  REQUIRE_DROP_IN("the guest's interface has no route for multicast");
  const ibv_gid group{.raw = {0xff, 0x12, 1, 2, 3}};
  DatagramEnd sender;
  std::array<DatagramEnd, 2> members;
  ibv_ah_attr address = own_address(sender.context.get());
  address.is_global = 1;
  address.grh.dgid = group;
  address.dlid = 0xc001;
  const auto path = owned(ibv_create_ah(sender.domain.get(), &address), ibv_destroy_ah);
  for (DatagramEnd& member : members) {
    check(ibv_attach_mcast(member.queue_pair.get(), &group, address.dlid));
    member.receive(member.memory(header_room + 8));
    member.receive(member.memory(header_room + 8));
  }
  sender.send_datagram(sender.memory(8), 0xffffff, datagram_key, path.get());
  for (DatagramEnd& member : members) {
    EXPECT_NE(member.next().wc_flags & IBV_WC_GRH, 0);
    EXPECT_EQ(ibv_destroy_qp(member.queue_pair.get()), EBUSY);
    check(ibv_detach_mcast(member.queue_pair.get(), &group, address.dlid));
  }
  check(ibv_attach_mcast(members[1].queue_pair.get(), &group, address.dlid));
  sender.send_datagram(sender.memory(8), 0xffffff, datagram_key, path.get());
  EXPECT_EQ(members[1].next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(members[0].stays_empty());
  check(ibv_detach_mcast(members[1].queue_pair.get(), &group, address.dlid));
}

}  // namespace
}  // namespace verbena::test::ibv
