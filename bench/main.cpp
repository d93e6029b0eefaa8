#include <fmt/format.h>
#include <sched.h>

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "bench/plan.hpp"
#include "floors.hpp"
#include "partner.hpp"
#include "text.hpp"

namespace verbena::floors {
namespace {

struct Floor {
  std::string_view name;
  Measurement (*measure)(const Settings& settings);
  bool is_one_word = false;
};

constexpr std::array floor_table{
    Floor{"cache-line", cache_line, true},     Floor{"thread-wake", thread_wake, true},
    Floor{"bare-ring", bare_ring, true},       Floor{"memcpy", plain_memcpy},
    Floor{"rewritten-copy", rewritten_copy},   Floor{"busy-polled-tcp", busy_polled_tcp},
    Floor{"blocking-tcp", blocking_tcp},       Floor{"blocking-unix", blocking_unix},
    Floor{"kernel-write", kernel_write, true}, Floor{"kernel-read", kernel_read, true},
};

void measure_floor(const Floor& floor, const std::vector<std::string_view>& words) {
  const Settings settings{.size = floor.is_one_word ? cli::parse_size(words[1], 8, 8)
                                                    : cli::parse_size(words[1], 1, cli::Plan::max_size),
                          .duration = cli::parse_seconds(words[2]),
                          .own_cpu = cli::parse_number(words[3], 0, CPU_SETSIZE - 1),
                          .partner_cpu = cli::parse_number(words[4], 0, CPU_SETSIZE - 1)};
  pin_to(settings.own_cpu);
  const double rate = floor.measure(settings).messages_per_second();
  fmt::print("{{\"test\":\"{}\",\"size\":{},\"messages_per_second\":{}}}\n", floor.name, settings.size, rate);
}

void run(const std::vector<std::string_view>& words) {
  std::string names;
  for (const Floor& floor : floor_table) {
    if (words.size() == 5 && words[0] == floor.name) {
      measure_floor(floor, words);
      return;
    }
    names += fmt::format(" {}", floor.name);
  }
  throw std::invalid_argument("give FLOOR SIZE SECONDS CPU CPU, where FLOOR is one of" + names);
}

}  // namespace
}  // namespace verbena::floors

int main(int argc, char** argv) {
  try {
    verbena::floors::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "verbena_floor: {}\n", error.what());
    return 1;
  }
}
