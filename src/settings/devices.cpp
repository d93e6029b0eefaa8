#include "settings/devices.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

#include <net/if.h>
#include <memory>
#include <set>
#include "base/descriptor.hpp"
#include "base/errors.hpp"
#include "settings/clause.hpp"

namespace verbena::settings {
namespace {

struct Limit {
  std::string_view key;
  std::uint64_t AdapterLimits::* field;
  std::uint64_t least;
};

#define VERBENA_LIMIT(name, least) \
  Limit { #name, &AdapterLimits::name, least }
constexpr std::array limit_table{
    VERBENA_LIMIT(mtu, 256),
    VERBENA_LIMIT(max_inline_data, 0),
    VERBENA_LIMIT(max_mr_size, 1),
    VERBENA_LIMIT(max_qp, 0),
    VERBENA_LIMIT(max_qp_wr, 1),
    VERBENA_LIMIT(max_sge, 1),
    VERBENA_LIMIT(max_sge_rd, 1),
    VERBENA_LIMIT(max_cq, 0),
    VERBENA_LIMIT(max_cqe, 1),
    VERBENA_LIMIT(max_mr, 0),
    VERBENA_LIMIT(max_pd, 1),
    VERBENA_LIMIT(max_qp_rd_atom, 0),
    VERBENA_LIMIT(max_res_rd_atom, 0),
    VERBENA_LIMIT(max_qp_init_rd_atom, 0),
    VERBENA_LIMIT(atomic_cap, 0),
    VERBENA_LIMIT(max_mw, 0),
    VERBENA_LIMIT(max_mcast_grp, 0),
    VERBENA_LIMIT(max_mcast_qp_attach, 0),
    VERBENA_LIMIT(max_total_mcast_qp_attach, 0),
    VERBENA_LIMIT(max_ah, 0),
    VERBENA_LIMIT(max_srq, 0),
    VERBENA_LIMIT(max_srq_wr, 1),
    VERBENA_LIMIT(max_srq_sge, 1),
};
#undef VERBENA_LIMIT

/// It becomes the name of a file.
std::string checked_name(const Clause& clause, const Clause::Pair& pair) {
  constexpr std::size_t longest = 63;
  const auto is_plain = [](unsigned char one) {
    return std::isalnum(one) != 0 || one == '_' || one == '-' || one == '.';
  };
  if (pair.value.empty() || pair.value.size() > longest || pair.value.starts_with('.') ||
      !std::ranges::all_of(pair.value, is_plain)) {
    clause.refuse(fmt::format("{} is '{}', and must be 1 to {} letters, digits, '_', '-' or '.'", pair.key,
                              pair.value, longest));
  }
  return pair.value;
}

std::string checked_interface(const Clause& clause, const Clause::Pair& pair) {
  const base::OpeningScope scope;
  const std::unique_ptr<struct if_nameindex, decltype(&::if_freenameindex)> list(::if_nameindex(),
                                                                                 &::if_freenameindex);
  if (!list) {
    base::throw_errno("list the network interfaces");
  }
  std::set<std::string_view> names;
  for (const struct if_nameindex* entry = list.get(); entry->if_index != 0; ++entry) {
    names.insert(entry->if_name);
  }
  if (!names.contains(pair.value)) {
    clause.refuse(
        fmt::format("'{}' is no network interface; there are: {}", pair.value, fmt::join(names, ", ")));
  }
  return pair.value;
}

AdapterLimits highest_limits(Adapter::Kind kind) noexcept {
  AdapterLimits limits;
  if (kind == Adapter::Kind::iwarp) {
    limits.max_sge_rd = 1;
    limits.atomic_cap = limits.max_ah = 0;
    limits.max_mcast_grp = limits.max_mcast_qp_attach = limits.max_total_mcast_qp_attach = 0;
  }
  return limits;
}

Adapter parse_device(const Clause& clause) {
  constexpr std::array<std::string_view, 3> kinds{"ib", "roce", "iwarp"};
  std::vector<std::string_view> keys{"name", "interface"};
  std::ranges::transform(limit_table, std::back_inserter(keys), &Limit::key);

  Adapter adapter{.kind = static_cast<Adapter::Kind>(clause.choose("kind of device", clause.kind(), kinds))};
  const AdapterLimits highest = highest_limits(adapter.kind);
  adapter.limits = highest;
  for (const Clause::Pair& pair : clause.pairs()) {
    if (const std::size_t key = clause.choose("key", pair.key, keys); key == 0) {
      adapter.name = checked_name(clause, pair);
    } else if (key == 1) {
      adapter.interface = checked_interface(clause, pair);
    } else {
      const Limit& limit = limit_table.at(key - 2);
      adapter.limits.*limit.field = clause.number(pair, limit.least, highest.*limit.field);
    }
  }
  if (!std::has_single_bit(adapter.limits.mtu)) {
    clause.refuse(fmt::format("mtu is {}; there are: 256, 512, 1024, 2048, 4096", adapter.limits.mtu));
  }
  adapter.limits.max_sge_rd = std::min(adapter.limits.max_sge_rd, adapter.limits.max_sge);
  return adapter;
}

}  // namespace

std::vector<Adapter> parse_devices(std::string_view text) {
  constexpr std::size_t most_devices = 16;
  std::vector<std::string_view> clauses = split(text, clause_separator);
  std::vector<Adapter> adapters;
  for (const std::string_view one : clauses.empty() ? std::vector<std::string_view>{"ib"} : clauses) {
    const Clause clause("device", one);
    Adapter adapter = parse_device(clause);
    adapter.name = adapter.name.empty() ? fmt::format("verbena{}", adapters.size()) : adapter.name;
    if (std::ranges::count(adapters, adapter.name, &Adapter::name) != 0) {
      clause.refuse(fmt::format("an earlier device is named {} too", adapter.name));
    }
    if (adapters.size() == most_devices) {
      clause.refuse(fmt::format("there can be {} devices at most", most_devices));
    }
    adapters.push_back(std::move(adapter));
  }
  return adapters;
}

}  // namespace verbena::settings
