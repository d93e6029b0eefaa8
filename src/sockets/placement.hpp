#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sockets/wire.hpp"
#include "verbena/verbs/memory_region.hpp"

namespace verbena::sockets {

/// The state of a connection's direct placement, which rsockets call iomap.
///
/// A side that maps memory writes an entry to the table of its peer, which can then write to that memory.
/// Both are plain RDMA writes, so they land before any data that is written later. rdma-core sends a message
/// with each entry, but does nothing on receiving one.
struct Placement {
  struct Own {
    std::span<std::byte> memory;
    MemoryRegion region{};                 // Empty, like the next, unless the peer may write to it.
    std::optional<std::uint16_t> index{};  // In the peer's table.
  };

  /// The rest of the peer's mapping that holds `offset`.
  [[nodiscard]] std::optional<Slot> find(std::uint64_t offset) const noexcept;
  /// A place in the peer's table of `size` that no mapping of this side has.
  [[nodiscard]] std::optional<std::uint16_t> free_index(std::uint16_t size) const;

  std::span<const Mapping> table;  // The peer writes it at any time.
  std::vector<Own> own{};

  // Bytes wait here for their request to complete. It is used from the start again once all have.
  MemoryRegion staging{};
  std::uint32_t staged = 0;
  std::uint32_t staged_until = 0;  // The count of requests through the last that reads it.
};

}  // namespace verbena::sockets
