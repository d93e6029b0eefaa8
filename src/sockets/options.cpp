#include "sockets/options.hpp"

#include <algorithm>
#include <optional>

#include "base/errors.hpp"

namespace verbena {
namespace sockets {
namespace {

constexpr std::int64_t smallest_buffer = 1 << 10;
constexpr std::int64_t default_buffer = 256 << 10;
constexpr std::int64_t largest_buffer = 256 << 20;

struct OptionRule {
  std::string_view name;
  std::int64_t initial;
  std::int64_t least;
  std::optional<Progress> fixed_from;
};

/// In the order of SocketOptionId.
constexpr std::array<OptionRule, Options::count> option_rules{{
    {"send_queue_size", 384, 1, Progress::committed},
    {"receive_queue_size", 384, 1, Progress::committed},
    {"inline_size", 64, 0, Progress::committed},
    {"send_buffer_size", default_buffer, 1, Progress::committed},
    {"receive_buffer_size", default_buffer, 1, Progress::committed},
    {"reuse_address", 1, 0, Progress::bound},
    {"no_delay", 0, 0, std::nullopt},
    {"keepalive", 10'000, 0, Progress::bound},
    {"linger", 10'000, 0, std::nullopt},
    {"crc", 1, 0, Progress::bound},
}};

/// Those that a server lacks come last.
constexpr std::array<SocketOptionId, Options::count> all_options{SocketOptionId::send_queue_size,
                                                                 SocketOptionId::receive_queue_size,
                                                                 SocketOptionId::inline_size,
                                                                 SocketOptionId::send_buffer_size,
                                                                 SocketOptionId::receive_buffer_size,
                                                                 SocketOptionId::reuse_address,
                                                                 SocketOptionId::keepalive,
                                                                 SocketOptionId::crc,
                                                                 SocketOptionId::no_delay,
                                                                 SocketOptionId::linger};

}  // namespace

std::span<const SocketOptionId> client_options() noexcept { return all_options; }
std::span<const SocketOptionId> server_options() noexcept {
  return {all_options.begin(), std::ranges::find(all_options, SocketOptionId::no_delay)};
}

Options::Options() noexcept { std::ranges::transform(option_rules, values_.begin(), &OptionRule::initial); }

void Options::set(SocketOptionId id, std::int64_t value, Progress progress) {
  const OptionRule& rule = option_rules.at(static_cast<std::size_t>(id));
  const std::string operation = fmt::format("set the socket option {}", rule.name);
  if (value < rule.least) {
    base::fail(Errc::invalid_argument, operation, "the value is {}, but must be at least {}", value,
               rule.least);
  }
  if (rule.fixed_from && progress >= *rule.fixed_from) {
    throw Error(Errc::invalid_state, operation, "it is too late to change it",
                "set it before bind() and connect(), or on the listening socket");
  }
  if (id == SocketOptionId::send_buffer_size || id == SocketOptionId::receive_buffer_size) {
    value = std::clamp(value, smallest_buffer, largest_buffer);
  }
  values_[static_cast<std::size_t>(id)] = value;
  is_linger_set_ |= id == SocketOptionId::linger;
}

}  // namespace sockets

std::string_view to_string(SocketOptionId id) noexcept {
  const auto index = static_cast<std::size_t>(id);
  return index < sockets::option_rules.size() ? sockets::option_rules[index].name : "unknown";
}

}  // namespace verbena
