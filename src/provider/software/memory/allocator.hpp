#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "provider/software/memory/arena.hpp"
#include "verbena/base/timeout.hpp"
#include "verbena/verbs/memory_options.hpp"

namespace verbena::software {

/// A peer's count of its direct copies: odd while it is in one.
using CopyMarker = std::atomic<std::uint64_t>;

/// A block that backs a region, and the peers that may write to it directly.
class Allocation {
 public:
  Allocation(Arena& arena, Access access, std::uint64_t token) noexcept
      : arena_(&arena), access_(access), token_(token) {}

  [[nodiscard]] const Arena& arena() const noexcept { return *arena_; }
  [[nodiscard]] const Arena::Block& block() const noexcept { return block_; }
  [[nodiscard]] std::uint64_t token() const noexcept { return token_; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept {
    return arena_->bytes().subspan(block_.offset, block_.size);
  }

  /// Called before a peer is told of the block. The marker must live for as long as that peer might copy.
  /// Thread-safe.
  void add_writer(const std::shared_ptr<const CopyMarker>& marker);
  /// Ends the peers' direct access. Returns false if one is still in the middle of a write at `deadline`.
  bool withdraw(Deadline deadline) noexcept;

 private:
  friend class Allocator;

  struct Writer {
    std::weak_ptr<const CopyMarker> marker;
    std::uint64_t seen = 0;
  };

  void revoke() noexcept;
  bool has_writer_in_mid_copy() noexcept;

  Arena* arena_;
  Access access_;
  std::uint64_t token_;
  Arena::Block block_;
  std::mutex mutex_;
  std::vector<Writer> writers_;
};

/// A protection domain's arenas: one series for each set of remote rights, so that a peer which maps an arena
/// gets no more rights than one of its keys gives. Thread-safe.
class Allocator {
 public:
  Allocation& allocate(std::size_t size, const AllocateOptions& options);
  /// An empty block, by whose cell a part of `whole` can be granted to peers and withdrawn by itself. Null if
  /// the arena has no cell left.
  Allocation* allocate_grant(const Allocation& whole);
  /// Never waits. The block is set aside until every peer that was in mid-copy has moved on or gone.
  void free(Allocation& allocation) noexcept;

 private:
  Allocation& carve(std::size_t size, std::size_t alignment, Access rights);
  template <typename Take>
  Allocation* add(Arena& arena, Access rights, std::uint64_t token, Take take);
  void recycle(Allocation& allocation) noexcept;
  void recycle_what_is_safe() noexcept;

  std::mutex mutex_;
  std::map<Access, std::list<Arena>> series_;  // Each from the oldest to the newest.
  std::map<const Allocation*, std::unique_ptr<Allocation>> allocations_;
  std::vector<Allocation*> set_aside_;
};

}  // namespace verbena::software
