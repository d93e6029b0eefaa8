// A send completes before the receive of any reply to it. The verbs do not promise that, but programs count
// on it.

#include <sstream>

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

}  // namespace
}  // namespace verbena::test::ibv
