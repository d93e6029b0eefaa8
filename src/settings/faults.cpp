#include "settings/faults.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <limits>
#include <tuple>
#include <utility>

#include "base/errors.hpp"
#include "settings/clause.hpp"

namespace verbena::settings {
namespace {

using namespace std::string_view_literals;

constexpr std::array fault_kinds{"fail"sv,      "error"sv,     "delay"sv, "drop"sv,   "disconnect"sv,
                                 "partition"sv, "port-down"sv, "fatal"sv, "remove"sv, "address-change"sv};

std::vector<std::string_view> keys_of(Fault::Kind kind) {
  constexpr std::array<std::string_view, fault_kinds.size()> keys{
      "call errno nth every chance after for program",
      "status delivered nth every chance after for opcode device peer program",
      "time jitter nth every chance after for opcode device peer program",
      "nth every chance after for opcode device peer program",
      "nth every chance after for opcode device peer program",
      "nth every chance after for opcode device peer program",
      "nth every chance after for opcode device program",
      "nth chance after opcode device program",
      "nth chance after opcode device program",
      "nth every chance after opcode device program"};
  return split(keys.at(static_cast<std::size_t>(kind)), ' ');
}

constexpr std::array failing_calls{
    "ibv_get_device_list"sv, "ibv_open_device"sv,   "ibv_alloc_pd"sv,
    "ibv_reg_mr"sv,          "ibv_rereg_mr"sv,      "ibv_alloc_mw"sv,
    "ibv_create_ah"sv,       "ibv_create_cq"sv,     "ibv_create_comp_channel"sv,
    "ibv_create_cq_ex"sv,    "ibv_resize_cq"sv,     "ibv_create_qp"sv,
    "ibv_create_qp_ex"sv,    "ibv_modify_qp"sv,     "ibv_create_srq"sv,
    "ibv_modify_srq"sv,      "rdma_create_id"sv,    "rdma_create_event_channel"sv,
    "rdma_bind_addr"sv,      "rdma_resolve_addr"sv, "rdma_resolve_route"sv,
    "rdma_create_qp"sv,      "rdma_listen"sv,       "rdma_connect"sv,
    "rdma_accept"sv};

constexpr std::array failing_numbers{
    ENOMEM, EINVAL, EAGAIN,    EBUSY,  EPERM,      EACCES,     EFAULT,        EIO,         ENODEV,
    ENOSPC, EMFILE, ETIMEDOUT, ENOENT, EOPNOTSUPP, EADDRINUSE, EADDRNOTAVAIL, ENETUNREACH, EHOSTUNREACH};

/// Those with which a request of a send queue can be the first to fail.
constexpr std::array failing_statuses{
    CompletionStatus::retry_exceeded,         CompletionStatus::receiver_not_ready,
    CompletionStatus::local_length_error,     CompletionStatus::local_operation_error,
    CompletionStatus::local_protection_error, CompletionStatus::bad_response,
    CompletionStatus::remote_invalid_request, CompletionStatus::remote_access_error,
    CompletionStatus::remote_operation_error, CompletionStatus::fatal_error,
    CompletionStatus::response_timeout,       CompletionStatus::general_error};

constexpr std::array request_opcodes{Opcode::send, Opcode::write, Opcode::read, Opcode::compare_swap,
                                     Opcode::fetch_add};

template <typename Value, std::size_t count, typename Name>
Value choose_by_name(const Clause& clause, const Clause::Pair& pair, const std::array<Value, count>& values,
                     Name name_of) {
  std::array<std::string_view, count> names;
  std::ranges::transform(values, names.begin(), name_of);
  return values.at(clause.choose(pair.key, pair.value, names));
}

/// The number that `text` starts with, and its unit. Without one, the number is negative.
std::pair<double, std::string_view> quantity_in(const std::string& text) {
  double number = -1;
  const char* const end = text.data() + text.size();
  const char* const stop = std::from_chars(text.data(), end, number, std::chars_format::fixed).ptr;
  return {number, {stop, end}};
}

std::chrono::nanoseconds time_in(const Clause& clause, const Clause::Pair& pair) {
  constexpr std::array<std::pair<std::string_view, double>, 3> units{{{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}}};
  constexpr std::chrono::duration<double, std::nano> longest = std::chrono::hours(24);
  const auto [number, unit] = quantity_in(pair.value);
  for (const auto& [name, nanoseconds] : units) {
    if (unit == name && number >= 0 && number * nanoseconds <= longest.count()) {
      return std::chrono::nanoseconds(static_cast<std::int64_t>(number * nanoseconds));
    }
  }
  clause.refuse(fmt::format("{} is '{}', and must be a time of at most a day, such as 50us, 1.5ms or 2s",
                            pair.key, pair.value));
}

double chance_in(const Clause& clause, const Clause::Pair& pair) {
  const auto [percent, unit] = quantity_in(pair.value);
  if (unit == "%" && percent > 0 && percent <= 100) {
    return percent / 100;
  }
  clause.refuse(fmt::format("chance is '{}', and must be above 0% and at most 100%", pair.value));
}

SocketAddress peer_in(const Clause& clause, const Clause::Pair& pair) {
  const std::string& text = pair.value;
  const std::string host = text == "localhost" || text.starts_with("localhost:")
                               ? "127.0.0.1" + text.substr(std::string_view("localhost").size())
                               : text;
  for (const std::string& whole : {host, host + ":0", '[' + host + "]:0"}) {
    try {
      if (const SocketAddress address = SocketAddress::parse(whole); !address.is_wildcard()) {
        return address;
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next form may fit.
    }
  }
  clause.refuse(
      fmt::format("peer is '{}', and must be an IP address, as in 192.0.2.7 or 192.0.2.7:7471", text));
}

std::string_view value_of(const char* variable) {
  const char* const value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): read once.
  return value != nullptr ? value : "";
}

void set_key(Fault& fault, const Clause& clause, const Clause::Pair& pair) {
  constexpr std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
  const auto own_name = [](auto value) { return to_string(value); };
  if (pair.key == "call") {
    fault.call = failing_calls.at(clause.choose("call that can fail", pair.value, failing_calls));
  } else if (pair.key == "errno") {
    fault.error_number = choose_by_name(clause, pair, failing_numbers, ::strerrorname_np);
  } else if (pair.key == "status") {
    fault.status = choose_by_name(clause, pair, failing_statuses, own_name);
  } else if (pair.key == "opcode") {
    fault.opcode = choose_by_name(clause, pair, request_opcodes, own_name);
  } else if (pair.key == "time") {
    fault.time = time_in(clause, pair);
  } else if (pair.key == "jitter") {
    fault.jitter = time_in(clause, pair);
  } else if (pair.key == "after") {
    fault.after = time_in(clause, pair);
  } else if (pair.key == "for") {
    fault.duration = time_in(clause, pair);
  } else if (pair.key == "nth") {
    fault.nth = clause.number(pair, 1, most);
  } else if (pair.key == "every") {
    fault.every = clause.number(pair, 1, most);
  } else if (pair.key == "chance") {
    fault.chance = chance_in(clause, pair);
  } else if (pair.key == "peer") {
    fault.peer = peer_in(clause, pair);
  } else if (pair.key == "delivered") {
    constexpr std::array words{"no"sv, "false"sv, "0"sv, "yes"sv, "true"sv, "1"sv};
    fault.is_delivered = pair.value.empty() || clause.choose("value of delivered", pair.value, words) >= 3;
  } else if (pair.value.empty() || pair.value.find('/') != std::string::npos) {
    clause.refuse(pair.key + " must be a name, without a folder");
  } else {
    (pair.key == "device" ? fault.device : fault.program) = pair.value;
  }
}

}  // namespace

Fault parse_fault(std::string_view text) {
  const Clause clause("fault", text);
  Fault fault;
  std::string kind = clause.kind();
  std::ranges::replace(kind, '_', '-');
  fault.kind = static_cast<Fault::Kind>(clause.choose("kind", kind, fault_kinds));
  fault.text = text;
  for (const Clause::Pair& pair : clause.pairs()) {
    std::ignore = clause.choose("key of " + clause.kind(), pair.key, keys_of(fault.kind));
    set_key(fault, clause, pair);
  }
  if (fault.kind == Fault::Kind::fail && fault.call.empty()) {
    clause.refuse("it needs a call, as in call=ibv_reg_mr");
  }
  if (fault.kind == Fault::Kind::delay && (fault.time + fault.jitter).count() == 0) {
    clause.refuse("it needs a time, as in time=1ms");
  }
  if (fault.is_delivered && fault.status != CompletionStatus::retry_exceeded) {
    clause.refuse("delivered stands for a lost acknowledgement, so the status can only be retry_exceeded");
  }
  if (fault.duration == std::chrono::nanoseconds(0)) {
    clause.refuse("with for=0 it could never fire");
  }
  if (fault.nth && fault.every != 1) {
    clause.refuse("nth and every do not go together");
  }
  return fault;
}

std::vector<Fault> parse_faults(std::string_view clauses) {
  std::vector<Fault> faults;
  std::ranges::transform(split(clauses, clause_separator), std::back_inserter(faults), parse_fault);
  return faults;
}

FaultPlan FaultPlan::from_environment(std::string_view program) {
  const std::string_view seed = value_of(seed_variable);
  FaultPlan plan{.faults = parse_faults(value_of(faults_variable)),
                 .seed = seed.empty() ? 0 : parse_seed(seed)};
  std::erase_if(plan.faults,
                [&](const Fault& fault) { return !fault.program.empty() && fault.program != program; });
  return plan;
}

std::uint64_t parse_seed(std::string_view text) {
  return Clause("seed", text)
      .number({.key = "it", .value = std::string(text)}, 0, std::numeric_limits<std::uint64_t>::max());
}

}  // namespace verbena::settings
