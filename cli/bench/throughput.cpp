// Messages travel in bursts, of which Plan::bursts are under way. Only the last request of a burst is
// signaled. Where the server takes part, it answers each burst with a notice once it has room for another, so
// no send ever finds it unready.

#include <algorithm>
#include <cstring>
#include <vector>

#include "bench/loops.hpp"
#include "bench/payload.hpp"
#include "bench/timing.hpp"

namespace verbena::cli {
namespace {

constexpr std::uint64_t burst_id = 1;

// Sends notices, and keeps receives posted for the peer's.
class Notices {
 public:
  explicit Notices(const Link& link)
      : send_(link.endpoint().prepare_post_send(link.notice().signaled())),
        receive_(link.endpoint().prepare_post_receive(link.notice_receive())) {}

  void send() { send_.execute().throw_if_failed(); }
  void expect(std::uint32_t count) {
    for (; count > 0; --count) {
      receive_.execute().throw_if_failed();
    }
  }

 private:
  PostSendMethod send_;
  PostReceiveMethod receive_;
};

class Streamer {
 public:
  Streamer(Link& link, Opcode opcode)
      : link_(link),
        opcode_(opcode),
        burst_(link.plan().burst()),
        chain_(link.plan().chain),
        touched_(link.plan().payload != Payload::untouched),
        answered_(opcode == Opcode::send || (opcode == Opcode::write && touched_)),
        notices_(link),
        quiet_(prepare(SendFlags::none)),
        signaled_(prepare(SendFlags::signaled)) {
    notices_.expect(Plan::bursts);
  }

  void post_burst() {
    wait_until_under_way(Plan::bursts - 1);
    for (std::uint32_t left = burst_; left > chain_; left -= chain_) {
      post(quiet_);
    }
    post(signaled_);
    if (answered_ && opcode_ == Opcode::write) {
      notices_.send();
    }
    ++posted_;
  }

  void settle() {
    wait_until_under_way(0);
    if (opcode_ == Opcode::write && !answered_) {
      // An iWARP adapter completes a write before it has arrived. A notice cannot overtake it.
      notices_.send();
      for (const std::uint64_t before = answers_; answers_ == before;) {
        collect();
      }
    }
  }

 private:
  [[nodiscard]] PostSendMethod prepare(SendFlags last) const {
    std::vector chain(chain_, link_.request(opcode_).with_id(burst_id));
    chain.back().flags |= last;
    return link_.endpoint().prepare_post_send(chain);
  }

  void post(PostSendMethod& method) {
    if (touched_) {
      load(method);
    }
    method.execute().throw_if_failed();
  }

  // Points the chain at the next messages' own places.
  void load(PostSendMethod& method) {
    for (std::size_t index = 0; index < chain_; ++index, ++loaded_) {
      if (opcode_ != Opcode::read) {
        link_.produce(loaded_);
      }
      const SendRequest wanted = link_.request(opcode_, loaded_);
      const StatefulWorkRequest request = method.work_request(index);
      request.sge(0).set_address(wanted.local.slices().front().address());
      request.rdma().set_remote_address(wanted.remote.address);
    }
  }

  void wait_until_under_way(std::uint64_t most) {
    while (posted_ - (answered_ ? std::min(completed_, answers_) : completed_) > most) {
      collect();
    }
  }

  void collect() {
    for (const WorkCompletion& completion : link_.take()) {
      if (completion.is_receive()) {
        notices_.expect(1);
        ++answers_;
      } else if (completion.id() == burst_id) {
        if (touched_ && opcode_ == Opcode::read) {
          check_read_burst();
        }
        ++completed_;
      }
    }
  }

  void check_read_burst() const {
    const std::uint64_t first = completed_ % Plan::bursts * burst_;
    for (std::uint64_t slot = first; slot < first + burst_; ++slot) {
      const std::span<std::byte> message = link_.incoming(slot);
      check_pattern(message, slot);
      std::memset(message.data(), 0, message.size());
    }
  }

  Link& link_;
  Opcode opcode_;
  std::uint32_t burst_;
  std::uint32_t chain_;
  bool touched_;
  bool answered_;  // Whether the server answers each burst.
  Notices notices_;
  PostSendMethod quiet_;
  PostSendMethod signaled_;
  std::uint64_t loaded_ = 0;  // Messages. The rest count bursts.
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t answers_ = 0;
};

// Calls `arrive` for each message or notice, up to the end mark.
template <typename Arrive>
void for_each_arrival(Link& link, Arrive arrive) {
  for (;;) {
    for (const WorkCompletion& completion : link.take()) {
      if (!completion.is_receive()) {
        continue;
      }
      if (Link::is_end_mark(completion)) [[unlikely]] {
        return;
      }
      arrive();
    }
  }
}

void serve_sends(Link& link, const Ready& ready) {
  const std::uint32_t burst = link.plan().burst();
  const bool touched = link.plan().payload != Payload::untouched;
  std::vector<PostReceiveMethod> receives;
  for (std::uint64_t sequence = 0; receives.size() < Plan::bursts;) {
    std::vector<ReceiveRequest> chain(burst);
    std::ranges::generate(chain, [&] { return link.data_receive(sequence++); });
    receives.emplace_back(link.endpoint().prepare_post_receive(chain)).execute().throw_if_failed();
  }
  Notices notices(link);
  ready();

  std::uint64_t bursts = 0;
  std::uint32_t arrived = 0;
  for_each_arrival(link, [&] {
    if (touched) {
      link.consume(bursts * burst + arrived);
    }
    if (++arrived == burst) {
      receives[touched ? bursts % Plan::bursts : 0].execute().throw_if_failed();
      notices.send();
      ++bursts;
      arrived = 0;
    }
  });
}

// The target keeps polling, as ucx_perftest's does, since in software that is what places the data soonest.
void serve_one_sided(Link& link, Opcode opcode, const Ready& ready) {
  const Plan& plan = link.plan();
  const bool touched = plan.payload != Payload::untouched;
  if (touched && opcode == Opcode::read) {
    for (std::uint64_t slot = 0; slot < plan.slots(); ++slot) {
      link.produce(slot);
    }
  }
  Notices notices(link);
  notices.expect(Plan::bursts);
  ready();

  std::uint64_t sequence = 0;
  for_each_arrival(link, [&] {
    for (std::uint32_t left = touched ? plan.burst() : 0; left > 0; --left) {
      link.consume(sequence++);
    }
    notices.expect(1);
    notices.send();
  });
}

}  // namespace

Measurement measure_stream(Link& link, Opcode opcode) {
  Streamer streamer(link, opcode);
  return time_throughput(
      link.plan().duration, link.plan().burst(), [&] { streamer.post_burst(); }, [&] { streamer.settle(); });
}

void serve_stream(Link& link, Opcode opcode, const Ready& ready) {
  if (opcode == Opcode::send) {
    serve_sends(link, ready);
  } else {
    serve_one_sided(link, opcode, ready);
  }
}

}  // namespace verbena::cli
