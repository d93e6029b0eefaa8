#include "support/scale.hpp"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <random>
#include <thread>

// Each sanitizer's runtime defines one of these, whichever compiler brought it.
extern "C" [[gnu::weak]] void __asan_init();
extern "C" [[gnu::weak]] void __tsan_init();

namespace verbena::test {

bool under_thread_sanitizer() { return &__tsan_init != nullptr; }

bool under_sanitizer() { return &__asan_init != nullptr || under_thread_sanitizer(); }

bool in_guest() { return environment_variable("VERBENA_TEST_GUEST").has_value(); }

std::size_t scaled(std::size_t count) {
  const std::size_t native_divisor = under_sanitizer() ? 10 : 1;
  return std::max<std::size_t>(count / (in_guest() ? 50 : native_divisor), 1);
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): only peers get other values.
  if (value == nullptr || *value == '\0') {
    return std::nullopt;
  }
  return value;
}

std::uint64_t random_seed() {
  const auto given = environment_variable("VERBENA_TEST_SEED");
  const std::uint64_t seed = given ? std::stoull(*given) : std::random_device()();
  std::cout << "VERBENA_TEST_SEED=" << seed << '\n' << std::flush;
  return seed;
}

bool eventually(const std::function<bool()>& condition, Timeout timeout) {
  const Deadline deadline = timeout.deadline();
  while (!condition()) {
    if (Clock::now() >= deadline) {
      return false;
    }
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

}  // namespace verbena::test
