// What takes no descriptor on an adapter takes none of the program's here.

#include <fcntl.h>

#include <sstream>

#include "station.hpp"

namespace verbena::test::ibv {
namespace {

constexpr rlim_t few_descriptors = 128;
constexpr std::size_t more_than_that = 300;

VERBENA_PEER(links_more_than_its_limit) {
  const SoftLimit few(RLIMIT_NOFILE, few_descriptors);
  End end({.completions = more_than_that});
  std::vector<Owned<ibv_qp>> made;
  ibv_qp_init_attr wishes{nullptr, end.queue.get(), end.queue.get(), nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC, 0};
  for (std::size_t index = 0; index < more_than_that; ++index) {
    made.push_back(owned(ibv_create_qp(end.domain.get(), &wishes), ibv_destroy_qp));
    tell_parent(std::to_string(made.back()->qp_num) + " " +
                std::to_string(own_address(end.context.get()).dlid));
  }
  for (Owned<ibv_qp>& queue_pair : made) {
    std::uint32_t peer = 0;
    std::istringstream(hear_parent()) >> peer >> end.settings.peer_lid;
    end.queue_pair.swap(queue_pair);
    end.to_init();
    end.connect(peer);
    check(end.try_post({}, {}));
    end.queue_pair.swap(queue_pair);
  }
  for (std::size_t index = 0; index < more_than_that; ++index) {
    ASSERT_EQ(end.next().status, IBV_WC_SUCCESS);
  }
  const int own = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  EXPECT_TRUE(own >= 0 && own < 64) << own;
  EXPECT_TRUE(eventually([] {
    rlimit limit{};
    return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == few_descriptors;
  }));
  tell_parent("linked");
  hear_parent();
}

TEST(Descriptors, LinksBetweenHostsLeaveTheProgramItsOwnAndItsLimit) {
  REQUIRE_DROP_IN("it makes hosts of loopback addresses");
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_max < 2048) {
    GTEST_SKIP() << "the hard limit on descriptors is below 2048";
  }
  std::array hosts{
      ChildProcess::peer("links_more_than_its_limit", {}, {.environment = {"VERBENA_NETWORK=127.0.0.1"}}),
      ChildProcess::peer("links_more_than_its_limit", {}, {.environment = {"VERBENA_NETWORK=127.0.0.2"}})};
  for (std::size_t index = 0; index < more_than_that; ++index) {
    hosts[0].write_line(hosts[1].read_line());
    hosts[1].write_line(hosts[0].read_line());
  }
  EXPECT_EQ(hosts[0].read_line() + hosts[1].read_line(), "linkedlinked");
  EXPECT_EQ(hosts[0].wait() + hosts[1].wait(), 0);
}

TEST(Descriptors, ASharedReceiveQueueTakesNone) {
  const End end;
  const std::size_t before = descriptor_count();
  ibv_srq_init_attr sizes{nullptr, {1, 1, 0}};
  const Owned<ibv_srq> shared = owned(ibv_create_srq(end.domain.get(), &sizes), ibv_destroy_srq);
  EXPECT_EQ(descriptor_count(), before);
}

TEST(SharedQueues, OneOfAnotherDomainHasThatDomainsKeys) {
  REQUIRE_DROP_IN("against the specification, Soft-RoCE looks in the queue pair's domain");
  End sender;
  End owner({.shares_receives = true});
  const Owned<ibv_pd> other = owned(ibv_alloc_pd(owner.context.get()), ibv_dealloc_pd);
  ibv_qp_init_attr wishes{
      nullptr, owner.queue.get(), owner.queue.get(), owner.shared.get(), {1, 0, 1, 0, 0}, IBV_QPT_RC, 0};
  owner.queue_pair = owned(ibv_create_qp(other.get(), &wishes), ibv_destroy_qp);
  owner.to_init();
  owner.connect(sender.number());
  sender.connect(owner.number());
  const Memory& inbox = owner.memory(100);
  owner.receive(inbox);
  sender.post(IBV_WR_SEND, sender.memory(100, 1));
  EXPECT_EQ(owner.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(inbox.bytes, 1));
  owner.queue_pair.reset();
}

}  // namespace
}  // namespace verbena::test::ibv
