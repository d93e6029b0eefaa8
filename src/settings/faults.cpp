#include "settings/faults.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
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

constexpr std::array fault_kinds{"fail"sv, "error"sv, "delay"sv, "partition"sv};

std::vector<std::string_view> keys_of(Fault::Kind kind) {
  switch (kind) {
    case Fault::Kind::fail:
      return {"call", "errno", "nth", "every", "chance", "after", "for", "program"};
    case Fault::Kind::error:
      return {"status", "nth", "every", "chance", "after", "for", "opcode", "program"};
    case Fault::Kind::delay:
      return {"time", "jitter", "nth", "every", "chance", "after", "for", "opcode", "program"};
    case Fault::Kind::partition:
      break;
  }
  return {"after", "for", "program"};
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
  } else if (pair.value.empty() || pair.value.find('/') != std::string::npos) {
    clause.refuse("program must be a name, without its folder");
  } else {
    fault.program = pair.value;
  }
}

}  // namespace

Fault parse_fault(std::string_view text) {
  const Clause clause("fault", text);
  Fault fault;
  fault.kind = static_cast<Fault::Kind>(clause.choose("kind", clause.kind(), fault_kinds));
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

std::uint64_t parse_seed(std::string_view text) {
  return Clause("seed", text)
      .number({.key = "it", .value = std::string(text)}, 0, std::numeric_limits<std::uint64_t>::max());
}

}  // namespace verbena::settings
