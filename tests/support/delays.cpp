#include "support/delays.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <ctime>
#include <random>

#include "support/scale.hpp"

namespace verbena::test {
namespace {

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): the hooks take no context.
constinit std::uint64_t sites_per_pick = 0;
constinit std::uint64_t salt = 0;
constinit std::array<std::atomic<std::uint32_t>, 1U << 16U> visits{};
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

std::uint64_t scramble(std::uint64_t value) {
  constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
  value *= golden_ratio;
  return ((value ^ (value >> 32U)) * golden_ratio) >> 24U;
}

void maybe_sleep(const void* site) {
  constexpr std::array<long, 8> microseconds{30, 30, 100, 300, 1000, 1000, 5000, 15'000};
  constexpr std::uint64_t certain_visits = 3;
  const std::uint64_t pick = scramble(reinterpret_cast<std::uintptr_t>(site) ^ salt);
  if (pick % sites_per_pick != 0) {
    return;
  }
  // A site sleeps ever more seldom, so that a hot loop does not use up the test's time.
  const std::uint64_t visit = ++visits[pick / sites_per_pick % visits.size()];
  const std::uint64_t chance = scramble(pick + visit);
  if (chance / microseconds.size() % visit < certain_visits) {
    const timespec pause{.tv_sec = 0, .tv_nsec = 1000 * microseconds[chance % microseconds.size()]};
    const int saved = errno;
    ::syscall(SYS_nanosleep, &pause, nullptr);  // The C library's call would be a cancellation point.
    errno = saved;
  }
}

}  // namespace

void start_random_delays() {
  salt = std::random_device()();
  sites_per_pick = std::stoull(environment_variable("VERBENA_TEST_DELAYS").value_or("0"));
}

// They replace the sanitizer runtime's weak ones, and ignore their arguments.
#define VERBENA_DELAY_HOOK(name)                   \
  extern "C" void __sanitizer_cov_trace_##name() { \
    if (sites_per_pick != 0) {                     \
      maybe_sleep(__builtin_return_address(0));    \
    }                                              \
  }
VERBENA_DELAY_HOOK(cmp1)
VERBENA_DELAY_HOOK(cmp4)
VERBENA_DELAY_HOOK(cmp8)
VERBENA_DELAY_HOOK(const_cmp1)
VERBENA_DELAY_HOOK(const_cmp4)
VERBENA_DELAY_HOOK(const_cmp8)
VERBENA_DELAY_HOOK(pc_indir)

}  // namespace verbena::test
