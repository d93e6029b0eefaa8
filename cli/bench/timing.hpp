#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "bench/histogram.hpp"
#include "bench/measurement.hpp"
#include "verbena/base/timeout.hpp"

// The timed loops. Each warms up first, and reads the clock so rarely that it does not show in the mean.

namespace verbena::cli {

/// How many steps to take between two readings of the clock: it grows until they last some 100 us.
class BlockSize {
 public:
  [[nodiscard]] std::uint64_t steps() const noexcept { return steps_; }
  void adapt(Clock::duration latest_block) noexcept {
    if (latest_block < std::chrono::microseconds(100)) {
      steps_ *= 2;
    }
  }

 private:
  std::uint64_t steps_ = 1;
};

/// Takes one block of steps at least, and more until `duration` has passed. Returns how many steps that was.
template <typename Step>
std::uint64_t repeat_for(Clock::duration duration, BlockSize& block, Step&& step) {
  std::uint64_t steps = 0;
  Clock::time_point now = Clock::now();
  const Deadline end = now + duration;
  do {
    for (std::uint64_t left = block.steps(); left > 0; --left) {
      step();
    }
    steps += block.steps();
    const Clock::time_point before = now;
    now = Clock::now();
    block.adapt(now - before);
  } while (now < end);
  return steps;
}

inline Clock::duration warm_up_time(Clock::duration duration) {
  return std::min<Clock::duration>(duration / 5, std::chrono::milliseconds(100));
}

/// `histogram` has rounds of `legs` latencies each.
inline Latency summarise(const Histogram& histogram, const Measurement& all, unsigned legs) {
  const auto per_leg = [legs](std::uint64_t time) { return static_cast<double>(time) / legs; };
  const double mean = 1e9 / all.messages_per_second();
  return {.mean = mean,
          .p50 = per_leg(histogram.percentile(0.5)),
          .p99 = per_leg(histogram.percentile(0.99)),
          .p999 = per_leg(histogram.percentile(0.999)),
          // Some round behind the mean took at least that long, though it was not timed alone.
          .max = std::max(per_leg(histogram.max()), mean)};
}

/// Measures rounds, each of which is `start()` and then `finish()`, and lasts for `legs` latencies: 2 in a
/// ping-pong, and 1 for a read.
///
/// Two kinds of block alternate. One gives the mean, and does not read the clock. The other gives the
/// percentiles, and reads it after each `start()`, while the message is on its way.
template <typename Start, typename Finish>
Measurement time_latency(Clock::duration duration, unsigned legs, Start&& start, Finish&& finish) {
  const auto round = [&] {
    start();
    finish();
  };
  Histogram histogram;
  BlockSize block;
  repeat_for(warm_up_time(duration), block, round);

  Measurement result;
  const Deadline end = Clock::now() + duration;
  Clock::time_point stamp;
  do {
    const Clock::time_point begin = Clock::now();
    result.messages += legs * repeat_for(Clock::duration::zero(), block, round);
    result.elapsed += Clock::now() - begin;

    start();
    stamp = Clock::now();
    for (std::uint64_t left = block.steps(); left > 0; --left) {
      finish();
      start();
      const Clock::time_point now = Clock::now();
      histogram.record(static_cast<std::uint64_t>(std::chrono::nanoseconds(now - stamp).count()));
      stamp = now;
    }
    finish();
  } while (stamp < end);

  result.latency = summarise(histogram, result, legs);
  return result;
}

/// Measures a stream. `step()` sends `messages_per_step` messages. `settle()` returns once the receiver has
/// all that was sent: it runs before the clock starts, and again before it stops.
template <typename Step, typename Settle>
Measurement time_throughput(Clock::duration duration, std::uint64_t messages_per_step, Step&& step,
                            Settle&& settle) {
  BlockSize block;
  repeat_for(warm_up_time(duration), block, step);
  settle();

  const Clock::time_point begin = Clock::now();
  const std::uint64_t steps = repeat_for(duration, block, step);
  settle();
  return {.messages = steps * messages_per_step, .elapsed = Clock::now() - begin};
}

}  // namespace verbena::cli
