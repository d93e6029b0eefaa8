// A send completes before the receive of any reply to it. The verbs do not promise that, but programs count
// on it.

#include <deque>
#include <sstream>
#include <thread>

#include "station.hpp"

namespace verbena::test::ibv {
namespace {

ibv_wc next_by_event(const End& end) {
  ibv_wc completion{};
  while (ibv_poll_cq(end.queue.get(), 1, &completion) == 0) {
    check(ibv_req_notify_cq(end.queue.get(), 0));
    if (ibv_poll_cq(end.queue.get(), 1, &completion) != 0) {
      break;
    }
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (!is_readable(end.channel->fd, patience) ||
        ibv_get_cq_event(end.channel.get(), &queue, &context) != 0) {
      throw std::runtime_error("no event came");
    }
    ibv_ack_cq_events(queue, 1);
  }
  return completion;
}

ibv_wc next_by_polling(const End& end) {
  ibv_wc completion{};
  for (const Deadline limit = Clock::now() + patience; ibv_poll_cq(end.queue.get(), 1, &completion) == 0;) {
    if (Clock::now() > limit) {
      throw std::runtime_error("no completion came");
    }
    std::this_thread::yield();
  }
  return completion;
}

/// Keeps up to four messages under way, or answers each. It counts the replies that came too early.
VERBENA_PEER(converses) {
  const bool asks = arguments.at(0) == "asks";
  const auto next = asks && arguments.at(1) == "polling" ? next_by_polling : next_by_event;
  End end({.slots = 64, .completions = 256});
  const Memory& word = end.memory(8);
  for (int count = 0; count < 8; ++count) {
    end.receive(word);
  }
  tell_parent(std::to_string(end.number()) + " " + std::to_string(own_address(end.context.get()).dlid));
  std::uint32_t peer = 0;
  std::istringstream(hear_parent()) >> peer >> end.settings.peer_lid;
  end.connect(peer);
  const std::size_t rounds = scaled(1000);
  std::size_t early = 0;
  for (std::size_t posted = 0, sent = 0, received = 0; sent < rounds || received < rounds;) {
    for (; posted < std::min(rounds, received + (asks ? 1 + (received / 50 % 4) : 0)); ++posted) {
      end.post(IBV_WR_SEND, word);
    }
    const ibv_wc completion = next(end);
    ASSERT_EQ(completion.status, IBV_WC_SUCCESS);
    if (completion.opcode == IBV_WC_RECV) {
      early += ++received > sent + (asks ? 0 : 4) ? 1U : 0U;
      end.receive(word);
    } else {
      ++sent;
    }
  }
  tell_parent(std::to_string(early));
  hear_parent();
}

TEST(CausalOrder, NoReplyOvertakesTheCompletionOfItsRequest) {
  REQUIRE_DROP_IN("Soft-RoCE does not keep to it");
  for (const char* way : {"polling", "events"}) {
    for (const char* second_host : {"127.0.0.1", "127.0.0.2"}) {
      ChildProcess client =
          ChildProcess::peer("converses", {"asks", way}, {.environment = {"VERBENA_NETWORK=127.0.0.1"}});
      ChildProcess server = ChildProcess::peer(
          "converses", {"answers", way}, {.environment = {std::string("VERBENA_NETWORK=") + second_host}});
      client.write_line(server.read_line());
      server.write_line(client.read_line());
      EXPECT_EQ(client.read_line(), "0") << "by " << way << ", with the server on " << second_host;
      EXPECT_EQ(server.read_line(), "0") << "by " << way << ", with the server on " << second_host;
    }
  }
}

/// One end of a conversation whose questions take turns on several queue pairs, more than a poll visits
/// between hosts. Most answers come back the same way, which makes a link on TCP keep its receipts for them.
/// The others come on one more queue pair.
class Crossing {
 public:
  static constexpr std::size_t lanes = 4;

  /// If the side way `is_apart`, it has a completion queue of its own.
  Crossing(ibv_qp_type side_type, bool is_apart) {
    ends_.emplace_back(EndOptions{.completions = 256});
    while (ends_.size() < lanes) {
      ends_.emplace_back(EndOptions{.reports_to = main().queue.get()});
    }
    ends_.emplace_back(EndOptions{.type = side_type, .reports_to = is_apart ? nullptr : main().queue.get()});
    std::string card = std::to_string(own_address(main().context.get()).dlid);
    for (End& end : ends_) {
      end.memory(header_room + 8);
      card += " " + std::to_string(end.number());
    }
    tell_parent(card);
    std::istringstream peer(hear_parent());
    ibv_ah_attr address = own_address(main().context.get());
    peer >> address.dlid;
    for (End& end : ends_) {
      end.settings.peer_lid = address.dlid;
      peer >> side_peer_;
      end.connect(side_peer_);
      end.receive(end.memories.front());
      end.memory(8);
    }
    side().own_path = owned(ibv_create_ah(side().domain.get(), &address), ibv_destroy_ah);
    tell_parent("ready");
    hear_parent();
  }
  Crossing(const Crossing&) = delete;
  Crossing& operator=(const Crossing&) = delete;
  ~Crossing() {
    while (!ends_.empty()) {
      ends_.pop_back();
    }
  }

  [[nodiscard]] End& main() { return ends_.front(); }
  [[nodiscard]] End& side() { return ends_.back(); }
  [[nodiscard]] End& way_there(std::size_t round) { return ends_.at(round / 8 % lanes); }
  [[nodiscard]] End& way_back(std::size_t round) { return round % 8 < 6 ? way_there(round) : side(); }
  void send(const End& end) const {
    end.settings.type == IBV_QPT_UD ? end.send_datagram(end.memories.back(), side_peer_)
                                    : end.post(IBV_WR_SEND, end.memories.back());
  }

 private:
  std::deque<End> ends_;
  std::uint32_t side_peer_ = 0;
};

constexpr std::size_t crossing_rounds = 480;

VERBENA_PEER(asks_across) {
  const auto next = arguments.at(0) == "polling" ? next_by_polling : next_by_event;
  const bool is_apart = arguments.at(2) == "apart";
  Crossing ends(arguments.at(1) == "ud" ? IBV_QPT_UD : IBV_QPT_RC, is_apart);
  std::size_t early = 0;
  for (std::size_t round = 0; round < scaled(crossing_rounds); ++round) {
    ends.send(ends.way_there(round));
    const End& back = ends.way_back(round);
    bool is_early = false;
    if (is_apart && &back == &ends.side()) {
      ASSERT_EQ(next(back).status, IBV_WC_SUCCESS);
      ibv_wc completion{};
      is_early = ibv_poll_cq(ends.main().queue.get(), 1, &completion) == 0;
      ASSERT_EQ((is_early ? next(ends.main()) : completion).opcode, IBV_WC_SEND);
    } else {
      is_early = next(ends.main()).opcode == IBV_WC_RECV;
      ASSERT_EQ(next(ends.main()).opcode, is_early ? IBV_WC_SEND : IBV_WC_RECV);
    }
    back.receive(back.memories.front());
    early += is_early ? 1U : 0U;
  }
  tell_parent(std::to_string(early));
  hear_parent();
}

VERBENA_PEER(answers_across) {
  const auto next = arguments.at(0) == "polling" ? next_by_polling : next_by_event;
  Crossing ends(arguments.at(1) == "ud" ? IBV_QPT_UD : IBV_QPT_RC, false);
  for (std::size_t round = 0; round < scaled(crossing_rounds); ++round) {
    while (next(ends.main()).opcode != IBV_WC_RECV) {
    }
    const End& there = ends.way_there(round);
    there.receive(there.memories.front());
    ends.send(ends.way_back(round));
  }
  hear_parent();
}

class ReplyOnAnotherQueuePair
    : public ::testing::TestWithParam<std::tuple<std::string, std::string, std::string>> {};

TEST_P(ReplyOnAnotherQueuePair, DoesNotOvertakeTheCompletionOfItsRequest) {
  REQUIRE_DROP_IN("Soft-RoCE does not keep to it");
  const auto& [way, type, queues] = GetParam();
  for (const std::string second_host : {"127.0.0.1", "127.0.0.2"}) {
    ChildProcess client = ChildProcess::peer("asks_across", {way, type, queues},
                                             {.environment = {"VERBENA_NETWORK=127.0.0.1"}});
    ChildProcess server = ChildProcess::peer("answers_across", {way, type},
                                             {.environment = {"VERBENA_NETWORK=" + second_host}});
    for (int line = 0; line < 2; ++line) {
      client.write_line(server.read_line());
      server.write_line(client.read_line());
    }
    EXPECT_EQ(client.read_line(), "0") << "with the server on " << second_host;
  }
}

INSTANTIATE_TEST_SUITE_P(, ReplyOnAnotherQueuePair,
                         ::testing::Combine(::testing::Values("polling", "events"),
                                            ::testing::Values("rc", "ud"),
                                            ::testing::Values("together", "apart")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param) + "_" +
                                  std::get<2>(test.param);
                         });

TEST(CausalOrder, ASendDoesNotOvertakeAMessageThatCameBeforeItWasPosted) {
  REQUIRE_DROP_IN("its queue pairs are of two contexts, and share a queue");
  End a;
  End b({.reports_to = a.queue.get()});
  a.connect(b.number());
  b.connect(a.number());
  b.receive(b.memory(8), 1);
  check(ibv_req_notify_cq(a.queue.get(), 0));
  ibv_send_wr unsignaled{};
  unsignaled.opcode = IBV_WR_SEND;
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(a.queue_pair.get(), &unsignaled, &refused));
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  check(ibv_get_cq_event(a.channel.get(), &queue, &context));
  check(ibv_req_notify_cq(a.queue.get(), 0));
  const Memory& target = b.memory(8);
  a.post(IBV_WR_RDMA_WRITE, a.memory(8), 2, target.address(), target.region->rkey);
  check(ibv_get_cq_event(a.channel.get(), &queue, &context));
  ibv_ack_cq_events(queue, 2);
  EXPECT_EQ(a.next().wr_id, 1);
  EXPECT_EQ(a.next().wr_id, 2);
}

}  // namespace
}  // namespace verbena::test::ibv
