#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <string_view>

#include "hardware/double/double.hpp"

namespace verbena::test::adapter {
namespace {

struct Switch {
  Habit habit;
  std::string_view name;
  std::string_view driver;
};

// The last four stand alone, since they change the device's vendor or kind. verbena then drops what it does
// for rxe or siw.
constexpr std::array switches{
    Switch{Habit::scatter_to_completion, "scatter_to_completion", "mlx5"},
    Switch{Habit::huge_empty_element, "huge_empty_element", "mlx5"},
    Switch{Habit::late_last_wqe, "late_last_wqe", "mlx5"},
    Switch{Habit::message_limit, "message_limit", "mlx5"},
    Switch{Habit::send_queue_blocks, "send_queue_blocks", "mlx5"},
    Switch{Habit::sender_immediate, "sender_immediate", "mlx5"},
    Switch{Habit::first_element, "first_element", "irdma"},
    Switch{Habit::one_request_depth, "one_request_depth", "irdma"},
    Switch{Habit::hidden_read, "hidden_read", "cxgb4"},
    Switch{Habit::no_null_elements, "no_null_elements", "cxgb4"},
    Switch{Habit::no_errno, "no_errno", "bnxt_re"},
    Switch{Habit::swapped_refusal, "swapped_refusal", {}},
    Switch{Habit::unfenced_writes, "unfenced_writes", {}},
    Switch{Habit::one_inline_element, "one_inline_element", {}},
    Switch{Habit::no_connections, "no_connections", {}},
};

constexpr std::uint32_t bit(Habit habit) { return 1U << static_cast<unsigned>(habit); }

std::uint32_t read_habits() {
  const char* setting = std::getenv("VERBENA_TEST_HABITS");  // NOLINT(concurrency-mt-unsafe): only read.
  std::istringstream list(setting != nullptr ? setting : "");
  std::uint32_t habits = 0;
  for (std::string word; std::getline(list, word, ',');) {
    std::uint32_t named = 0;
    for (const Switch& each : switches) {
      named |= word == each.name || word == each.driver ? bit(each.habit) : 0;
    }
    if (named == 0) {
      static_cast<void>(std::fputs(("VERBENA_TEST_HABITS: '" + word + "' is unknown\n").c_str(), stderr));
      std::abort();
    }
    habits |= named;
  }
  return habits;
}

}  // namespace

bool has(Habit habit) {
  static const std::uint32_t habits = read_habits();
  return (habits & bit(habit)) != 0;
}

}  // namespace verbena::test::adapter
