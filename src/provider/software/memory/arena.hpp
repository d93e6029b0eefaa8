#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/copy_on_fork.hpp"
#include "base/mapping.hpp"
#include "provider/software/tuning.hpp"

namespace verbena::software {

/// A word at the front of an arena, by which a peer that has mapped it checks that a block is still the one
/// it was told of. It holds the block's random token, and zero once that is freed. Cell 0 holds the arena's
/// own id.
using Cell = std::atomic<std::uint64_t>;

/// One shared file, carved into blocks. Free memory is all zeros. Not thread-safe.
class Arena {
 public:
  struct Block {
    std::size_t offset = 0;
    std::size_t size = 0;
    std::uint32_t cell = 0;
  };

  /// With room for `capacity` bytes of blocks.
  Arena(std::size_t capacity, bool peers_may_write);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { cell(0).store(0); }

  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
  /// Empty if it cannot be shared.
  [[nodiscard]] const base::Descriptor& file() const noexcept { return file_; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return mapping_.bytes(); }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  [[nodiscard]] bool peers_may_write() const noexcept { return peers_may_write_; }
  [[nodiscard]] bool is_empty() const noexcept { return blocks_ == 0; }
  [[nodiscard]] Cell& cell(std::uint32_t index) const noexcept {
    return reinterpret_cast<Cell*>(bytes().data())[index];
  }

  std::optional<Block> take(std::size_t size, std::size_t alignment);
  /// An empty block at the start of `block`.
  std::optional<Block> take_cell_for(const Block& block) noexcept;
  /// Gives its pages back to the system, unless it is small: give_back() sees to those. Thread-safe.
  void zero(const Block& block) const noexcept;
  /// The caller has zeroed it.
  void give_back(const Block& block);

 private:
  [[nodiscard]] bool has_cell() const noexcept {
    return !free_cells_.empty() || first_unused_cell_ != cell_count_;
  }
  std::uint32_t take_cell() noexcept;
  void stop_keeping(Block& kept) const noexcept;
  void add_gap(std::size_t offset, std::size_t size);
  void remove_gap(std::size_t offset, std::size_t size) noexcept;

  std::uint64_t id_;
  std::size_t capacity_;
  bool peers_may_write_;
  std::uint32_t cell_count_;
  base::Descriptor file_;
  base::Mapping mapping_;
  std::optional<base::CopyOnFork> copy_on_fork_;

  std::map<std::size_t, std::size_t> gaps_by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> gaps_by_size_;
  std::vector<std::uint32_t> free_cells_;
  std::uint32_t first_unused_cell_ = 1;
  std::size_t blocks_ = 0;
  std::array<Block, tuning::blocks_kept_with_pages> kept_{};  // Free, but with pages. The oldest is first.
};

}  // namespace verbena::software
