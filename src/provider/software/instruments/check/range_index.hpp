#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <vector>

#include "base/address_space.hpp"

namespace verbena::software::check {

using base::AddressRange;

/// Empty if they do not overlap.
inline AddressRange common_part(AddressRange one, AddressRange other) noexcept {
  const AddressRange part{.start = std::max(one.start, other.start), .end = std::min(one.end, other.end)};
  return part.start < part.end ? part : AddressRange();
}

/// Ranges of addresses that may overlap, each with its owner. They are grouped by the logarithm of their
/// size, so that those which overlap a range start within a known distance of it.
template <typename Owner>
class RangeIndex {
 public:
  struct Entry {
    AddressRange range;
    const Owner* owner;
  };
  using Group = std::multimap<std::uintptr_t, Entry>;
  using Handle = typename Group::iterator;

  /// `range` is not empty.
  Handle add(AddressRange range, const Owner& owner) {
    const unsigned group = group_of(range);
    groups_in_use_ |= std::uint64_t{1} << group;
    if (spare_.empty()) {
      return groups_[group].emplace(range.start, Entry{range, &owner});
    }
    auto node = std::move(spare_.back());
    spare_.pop_back();
    node.key() = range.start;
    node.mapped() = {range, &owner};
    return groups_[group].insert(std::move(node));
  }

  void remove(Handle handle) {
    const unsigned group = group_of(handle->second.range);
    spare_.push_back(groups_[group].extract(handle));
    if (groups_[group].empty()) {
      groups_in_use_ &= ~(std::uint64_t{1} << group);
    }
  }

  /// An entry that overlaps `range`, and whose owner is wanted. Null if there is none.
  template <typename IsWanted>
  [[nodiscard]] const Entry* find(AddressRange range, IsWanted is_wanted) const {
    for (std::uint64_t left = groups_in_use_; left != 0; left &= left - 1) {
      const auto number = static_cast<unsigned>(std::countr_zero(left));
      const std::uintptr_t longest = (std::uintptr_t{2} << number) - 1;
      const Group& group = groups_[number];
      for (auto entry = group.lower_bound(range.start - std::min(range.start, longest));
           entry != group.end() && entry->first < range.end; ++entry) {
        if (entry->second.range.end > range.start && is_wanted(*entry->second.owner)) {
          return &entry->second;
        }
      }
    }
    return nullptr;
  }
  [[nodiscard]] const Entry* find(AddressRange range) const {
    return find(range, [](const Owner& /*owner*/) { return true; });
  }

 private:
  static unsigned group_of(AddressRange range) noexcept {
    return 63U - static_cast<unsigned>(std::countl_zero(std::uint64_t{range.size()}));
  }

  std::array<Group, 64> groups_;
  std::uint64_t groups_in_use_ = 0;
  std::vector<typename Group::node_type> spare_;  // Requests come and go too fast for the heap.
};

}  // namespace verbena::software::check
