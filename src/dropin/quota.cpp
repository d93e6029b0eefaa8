#include "dropin/quota.hpp"

#include <array>
#include <map>
#include <vector>

#include "dropin/boundary.hpp"

namespace verbena::dropin {
namespace {

#define VERBENA_LIMIT(name) std::pair(#name, &settings::AdapterLimits::name)
/// In the order of Counted.
constexpr std::array counted_limits{VERBENA_LIMIT(max_qp),        VERBENA_LIMIT(max_cq),
                                    VERBENA_LIMIT(max_mr),        VERBENA_LIMIT(max_pd),
                                    VERBENA_LIMIT(max_mw),        VERBENA_LIMIT(max_ah),
                                    VERBENA_LIMIT(max_srq),       VERBENA_LIMIT(max_res_rd_atom),
                                    VERBENA_LIMIT(max_mcast_grp), VERBENA_LIMIT(max_total_mcast_qp_attach)};
#undef VERBENA_LIMIT

struct Usage {
  static Usage& of(const Adapter& adapter) {
    struct All {
      std::vector<Usage> adapters{Adapter::all().size()};
    };
    return base::per_process<All>().adapters[adapter.index];
  }

  std::array<std::atomic<std::uint64_t>, counted_limits.size()> used{};
  std::map<software::Gid, std::weak_ptr<Share>> groups;  // The device's lock guards it.
};

/// All the members of a group hold its one share, and so count themselves.
std::shared_ptr<Share> share_of_group(const Adapter& adapter, const software::Gid& gid) {
  auto& groups = Usage::of(adapter).groups;
  std::erase_if(groups, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Share>& known = groups[gid];
  if (const std::uint64_t most = adapter.limits().max_mcast_qp_attach;
      static_cast<std::uint64_t>(known.use_count()) >= most) {
    decline(ENOMEM, "max_mcast_qp_attach is {}, and the group has that many queue pairs", most);
  }
  std::shared_ptr<Share> group = known.lock();
  if (!group) {
    known = group = std::make_shared<Share>(adapter, Counted::mcast_grp);
  }
  return group;
}

}  // namespace

Share::Share(const Adapter& adapter, Counted what, std::uint64_t amount, const Share& replaced) {
  const auto& [name, field] = counted_limits.at(static_cast<std::size_t>(what));
  const std::uint64_t limit = adapter.limits().*field;
  const std::uint64_t freed = replaced.used_ ? replaced.used_.get_deleter().amount : 0;
  std::atomic<std::uint64_t>& used = Usage::of(adapter).used.at(static_cast<std::size_t>(what));
  std::uint64_t before = used.load();
  do {
    if (before - freed + amount > limit) {
      decline(ENOMEM, "{} is {}, and {} are in use", name, limit, before - freed);
    }
  } while (!used.compare_exchange_weak(before, before + amount));
  used_ = {&used, GiveBack{amount}};
}

GroupMembership::GroupMembership(const Adapter& adapter, const software::Gid& group, std::uint32_t queue_pair)
    : group_(share_of_group(adapter, group)),
      attachment_(adapter, Counted::total_mcast_qp_attach),
      membership_(group, queue_pair) {}

}  // namespace verbena::dropin
