#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/address_space.hpp"

namespace verbena::software::check {

using base::AddressRange;

/// Empty if they do not overlap.
inline AddressRange common_part(AddressRange one, AddressRange other) noexcept {
  const AddressRange part{.start = std::max(one.start, other.start), .end = std::min(one.end, other.end)};
  return part.start < part.end ? part : AddressRange();
}

/// Ranges of addresses that may overlap, each with its owner. Requests come and go too fast for a tree or the
/// heap, so the owners keep the entries, and those are hashed.
///
/// They are grouped by the logarithm of their size. A group cuts the addresses into cells that are as long as
/// any of its ranges, and files a range under the cell where it starts.
template <typename Owner>
class RangeIndex {
 public:
  /// It stays in place while it is in an index.
  struct Entry {
    AddressRange range{};
    const Owner* owner = nullptr;
    RangeIndex* index = nullptr;  // Null while it is in none.
    Entry* next = nullptr;
    Entry** link = nullptr;  // What points to it.
  };

  /// `range` is not empty, and `entry` is in no index.
  [[gnu::always_inline]] void add(Entry& entry, AddressRange range, const Owner& owner) {
    const unsigned number = group_of(range);
    Group& group = groups_[number];
    if (group.size == group.most) [[unlikely]] {
      grow(group, number);
    }
    ++group.size;
    groups_in_use_ |= std::uint64_t{1} << number;
    entry.range = range;
    entry.owner = &owner;
    entry.index = this;
    group.file(entry, number);
  }

  /// Takes it out of whichever index it is in, and returns whether there was one.
  [[gnu::always_inline]] static bool remove(Entry& entry) noexcept {
    RangeIndex* const index = std::exchange(entry.index, nullptr);
    if (index == nullptr) {
      return false;
    }
    *entry.link = entry.next;
    if (entry.next != nullptr) {
      entry.next->link = entry.link;
    }
    if (const unsigned number = group_of(entry.range); --index->groups_[number].size == 0) {
      index->groups_in_use_ &= ~(std::uint64_t{1} << number);
    }
    return true;
  }

  [[nodiscard]] bool is_empty() const noexcept { return groups_in_use_ == 0; }

  /// An entry that overlaps `range`, and whose owner is wanted. Null if there is none.
  template <typename IsWanted>
  [[nodiscard]] const Entry* find(AddressRange range, IsWanted is_wanted) const {
    for (std::uint64_t left = range.size() != 0 ? groups_in_use_ : 0; left != 0; left &= left - 1) {
      const auto number = static_cast<unsigned>(std::countr_zero(left));
      const Group& group = groups_[number];
      const std::uintptr_t first = std::max<std::uintptr_t>(range.start >> number, 1) - 1;
      const std::uintptr_t cells = ((range.end - 1) >> number) - first + 1;
      const bool looks_at_all = cells >= group.most;
      for (std::uintptr_t step = looks_at_all ? group.most : cells; step-- != 0;) {
        for (const Entry* entry = group.buckets[looks_at_all ? step : group.bucket_of(first + step)];
             entry != nullptr; entry = entry->next) {
          if (entry->range.start < range.end && entry->range.end > range.start && is_wanted(*entry->owner)) {
            return entry;
          }
        }
      }
    }
    return nullptr;
  }
  [[nodiscard]] const Entry* find(AddressRange range) const {
    return find(range, [](const Owner& /*owner*/) { return true; });
  }

 private:
  struct Group {
    // Fibonacci hashing, since buffers often lie a power of two apart.
    [[nodiscard]] std::size_t bucket_of(std::uint64_t cell) const noexcept {
      return ((cell * 0x9e3779b97f4a7c15U) >> 32U) & (most - 1);
    }
    void file(Entry& entry, unsigned number) noexcept {
      entry.link = &buckets[bucket_of(entry.range.start >> number)];
      entry.next = std::exchange(*entry.link, &entry);
      if (entry.next != nullptr) {
        entry.next->link = &entry.next;
      }
    }

    std::vector<Entry*> buckets;
    std::uint32_t most = 0;  // As many as it has buckets, which is a power of two.
    std::uint32_t size = 0;
  };

  static unsigned group_of(AddressRange range) noexcept {
    return static_cast<unsigned>(std::bit_width(std::uint64_t{range.size()} - 1));
  }

  [[gnu::cold]] static void grow(Group& group, unsigned number) {
    const std::uint32_t most = std::max(2 * group.most, 16U);
    const std::vector<Entry*> before = std::exchange(group.buckets, std::vector<Entry*>(most));
    group.most = most;
    for (Entry* entry : before) {
      while (entry != nullptr) {
        group.file(*std::exchange(entry, entry->next), number);
      }
    }
  }

  std::uint64_t groups_in_use_ = 0;
  std::array<Group, 64> groups_;
};

}  // namespace verbena::software::check
