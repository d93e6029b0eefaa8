// A process that is out of descriptors for a while. The kernel's objects take none, so these are for the
// drop-in.

#include <fcntl.h>

#include <optional>

#include "manager.hpp"

namespace verbena::test::ibv {
namespace {

class Shortage : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_DROP_IN("the kernel's objects take no descriptors");
    if (under_sanitizer()) {
      GTEST_SKIP() << "a sanitizer needs descriptors of its own";
    }
  }
};

/// Leaves the process `count` free descriptors, until the end of the scope.
class FewDescriptors {
 public:
  explicit FewDescriptors(std::size_t count) {
    for (int filler = 0; (filler = ::open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;) {
      fillers_.push_back(filler);
    }
    for (; count > 0; --count, fillers_.pop_back()) {
      ::close(fillers_.back());
    }
  }
  FewDescriptors(const FewDescriptors&) = delete;
  FewDescriptors& operator=(const FewDescriptors&) = delete;
  ~FewDescriptors() { std::ranges::for_each(fillers_, ::close); }

 private:
  SoftLimit limit_{RLIMIT_NOFILE, 128};
  std::vector<int> fillers_;
};

VERBENA_PEER(stays_in_init_with_few_descriptors) {
  const End end;
  const FewDescriptors few(std::stoul(arguments.at(0)));
  tell_parent(std::to_string(end.number()));
  hear_parent();
}

// With none it turns the session away, and with one it cannot take the shared memory.
TEST_F(Shortage, ARequestToAPeerThatHasNoneFailsAndLeavesNothingBehind) {
  for (const char* left : {"0", "1"}) {
    End end;
    ChildProcess peer = ChildProcess::peer("stays_in_init_with_few_descriptors", {left},
                                           {.environment = {"VERBENA_QUIET=1"}});
    const auto number = static_cast<std::uint32_t>(std::stoul(peer.read_line()));
    const std::size_t mappings = mapping_count();
    end.connect(number);
    errors_of([&] {
      check(end.try_post({}, {}));
      EXPECT_EQ(end.next().status, IBV_WC_RETRY_EXC_ERR);
    });
    EXPECT_LT(mapping_count(), mappings + 16);
  }
}

TEST_F(Shortage, DatagramsAreDroppedMeanwhileAndArriveAfterwards) {
  const ibv_gid group{.raw = {0xff, 0x12, 4, 5, 6}};
  for (std::size_t round = 0; round < 8; ++round) {
    const bool is_multicast = round % 2 == 1;
    End sender({.type = IBV_QPT_UD});
    End member({.type = IBV_QPT_UD});
    sender.connect(0);
    member.connect(0);
    ibv_ah_attr address = own_address(sender.context.get());
    address.is_global = 1;
    address.grh.dgid = group;
    const auto path = owned(ibv_create_ah(sender.domain.get(), &address), ibv_destroy_ah);
    check(ibv_attach_mcast(member.queue_pair.get(), &group, 0xc001));
    const Memory& word = sender.memory(8);
    const auto send = [&] {
      sender.send_datagram(word, is_multicast ? 0xffffff : member.number(), datagram_key, path.get());
      return sender.next().status;
    };
    errors_of([&] {
      const FewDescriptors few(round / 2);
      EXPECT_EQ(send(), IBV_WC_SUCCESS);
    });
    member.receive(member.memory(header_room + 8));
    ibv_wc arrival{};
    EXPECT_TRUE(eventually([&] {
      return send() == IBV_WC_SUCCESS && ibv_poll_cq(member.queue.get(), 1, &arrival) == 1;
    })) << "in round "
        << round;
    check(ibv_detach_mcast(member.queue_pair.get(), &group, 0xc001));
  }
}

TEST_F(Shortage, ARequestThatCannotBeRaisedIsRejectedAndKeepsNoPlaceInTheBacklog) {
  rdma_cm_id* listener = nullptr;
  check(rdma_create_id(nullptr, &listener, nullptr, RDMA_PS_TCP));
  const Owned<rdma_cm_id> owner(listener, rdma_destroy_id);
  check(Manager::bind(listener, device_address()));
  check(rdma_listen(listener, 1));
  Manager client;
  const std::array callers{client.resolve(rdma_get_src_port(listener)),
                           client.resolve(rdma_get_src_port(listener))};
  rdma_conn_param parameters = saying("");
  errors_of([&] {
    const FewDescriptors for_the_session(2);
    check(rdma_connect(callers[0], &parameters));
    EXPECT_EQ(client.await(RDMA_CM_EVENT_REJECTED).status, 3);
  });
  check(rdma_connect(callers[1], &parameters));
  EXPECT_TRUE(is_readable(listener->channel->fd, patience));
}

}  // namespace
}  // namespace verbena::test::ibv
