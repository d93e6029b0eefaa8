#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <thread>

#include "bench/timing.hpp"
#include "floors.hpp"
#include "partner.hpp"

namespace verbena::floors {
namespace {

// A thread that counts its wake-ups, on the core of the thread that starts it. Both last as long as the
// process.
const std::atomic<std::uint64_t>& count_wake_ups(int descriptor) {
  static std::atomic<std::uint64_t> count = 0;
  std::thread([descriptor] {
    for (eventfd_t value = 0; eventfd_read(descriptor, &value) == 0;) {
      ++count;
    }
  }).detach();
  return count;
}

}  // namespace

Measurement thread_wake(const Settings& settings) {
  const std::array signals{checked(eventfd(0, 0), "eventfd"), checked(eventfd(0, 0), "eventfd")};
  std::uint64_t rounds = 0;
  const auto await = [&rounds](const std::atomic<std::uint64_t>& count) {
    for (++rounds; count != rounds;) {
    }
  };
  const Partner partner(settings.partner_cpu, [&] {
    for (const auto& count = count_wake_ups(signals[1]);;) {
      await(count);
      checked(eventfd_write(signals[0], 1), "eventfd_write");
    }
  });
  const auto& count = count_wake_ups(signals[0]);
  return cli::time_latency(
      settings.duration, 2, [&] { checked(eventfd_write(signals[1], 1), "eventfd_write"); },
      [&] { await(count); });
}

}  // namespace verbena::floors
