// The tests whose target is outside the library while it is served, as that of an adapter may be.

#include <atomic>
#include <thread>

#include "bench/loops.hpp"
#include "bench/payload.hpp"
#include "bench/test.hpp"
#include "bench/timing.hpp"

namespace verbena::cli {
namespace {

/// How long a target stays away, and how much longer its client waits for it to be back.
constexpr std::chrono::microseconds absence{2000};
constexpr std::chrono::microseconds margin{300};

void stay_away_until(const Link& link, Deadline end) {
  if (link.plan().wait != WaitMode::spin) {
    std::this_thread::sleep_until(end);
  }
  while (Clock::now() < end) {
  }
}

// One side of a ping-pong in which the last byte of each write is its only news.
class MemoryPoller {
 public:
  static constexpr std::byte last_stamp{255};

  explicit MemoryPoller(Link& link)
      : link_(link), write_(link.endpoint().prepare_post_send(link.request(Opcode::write).signaled())) {}

  void write(bool is_last = false) {
    if (link_.plan().payload == Payload::verified) {
      link_.produce(sent_);
    }
    link_.outgoing(0).back() = is_last ? last_stamp : stamp(sent_++);
    write_.execute().throw_if_failed();
    link_.take();
  }

  // Returns false at the last stamp.
  bool await() {
    const std::span<std::byte> message = link_.incoming(0);
    const std::atomic_ref last(message.back());
    Deadline deadline{};
    for (std::uint32_t looks = 1; last.load(std::memory_order_acquire) != stamp(received_); ++looks) {
      if (last.load() == last_stamp) {
        return false;
      }
      if (link_.plan().wait != WaitMode::spin) {
        std::this_thread::yield();
      }
      if (looks % (1U << 16U) == 0) {
        link_.check_patience(deadline);
      }
    }
    if (link_.plan().payload == Payload::verified) {
      check_pattern(message.first(message.size() - 1), received_);
    }
    ++received_;
    return true;
  }

 private:
  static std::byte stamp(std::uint64_t round) { return static_cast<std::byte>(1 + (round % 250)); }

  Link& link_;
  PostSendMethod write_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

// Returns false at the end mark.
bool await_notice(Link& link) {
  for (;;) {
    for (const WorkCompletion& completion : link.take()) {
      if (completion.is_receive()) {
        return !Link::is_end_mark(completion);
      }
    }
  }
}

// Unsignaled, but for one now and then, which frees the slots.
void notify(Link& link, std::uint64_t round) {
  link.endpoint().post_send(round % 64 == 63 ? link.notice().signaled() : link.notice()).throw_if_failed();
}

bool has_rpc(const Link& link) { return link.plan().test.ends_with("rpc"); }

}  // namespace

Measurement measure_polled_writes(Link& link, Opcode /*opcode*/) {
  MemoryPoller poller(link);
  const Measurement measurement =
      time_latency(link.plan().duration, 2, [&] { poller.write(); }, [&] { poller.await(); });
  poller.write(true);
  return measurement;
}

void serve_polled_writes(Link& link, Opcode /*opcode*/, const Ready& ready) {
  MemoryPoller poller(link);
  link.endpoint().post_receive(link.notice_receive()).throw_if_failed();
  ready();
  while (poller.await()) {
    poller.write();
  }
  link.take();
}

Measurement measure_absent_reads(Link& link, Opcode opcode) {
  constexpr std::uint64_t read_id = 1;
  PostSendMethod read = link.endpoint().prepare_post_send(link.request(opcode).with_id(read_id).signaled());
  Histogram histogram;
  Measurement result;
  for (const Deadline end = Clock::now() + link.plan().duration;
       result.messages == 0 || Clock::now() < end;) {
    if (has_rpc(link)) {
      link.endpoint().post_receive(link.notice_receive()).throw_if_failed();
      notify(link, result.messages);
      await_notice(link);
    }
    const Clock::time_point begin = Clock::now();
    read.execute().throw_if_failed();
    while (link.take().back().id() != read_id) {
    }
    const std::chrono::nanoseconds took = Clock::now() - begin;
    histogram.record(static_cast<std::uint64_t>(took.count()));
    result.elapsed += took;
    ++result.messages;
    if (link.plan().payload == Payload::verified) {
      check_pattern(link.incoming(0), 0);
      std::ranges::fill(link.incoming(0), std::byte{});
    }
    stay_away_until(link, begin + absence + margin);
  }
  result.latency = summarise(histogram, result, 1);
  return result;
}

void serve_absent_reads(Link& link, Opcode /*opcode*/, const Ready& ready) {
  if (link.plan().payload == Payload::verified) {
    link.produce(0);
  }
  link.endpoint().post_receive(link.notice_receive()).throw_if_failed();
  ready();
  if (!has_rpc(link)) {
    stay_away_until(link, Clock::now() + link.plan().duration);
  }
  for (std::uint64_t round = 0; await_notice(link); ++round) {
    link.endpoint().post_receive(link.notice_receive()).throw_if_failed();
    notify(link, round);
    stay_away_until(link, Clock::now() + absence);
  }
}

}  // namespace verbena::cli
