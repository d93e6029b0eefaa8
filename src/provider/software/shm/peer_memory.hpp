#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "provider/software/barriers.hpp"
#include "provider/software/key_table.hpp"
#include "provider/software/shm/layout.hpp"
#include "provider/software/shm/messages.hpp"

namespace verbena::software::shm {

/// One of a peer's arenas. All the connections of a process share one mapping of it.
struct MappedArena {
  std::uint64_t id = 0;
  bool writable = false;
  Mapping mapping;

  [[nodiscard]] const Cell* cell(std::uint32_t index) const noexcept {
    return index < mapping.bytes().size() / sizeof(Cell)
               ? reinterpret_cast<const Cell*>(mapping.bytes().data()) + index
               : nullptr;
  }
  [[nodiscard]] bool contains(std::uint64_t offset, std::uint64_t size) const noexcept {
    return offset <= mapping.bytes().size() && size <= mapping.bytes().size() - offset;
  }
};

/// A block of the peer's, which is there for as long as its cell holds its token.
struct PeerBlock {
  std::byte* start = nullptr;
  const Cell* cell = nullptr;
  std::uint64_t token = 0;

  [[nodiscard]] bool is_live() const noexcept { return cell->load() == token; }
};

/// A key of the peer's that this end can use directly.
struct Grant {
  Registration registration;
  PeerBlock block;
  std::shared_ptr<const MappedArena> arena;
};

/// The peer's allocated memory, as far as it has been offered and mapped.
class PeerMemory {
 public:
  enum class Copy : std::uint8_t {
    done,
    not_started,  ///< The block was gone, or the peer had stopped.
    spoilt,       ///< That happened during the copy.
  };

  PeerMemory(CopyMarker& marker, const Status& peer) noexcept : marker_(&marker), peer_(&peer) {}

  /// Maps the arena, if it can. Returns whether that is news to the peer.
  bool take_offer(const Offer& offer, const base::Descriptor& file);

  const Grant* find(std::uint32_t key) noexcept {
    if (latest_ == nullptr || latest_->registration.key != key) [[unlikely]] {
      const auto found = grants_.find(key);
      if (found == grants_.end()) {
        return nullptr;
      }
      latest_ = &found->second;
    }
    return latest_;
  }

  /// Where a pulled piece is. Its start is null if the arena has gone.
  [[nodiscard]] PeerBlock locate(const Pull& pull) const;

  /// Runs `copy`, which touches `block`, so that the peer can tell when this end is out of its memory.
  ///
  /// The peer clears the cell or changes its state, and then reads the marker. We make the marker odd, and
  /// then read those. All four are sequentially consistent, so a copy that starts is one that the peer knows
  /// of.
  template <typename Function>
  Copy copy(const PeerBlock& block, Function&& copy) noexcept {
    marker_->store(++copies_);
    Copy result = Copy::not_started;
    if (is_open(block)) [[likely]] {
      std::forward<Function>(copy)();
      acquire_fence();  // What we read must not be from after the second check.
      result = is_open(block) ? Copy::done : Copy::spoilt;
    }
    marker_->store(++copies_, std::memory_order_release);
    return result;
  }

  [[nodiscard]] bool peer_is_running() const noexcept { return peer_->state.load() == EndState::running; }

 private:
  [[nodiscard]] bool is_open(const PeerBlock& block) const noexcept {
    return block.is_live() && peer_is_running();
  }
  void forget_what_is_gone();
  void add_grant(const Offer& offer, const std::shared_ptr<const MappedArena>& arena);

  CopyMarker* marker_;
  const Status* peer_;
  std::uint64_t copies_ = 0;
  const Grant* latest_ = nullptr;
  std::unordered_map<std::uint32_t, Grant> grants_;
  std::size_t grants_before_tidying_ = 0;
  std::vector<std::shared_ptr<const MappedArena>> arenas_;
};

}  // namespace verbena::software::shm
