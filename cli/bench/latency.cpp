#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "bench/loops.hpp"
#include "bench/payload.hpp"
#include "bench/timing.hpp"

namespace verbena::cli {
namespace {

// One side of a ping-pong. Both sides do the same.
class Paddle {
 public:
  Paddle(Link& link, Opcode opcode)
      : link_(link),
        verify_(link.plan().payload == Payload::verified),
        quiet_(prepare(opcode, SendFlags::none)),
        signaled_(prepare(opcode, SendFlags::signaled)),
        receives_(link.endpoint().prepare_post_receive(
            std::vector(batch, opcode == Opcode::send ? link.data_receive() : link.notice_receive()))) {
    receives_.execute().throw_if_failed();
    receives_.execute().throw_if_failed();
  }

  // The receives are replaced after the post, while the message is on its way.
  void hit() {
    if (verify_) {
      link_.produce(sent_);
    }
    ++sent_;
    (sent_ % signal_interval == 0 ? signaled_ : quiet_).execute().throw_if_failed();
    if (sent_ % batch == 0) {
      receives_.execute().throw_if_failed();
    }
  }

  // Returns false at the end mark.
  bool await() {
    for (;;) {
      for (const WorkCompletion& completion : link_.take()) {
        if (completion.is_receive()) {
          return arrive(completion);
        }
      }
    }
  }

 private:
  static constexpr std::size_t batch = 8;
  static constexpr std::uint64_t signal_interval = 64;

  // A write tells its target by immediate data or, where there is none, by a notice right behind it.
  [[nodiscard]] PostSendMethod prepare(Opcode opcode, SendFlags flags) const {
    std::vector<SendRequest> chain{link_.request(opcode)};
    if (opcode == Opcode::write && link_.endpoint().capabilities().immediate_data) {
      chain.back().immediate = 0;
    } else if (opcode == Opcode::write) {
      chain.push_back(link_.notice());
    }
    chain.back().flags |= flags;
    return link_.endpoint().prepare_post_send(chain);
  }

  bool arrive(const WorkCompletion& arrival) {
    if (Link::is_end_mark(arrival)) {
      return false;
    }
    if (verify_) {
      link_.consume(received_++);
    }
    return true;
  }

  Link& link_;
  bool verify_;
  PostSendMethod quiet_;
  PostSendMethod signaled_;
  PostReceiveMethod receives_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

void check_answer(const Link& link, Opcode opcode, std::uint64_t round) {
  const std::span<std::byte> answer = link.incoming(0);
  if (opcode == Opcode::read) {
    check_pattern(answer, 0);
    std::memset(answer.data(), 0, answer.size());
  } else if (std::memcmp(answer.data(), &round, sizeof round) != 0) {
    throw std::runtime_error(fmt::format("verification failed: fetch-and-add {} found another value", round));
  }
}

}  // namespace

Measurement measure_ping_pong(Link& link, Opcode opcode) {
  Paddle paddle(link, opcode);
  return time_latency(
      link.plan().duration, 2, [&] { paddle.hit(); },
      [&] {
        if (!paddle.await()) [[unlikely]] {
          throw std::runtime_error("the server answered with an empty message");
        }
      });
}

void serve_ping_pong(Link& link, Opcode opcode, const Ready& ready) {
  Paddle paddle(link, opcode);
  ready();
  while (paddle.await()) {
    paddle.hit();
  }
}

Measurement measure_round_trips(Link& link, Opcode opcode) {
  PostSendMethod request = link.endpoint().prepare_post_send(link.request(opcode).signaled());
  const bool verify = link.plan().payload == Payload::verified;
  std::uint64_t round = 0;
  return time_latency(
      link.plan().duration, 1, [&] { request.execute().throw_if_failed(); },
      [&] {
        link.take();
        if (verify) {
          check_answer(link, opcode, round++);
        }
      });
}

}  // namespace verbena::cli
