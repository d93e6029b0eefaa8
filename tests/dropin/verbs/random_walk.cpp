// Calls in any order, with arguments that are valid and not. The sanitizers judge memory and threads. The
// walk itself checks that each accepted request is reported once, and that everything can be destroyed.

#include <algorithm>
#include <atomic>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "fixture.hpp"

namespace verbena::test::ibv {
namespace {

class Walk {
 public:
  void step() {
    const std::size_t index = pick(ends_.size());
    std::unique_ptr<End>& end = ends_.at(index);
    if (!end || pick(300) == 0) {
      return replace(index);
    }
    switch (pick(12)) {
      case 0:
        return modify(*end);
      case 1:
        return connect(index);
      case 2:
        return change_window(index);
      case 3:
        static_cast<void>(
            ibv_resize_cq(end->queue.get(), pick(4) == 0 ? -1 : 200 + static_cast<int>(pick(200))));
        return;
      case 4:
      case 5:
      case 6:
        return post_receive(*end);
      case 7:
      case 8:
        return poll(*end);
      default:
        return post_send(*end);
    }
  }

  void finish() {
    for (std::size_t index = 0; index < ends_.size(); ++index) {
      replace(index);
    }
    EXPECT_GT(successes_, 0);
  }

 private:
  std::size_t pick(std::size_t count) { return random_() % count; }
  End& any_end(End& otherwise) {
    const auto& chosen = ends_.at(pick(ends_.size()));
    return chosen ? *chosen : otherwise;
  }

  ibv_sge any_element(const End& end) {
    ibv_sge element = end.memories.front().element();
    element.length =
        static_cast<std::uint32_t>(pick(2) == 0 ? 8 : pick(element.length + (pick(50) == 0 ? 5000 : 0)));
    element.lkey += pick(200) == 0 ? 1U : 0U;
    return element;
  }

  void poll(const End& end) {
    std::array<ibv_wc, 8> completions{};
    const int count =
        ibv_poll_cq(end.queue.get(), static_cast<int>(pick(completions.size() + 1)), completions.data());
    ASSERT_GE(count, 0);
    for (const ibv_wc& completion : std::span(completions).first(static_cast<std::size_t>(count))) {
      EXPECT_EQ(outstanding_[&end].erase(completion.wr_id), 1) << completion.wr_id;
      successes_ += completion.status == IBV_WC_SUCCESS ? 1 : 0;
    }
  }

  void drain(const End& end) {
    if (end.state() != IBV_QPS_RESET) {
      end.move_to(IBV_QPS_ERR);
    }
    ASSERT_TRUE(eventually([&] { return poll(end), outstanding_[&end].empty(); }));
  }

  void replace(std::size_t index) {
    std::unique_ptr<End>& end = ends_.at(index);
    windows_.at(index).reset();
    if (end) {
      drain(*end);
      EXPECT_EQ(ibv_destroy_qp(end->queue_pair.release()), 0);
      end->memories.clear();
      end->own_path.reset();
      EXPECT_EQ(ibv_dealloc_pd(end->domain.release()), 0);
    }
    constexpr std::array types{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
    end = std::make_unique<End>(EndOptions{.type = types.at(index / 2 % types.size()), .completions = 200});
    end->memory(4000, 1, all_rights | IBV_ACCESS_MW_BIND);
  }

  /// With its neighbour, from whatever state both are in.
  void connect(std::size_t index) {
    const auto& other = ends_.at(index ^ 1U);
    if (!other || (ends_.at(index)->state() == IBV_QPS_RTS && other->state() == IBV_QPS_RTS)) {
      return;
    }
    for (const std::size_t one : {index, index ^ 1U}) {
      drain(*ends_.at(one));
      ends_.at(one)->move_to(IBV_QPS_RESET);
      ends_.at(one)->to_init();
    }
    // Only now, since an old request of one end could fail the other between RTR and RTS.
    for (const std::size_t one : {index, index ^ 1U}) {
      ends_.at(one)->connect(ends_.at(one ^ 1U)->number());
    }
  }

  void modify(const End& end) {
    ibv_qp_attr attributes{};
    for (std::byte& byte : std::as_writable_bytes(std::span(&attributes, 1))) {
      byte = static_cast<std::byte>(pick(4) == 0 ? pick(pick(2) == 0 ? 8 : 256) : 0);
    }
    const unsigned state = 1 + static_cast<unsigned>(pick(9));  // A reset would lose track of the requests.
    std::memcpy(&attributes.qp_state, &state, sizeof state);
    const int mask = pick(2) == 0 ? 1 << pick(26) : static_cast<int>(random_() & random_() & 0x3ffffffU);
    const int failure =
        ibv_modify_qp(end.queue_pair.get(), &attributes, pick(10) == 0 ? mask : mask & ~IBV_QP_STATE);
    EXPECT_TRUE(failure == 0 || failure == EINVAL || failure == EOPNOTSUPP) << failure;
  }

  void change_window(std::size_t index) {
    const End& end = *ends_.at(index);
    Owned<ibv_mw>& window = windows_.at(index);
    if (!window || pick(10) == 0) {
      window = owned(ibv_alloc_mw(end.domain.get(), IBV_MW_TYPE_2), ibv_dealloc_mw);
    }
    const ibv_sge range = any_element(end);
    ibv_send_wr request{};
    request.opcode = pick(2) == 0 ? IBV_WR_BIND_MW : IBV_WR_LOCAL_INV;
    request.invalidate_rkey = window->rkey;
    request.bind_mw = {window.get(),
                       window->rkey,
                       {end.memories.front().region.get(), range.addr, range.length, all_rights}};
    post(end, request, {});
  }

  void post(const End& end, ibv_send_wr& request, const std::vector<ibv_sge>& elements) {
    request.wr_id = ++latest_id_;
    if (end.try_post(request, elements) == 0) {
      outstanding_[&end].insert(request.wr_id);
    }
  }

  void post_send(End& end) {
    const End& peer = pick(20) == 0 ? any_end(end) : neighbour_of(end);
    ibv_send_wr request{};
    const auto opcode = static_cast<unsigned>(pick(30) == 0 ? 9 + pick(8) : pick(7));
    std::memcpy(&request.opcode, &opcode, sizeof opcode);
    request.send_flags = static_cast<unsigned>(pick(10) == 0 ? pick(64) : 0);
    const Memory& target = peer.memories.front();
    if (end.settings.type == IBV_QPT_UD) {
      request.wr.ud = {pick(50) == 0 ? nullptr : end.own_path.get(), peer.number(), datagram_key};
    } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      request.wr.atomic = {target.address() + (pick(50) == 0 ? 1 : 0), 1, 2, target.region->rkey};
    } else {
      request.wr.rdma = {target.address(), target.region->rkey};
    }
    std::vector<ibv_sge> elements(pick(5) == 0 ? pick(4) : 1);
    std::ranges::generate(elements, [&] { return any_element(end); });
    // Inline data has no key to bound it.
    if (std::ranges::all_of(elements, [&](const ibv_sge& one) {
          return one.length <= 4000 || (request.send_flags & IBV_SEND_INLINE) == 0;
        })) {
      post(end, request, elements);
    }
  }

  End& neighbour_of(End& end) {
    const auto index =
        static_cast<std::size_t>(std::ranges::find(ends_, &end, &std::unique_ptr<End>::get) - ends_.begin());
    return ends_.at(index ^ 1U) ? *ends_.at(index ^ 1U) : end;
  }

  void post_receive(const End& end) {
    std::array elements{pick(10) == 0 ? any_element(end) : end.memories.front().element(), any_element(end),
                        any_element(end)};
    ibv_recv_wr request{.wr_id = ++latest_id_,
                        .next = nullptr,
                        .sg_list = elements.data(),
                        .num_sge = pick(10) == 0 ? static_cast<int>(pick(5)) - 1 : 1};
    ibv_recv_wr* refused = nullptr;
    if (ibv_post_recv(end.queue_pair.get(), &request, &refused) == 0) {
      outstanding_[&end].insert(request.wr_id);
    }
  }

  std::mt19937_64 random_{random_seed()};
  std::array<std::unique_ptr<End>, 8> ends_;
  std::vector<Owned<ibv_mw>> windows_ = [] {
    std::vector<Owned<ibv_mw>> none;
    std::generate_n(std::back_inserter(none), 8, [] { return Owned<ibv_mw>(nullptr, nullptr); });
    return none;
  }();
  std::map<const End*, std::set<std::uint64_t>> outstanding_;
  std::uint64_t latest_id_ = 0;
  std::size_t successes_ = 0;
};

TEST(VerbsWalk, EveryAcceptedRequestIsReportedOnce) {
  REQUIRE_DROP_IN("Soft-RoCE's library does not check all of these arguments");
  if (under_thread_sanitizer()) {
    GTEST_SKIP() << "its requests share their memory";
  }
  Walk walk;
  errors_of([&] {
    for (int step = 0; step < 10'000 && !HasFailure(); ++step) {
      walk.step();
    }
    walk.finish();
  });
}

class Recovery : public ::testing::TestWithParam<ibv_qp_type> {};
INSTANTIATE_TEST_SUITE_P(, Recovery, ::testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD));

// A reset loses track of requests, so this walk asks less: none is reported twice, and the queue pair works
// after.
TEST_P(Recovery, ResetAndErrorFromASecondThreadAreSafeBesideEveryCall) {
  REQUIRE_DROP_IN("Soft-RoCE's library lets a post race with a reset");
  End end({.type = GetParam(), .completions = 64});
  const Memory& source = end.memory(100, 1);
  const Memory& target = end.memory(100 + header_room);
  const auto send = [&](std::uint64_t id) {
    ibv_send_wr request{};
    request.wr_id = id;
    request.opcode = IBV_WR_SEND;
    request.wr.ud = {end.own_path.get(), end.number(), datagram_key};
    return end.try_post(request, {source.element()});
  };
  const auto restart = [&] {
    end.move_to(IBV_QPS_RESET);
    end.to_init();
    end.connect(end.number());
  };

  errors_of([&] {
    std::atomic<bool> is_over = false;
    const std::jthread recovery([&] {
      std::mt19937_64 random(random_seed());
      for (int round = 1; !is_over; is_over = ++round > 400) {
        restart();
        std::this_thread::yield();
        end.move_to(random() % 2 == 0 ? IBV_QPS_ERR : IBV_QPS_RESET);
      }
    });
    std::set<std::uint64_t> reported;
    for (std::uint64_t id = 0; !is_over; id += 2) {
      ibv_sge element = target.element();
      ibv_recv_wr receive{.wr_id = id, .next = nullptr, .sg_list = &element, .num_sge = 1};
      ibv_recv_wr* refused = nullptr;
      for (const int failure : {ibv_post_recv(end.queue_pair.get(), &receive, &refused), send(id + 1)}) {
        EXPECT_TRUE(failure == 0 || failure == EINVAL || failure == ENOMEM) << failure;
      }
      static_cast<void>(end.state());
      for (ibv_wc completion{}; ibv_poll_cq(end.queue.get(), 1, &completion) == 1;) {
        EXPECT_TRUE(reported.insert(completion.wr_id).second);
      }
    }
  });

  restart();
  end.receive(target);
  check(send(0));
  EXPECT_EQ(end.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(end.next().status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace verbena::test::ibv
