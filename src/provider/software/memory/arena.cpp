#include "provider/software/memory/arena.hpp"

#include <algorithm>
#include <utility>

#include "base/logging.hpp"
#include "base/pages.hpp"
#include "base/random.hpp"

namespace verbena::software {
namespace {

/// Cells take no memory until they are used, so there can be one for every small block.
constexpr std::size_t bytes_per_cell = 256;
constexpr std::size_t most_cells = std::size_t{1} << 20U;

bool is_worth_keeping(const Arena::Block& block) noexcept {
  return block.size >= base::page_size() && block.size <= tuning::largest_block_kept;
}

}  // namespace

Arena::Arena(std::size_t capacity, bool peers_may_write)
    : id_(base::random_nonzero<std::uint64_t>()),
      capacity_(base::round_up(capacity, base::page_size())),
      peers_may_write_(peers_may_write),
      cell_count_(static_cast<std::uint32_t>(std::min(capacity_ / bytes_per_cell, most_cells))) {
  const std::size_t directory = base::round_up(cell_count_ * sizeof(Cell), base::page_size());
  try {
    file_ = base::create_shared_file("verbena-arena", directory + capacity_);
  } catch (const Error& error) {
    base::log(LogLevel::warning, "{}; peers on this host will reach this memory with two copies",
              error.what());
  }
  mapping_ = file_ ? base::Mapping::of_file(file_, directory + capacity_, true)
                   : base::Mapping::without_file(directory + capacity_);
  if (file_) {
    copy_on_fork_.emplace(file_, bytes());
  }
  add_gap(directory, capacity_);
  cell(0).store(id_);
}

void Arena::add_gap(std::size_t offset, std::size_t size) {
  if (size != 0) {
    gaps_by_size_.emplace(size, offset);
    gaps_by_offset_.emplace(offset, size);
  }
}

void Arena::remove_gap(std::size_t offset, std::size_t size) noexcept {
  gaps_by_size_.erase({size, offset});
  gaps_by_offset_.erase(offset);
}

std::optional<Arena::Block> Arena::take(std::size_t size, std::size_t alignment) {
  if (!has_cell()) {
    return std::nullopt;
  }
  const auto base = reinterpret_cast<std::uintptr_t>(bytes().data());
  // The tightest gap if its alignment allows, or else one that fits however it is aligned.
  for (const std::size_t wanted : {size, size + alignment - base::cache_line}) {
    const auto gap = gaps_by_size_.lower_bound({wanted, 0});
    if (gap == gaps_by_size_.end()) {
      break;
    }
    const auto [gap_size, gap_offset] = *gap;
    const std::size_t offset = base::round_up(base + gap_offset, alignment) - base;
    if (offset + size > gap_offset + gap_size) {
      continue;
    }
    remove_gap(gap_offset, gap_size);
    add_gap(gap_offset, offset - gap_offset);
    add_gap(offset + size, gap_offset + gap_size - offset - size);
    for (Block& kept : kept_) {
      if (offset <= kept.offset && kept.offset + kept.size <= offset + size) {
        kept = {};
      } else if (kept.offset < offset + size && offset < kept.offset + kept.size) {
        stop_keeping(kept);
      }
    }
    return Block{.offset = offset, .size = size, .cell = take_cell()};
  }
  return std::nullopt;
}

std::optional<Arena::Block> Arena::take_cell_for(const Block& block) noexcept {
  return has_cell() ? std::optional(Block{.offset = block.offset, .size = 0, .cell = take_cell()})
                    : std::nullopt;
}

std::uint32_t Arena::take_cell() noexcept {
  ++blocks_;
  if (free_cells_.empty()) {
    return first_unused_cell_++;
  }
  const std::uint32_t cell = free_cells_.back();
  free_cells_.pop_back();
  return cell;
}

void Arena::zero(const Block& block) const noexcept {
  if (is_worth_keeping(block)) {
    std::ranges::fill(bytes().subspan(block.offset, block.size), std::byte{0});
  } else {
    mapping_.release_pages(block.offset, block.size);
  }
}

void Arena::stop_keeping(Block& kept) const noexcept {
  mapping_.release_pages(kept.offset, std::exchange(kept.size, 0));
}

void Arena::give_back(const Block& block) {
  if (is_worth_keeping(block)) {
    auto* place = std::ranges::find(kept_, 0U, &Block::size);
    if (place == kept_.end()) {
      stop_keeping(*(place = kept_.begin()));
    }
    *place = block;
    std::rotate(place, place + 1, kept_.end());
  }
  --blocks_;
  free_cells_.push_back(block.cell);
  std::size_t start = block.offset;
  std::size_t end = block.offset + block.size;
  if (const auto after = gaps_by_offset_.find(end); after != gaps_by_offset_.end()) {
    end += after->second;
    remove_gap(after->first, after->second);
  }
  if (auto before = gaps_by_offset_.lower_bound(start); before != gaps_by_offset_.begin()) {
    if (const auto [offset, size] = *--before; offset + size == start) {
      start = offset;
      remove_gap(offset, size);
    }
  }
  add_gap(start, end - start);
}

}  // namespace verbena::software
