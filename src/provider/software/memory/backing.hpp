#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "base/address_space.hpp"
#include "base/pages.hpp"

namespace verbena::software {

/// The pages behind a region of the program's own memory.
///
/// An adapter pins such pages, so nothing that the program does to its mappings can harm it. This device
/// copies by address, and a plain copy would kill the process if the page had gone, or would touch whatever
/// has been mapped there since. So a region is *guarded* once there is any doubt about it. The kernel then
/// does its copies, and answers with an error where we would get a signal. Pages that are known to have gone
/// are *lost*, and stay out of reach for good.
class Backing {
 public:
  using Range = base::AddressRange;
  /// Orders the regions by the time at which they were registered.
  using Serial = std::uint64_t;

  /// `is_plain` is what the data path looks at. It is cleared when the region becomes guarded.
  Backing(std::span<std::byte> bytes, bool& is_plain);
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  ~Backing();

  /// Whether any of these bytes of the region is on a lost page. Needs a queue pair's lock.
  [[nodiscard]] bool has_lost(std::span<const std::byte> bytes) const noexcept;

  [[nodiscard]] bool is_guarded() const noexcept {
    return !std::atomic_ref(is_plain_).load(std::memory_order_relaxed);
  }

  // For whoever sees the program change its mappings. Once one of these has returned, no copy that it forbids
  // is under way. They use no heap, since an allocator may be the caller.

  /// The pages of `range` may soon refuse a copy.
  static void guard(Range range) noexcept;
  /// The pages of `range` go. Regions that were registered after `latest` have newer pages, and keep them.
  static void lose(Range range, Serial latest = UINT64_MAX) noexcept;
  /// The pages of `range` are emptied, which replaces them unless they are shared.
  static void lose_if_private(Range range) noexcept;
  /// The heap may have shrunk.
  static void lose_beyond_heap() noexcept;

  /// Whether a region has one of the pages of `range`. It uses no heap.
  static bool overlaps(Range range) noexcept;

  /// That of the latest region, or 0 if there has never been one.
  static Serial latest_serial() noexcept;

 private:
  struct Index;

  template <typename Change>
  static void change_overlapping(Range range, Change change) noexcept;
  /// Returns whether that is news.
  bool stop_plain_copies() noexcept;
  bool mark_lost(Range range) noexcept;

  const Range pages_;
  const base::MappingTraits traits_;
  bool& is_plain_;
  Serial serial_ = 0;

  // One bit for each page. It is mapped at the first loss, and published through the pointer. Should that
  // fail, all is lost.
  base::Pages lost_pages_;
  std::atomic<std::uint64_t*> lost_ = nullptr;
  std::atomic<bool> is_all_lost_ = false;
};

}  // namespace verbena::software
