#include "bench/table.hpp"

#include <fmt/format.h>

#include "console.hpp"
#include "text.hpp"

namespace verbena::cli {

void print_table_head(const Plan& plan, const Measurement& first) {
  std::string title = fmt::format("{} over {}", plan.test, to_string(first.transport));
  if (plan.memory == Memory::ordinary) {
    title += ", ordinary memory";
  }
  if (plan.chain > 1) {
    title += fmt::format(", chains of {}", plan.chain);
  }
  if (plan.idle_connections > 0) {
    title += fmt::format(", {} idle connections", plan.idle_connections);
  }
  if (plan.payload != Payload::untouched) {
    title += plan.payload == Payload::verified ? ", verified" : ", rewritten";
  }
  print_line(title);
  print_line(first.latency ? fmt::format("{:>10}{:>12}{:>12}{:>12}{:>12}{:>12}", "size", "mean us", "p50 us",
                                         "p99 us", "p99.9 us", "max us")
                           : fmt::format("{:>10}{:>16}{:>12}", "size", "messages/s", "MB/s"));
}

void print_table_row(const Plan& plan, const Measurement& measurement) {
  std::string row = fmt::format("{:>10}", format_size(plan.size));
  if (const auto& latency = measurement.latency) {
    for (const double time : {latency->mean, latency->p50, latency->p99, latency->p999, latency->max}) {
      row += fmt::format("{:>12.3f}", time / 1e3);
    }
  } else {
    const double rate = measurement.messages_per_second();
    row += fmt::format("{:>16.0f}{:>12.1f}", rate, rate * plan.size / 1e6);
  }
  print_line(row);
}

}  // namespace verbena::cli
