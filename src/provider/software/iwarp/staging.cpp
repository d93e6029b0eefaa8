#include "provider/software/iwarp/staging.hpp"

#include <sched.h>

#include <array>
#include <atomic>
#include <tuple>
#include <utility>

#include "base/fork.hpp"

namespace verbena::software::iwarp {

struct Staging::Shelf {
  /// CPUs beyond these share places, which costs only speed.
  static constexpr std::size_t places = 16;

  struct alignas(base::cache_line) Place {
    std::atomic<Block*> block = nullptr;
  };

  static Shelf& of(Direction direction, std::size_t size) {
    Shelf& shelf = base::per_process<std::array<Shelf, 2>>().at(static_cast<std::size_t>(direction));
    for (Place& place : shelf.by_cpu) {
      if (Block* none = nullptr; place.block.load() == nullptr) {
        auto block = std::make_unique<Block>(size);
        if (place.block.compare_exchange_strong(none, block.get())) {
          std::ignore = block.release();  // The shelf lasts as long as the process.
        }
      }
    }
    return shelf;
  }

  std::array<Place, places> by_cpu{};
  std::atomic<std::size_t> active_links = 0;
};

Staging::Staging(Direction direction, std::size_t size)
    : shelf_(Shelf::of(direction, size)), block_(std::make_unique<Block>(size)) {}

// The exchange orders the last holder's use of the block before the next one's.
void Staging::trade(std::size_t cpu) noexcept {
  block_.reset(
      shelf_.by_cpu[cpu % Shelf::places].block.exchange(block_.release(), std::memory_order_acq_rel));
}

void Staging::begin_holding() noexcept {
  trade(static_cast<std::size_t>(::sched_getcpu()));
  is_held_ = block_->is_resident = true;
  if (!std::exchange(is_active_, true)) {
    ++shelf_.active_links;
  }
}

void Staging::release() noexcept {
  if (std::exchange(is_held_, false)) {
    trade(static_cast<std::size_t>(::sched_getcpu()));
  }
}

void Staging::trim() noexcept {
  release();
  block_->discard();
  if (std::exchange(is_active_, false) && --shelf_.active_links == 0) {
    for (std::size_t cpu = 0; cpu < Shelf::places; ++cpu) {
      trade(cpu);
      block_->discard();
    }
  }
}

void Staging::Block::discard() noexcept {
  if (std::exchange(is_resident, false)) {
    base::advise_pages(pages.bytes().data(), pages.bytes().size(), MADV_DONTNEED);
  }
}

}  // namespace verbena::software::iwarp
