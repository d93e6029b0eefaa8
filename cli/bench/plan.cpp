#include "bench/plan.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "text.hpp"
#include "wire.hpp"

namespace verbena::cli {
namespace {

constexpr std::string_view plan_greeting = "vbench/1";
constexpr std::size_t test_name_size = 12;

template <typename Number>
Number read_field(WireReader& reader, const char* name, Number least, Number most) {
  const auto value = reader.number<Number>();
  if (value < least || value > most) {
    throw ProtocolError(fmt::format("the client's {} is {}, outside {} to {}", name, value, least, most));
  }
  return value;
}

template <typename Enum>
Enum read_choice(WireReader& reader, const char* name, Enum last) {
  return static_cast<Enum>(read_field<std::uint8_t>(reader, name, 0, static_cast<std::uint8_t>(last)));
}

}  // namespace

std::uint32_t Plan::burst() const {
  // Enough bytes to cover a round trip, but no more than stay in cache when they are touched.
  const std::uint32_t bytes = payload == Payload::untouched ? 2U << 20U : 256U << 10U;
  return std::max(std::min(bytes / size, max_chain) / chain, 1U) * chain;
}

std::uint32_t Plan::slots() const {
  return is_latency() || payload == Payload::untouched ? 1 : bursts * burst();
}

std::vector<std::byte> Plan::encode() const {
  std::string name = test;
  name.resize(test_name_size);
  return WireWriter()
      .text(plan_greeting)
      .text(name)
      .number(size)
      .number(chain)
      .number(idle_connections)
      .number(static_cast<std::uint32_t>(duration.count()))
      .number(static_cast<std::uint8_t>(memory))
      .number(static_cast<std::uint8_t>(payload))
      .number(static_cast<std::uint8_t>(wait))
      .number(static_cast<std::uint8_t>(last))
      .finish();
}

Plan Plan::decode(std::span<const std::byte> bytes) {
  WireReader reader(bytes);
  if (bytes.size() < encoded_size || reader.text(plan_greeting.size()) != plan_greeting) {
    throw ProtocolError("this listener serves only `verbena bench`, of its own version");
  }
  const std::string_view name = reader.text(test_name_size);
  constexpr std::uint32_t day_in_milliseconds = 86'400'000;
  return {.test = std::string(name.substr(0, name.find('\0'))),
          .size = read_field(reader, "size", 1U, max_size),
          .chain = read_field(reader, "chain", 1U, max_chain),
          .idle_connections = read_field(reader, "number of idle connections", 0U, max_idle_connections),
          .duration = std::chrono::milliseconds(read_field(reader, "duration", 1U, day_in_milliseconds)),
          .memory = read_choice(reader, "kind of memory", Memory::ordinary),
          .payload = read_choice(reader, "kind of payload", Payload::verified),
          .wait = read_choice(reader, "way to wait", WaitMode::sleep),
          .last = read_choice(reader, "end mark", true)};
}

Plan Admission::admit(std::span<const std::byte> request) const {
  Plan plan = Plan::decode(request);
  if (plan.test != test.substr(0, test_name_size)) {
    throw ProtocolError(fmt::format("the listener runs {}, not {}", test, printable(plan.test)));
  }
  plan.test = test;
  if (plan.footprint() > max_memory) {
    throw ProtocolError(fmt::format("the test needs {} of memory, and the listener's --max-memory is {}",
                                    format_size(plan.footprint()), format_size(max_memory)));
  }
  if (plan.idle_connections > max_idle_connections) {
    throw ProtocolError(
        fmt::format("the listener's --idle-connections allows only {}", max_idle_connections));
  }
  return plan;
}

}  // namespace verbena::cli
