#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "provider/software/instruments/check/range_index.hpp"
#include "provider/software/instruments/stacks.hpp"
#include "provider/software/memory/registration.hpp"

namespace verbena::software::check {

/// Orders what the checker has seen.
using Moment = std::uint64_t;

struct Region {
  const Registration* registration;  // It only tells apart two that have the same key.
  const void* domain;
  std::uint32_t key;
  std::uint64_t address;  // What requests call its first byte.
  AddressRange memory;
  const Stack* registered_at;
  const Stack* deregistered_at = nullptr;
  Moment deregistered = 0;
  RangeIndex<Region>::Entry entry{};

  /// Where `element` is in this process. Empty unless the region covers it.
  [[nodiscard]] AddressRange locate(const detail::Sge& element) const noexcept {
    const std::uint64_t offset = element.address - address;
    if (offset > memory.size() || element.length > memory.size() - offset) {
      return {};
    }
    return {.start = memory.start + offset, .end = memory.start + offset + element.length};
  }
};

/// The regions of a process, and the latest of those that it has deregistered.
class Regions {
 public:
  void add(const Registration& registration, const void* domain, const Stack* place);
  void remove(const Registration& registration, const Stack* place, Moment now);

  /// The region that has the key of `element`, or null. Two domains may have drawn the same key, and then it
  /// prefers one that covers the element.
  [[nodiscard]] const Region* find(const detail::Sge& element) const noexcept;
  /// Region::locate() of that region, or empty.
  [[nodiscard]] AddressRange locate(const detail::Sge& element) noexcept {
    if (latest_ == nullptr || latest_->key != element.key || latest_->locate(element).size() == 0) {
      latest_ = find(element);
    }
    return latest_ != nullptr ? latest_->locate(element) : AddressRange();
  }
  [[nodiscard]] const Region* find_deregistered(std::uint32_t key) const noexcept;
  /// The one call that is thread-safe.
  [[nodiscard]] bool overlap(AddressRange range) const;

  [[nodiscard]] const auto& all() const noexcept { return by_key_; }
  /// What an adapter would have pinned. The kernel counts a page once for each region.
  [[nodiscard]] std::uint64_t pinned_bytes() const noexcept { return pinned_bytes_; }

 private:
  std::unordered_multimap<std::uint32_t, Region> by_key_;
  const Region* latest_ = nullptr;
  mutable std::mutex by_memory_mutex_;
  RangeIndex<Region> by_memory_;
  std::deque<Region> deregistered_;
  std::uint64_t pinned_bytes_ = 0;
};

/// Blocks that have been freed within regions, until the checker hears of them. free() cannot take the
/// checker's own lock, since it is also called as the last act of a thread. Thread-safe.
class FreedBlocks {
 public:
  struct Block {
    AddressRange range;
    const Stack* freed_at;
  };

  void add(Block block);
  [[nodiscard]] bool has_some() const noexcept { return has_some_.load(std::memory_order_relaxed); }
  std::vector<Block> take() noexcept;

 private:
  std::mutex mutex_;
  std::vector<Block> blocks_;
  std::atomic<bool> has_some_ = false;
};

/// The latest calls that have taken pages from under a region. Thread-safe, and it uses no heap, since an
/// allocator may be the caller.
class Unmappings {
 public:
  struct Call {
    AddressRange pages;
    std::uint64_t number;  // How many came before it.
    RawStack stack;
  };

  void add(AddressRange range) noexcept;
  /// The latest that took some of `range`, if it is still remembered.
  [[nodiscard]] std::optional<Call> find(AddressRange range) noexcept;
  [[nodiscard]] std::uint64_t count() const noexcept { return count_.load(std::memory_order_relaxed); }

 private:
  std::mutex mutex_;
  std::array<Call, 64> latest_{};
  std::atomic<std::uint64_t> count_ = 0;
};

}  // namespace verbena::software::check
