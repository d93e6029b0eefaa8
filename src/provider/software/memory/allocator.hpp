#pragma once

#include <sys/types.h>

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "provider/software/memory/arena.hpp"
#include "verbena/verbs/memory_options.hpp"

namespace verbena::software {

/// What a peer says of its direct copies.
struct CopyMarker {
  std::atomic<std::uint64_t> count;  // Odd while it is in one.
  std::atomic<pid_t> thread;         // That is writing to a lent block, or 0.
};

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

  /// Whether it stands for a part of another block, which stays in use after it. Such memory cannot be set
  /// aside, so a peer writes to it only under a base::Permit.
  [[nodiscard]] bool is_lent() const noexcept { return block_.size == 0; }

  /// Called before a peer is told of the block. The marker must live for as long as that peer might copy.
  /// Thread-safe.
  void add_writer(const std::shared_ptr<const CopyMarker>& marker, pid_t process);

 private:
  friend class Allocator;

  struct Writer {
    std::weak_ptr<const CopyMarker> marker;
    pid_t process = 0;
    std::uint64_t seen = 0;

    [[nodiscard]] bool is_in_same_copy() const noexcept;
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
  /// The block is set aside until every peer that was in mid-copy has moved on or gone. It waits only for a
  /// thread that is running in a write to a lent block.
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
