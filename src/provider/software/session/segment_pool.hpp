#pragma once

#include <optional>
#include <vector>

#include "base/mapping.hpp"
#include "provider/software/shm/layout.hpp"

namespace verbena::software {

/// The segments that one end of a session has made, as either end sees them. They come in files of up to 64,
/// so that ten thousand links need neither a descriptor nor a mapping each. A segment is named by its slot,
/// which counts through all the files.
class SegmentPool {
 public:
  static constexpr std::uint32_t most_in_a_file = 64;

  /// Why this process cannot use shared memory, or nothing if it can.
  static std::optional<Error> why_unavailable();

  /// Null if there is no such slot, or its file could not be mapped.
  [[nodiscard]] shm::Segment* find(std::uint32_t slot) const noexcept;

  // For the end that makes them.

  [[nodiscard]] bool is_exhausted() const noexcept { return free_.empty(); }
  /// Adds a file, and returns it and the number of its segments.
  std::pair<base::Descriptor, std::uint32_t> grow();
  std::uint32_t take() noexcept;
  /// Each end lets go once. After the second, the segment is fit for another link, and has few pages or none.
  void release(std::uint32_t slot, bool is_by_peer) noexcept;
  /// The peer could not map the file of `slot`, so nothing in that is used again.
  void abandon_file_of(std::uint32_t slot) noexcept;

  // For the other end.

  /// The slots count even if this throws an Error.
  void map(const base::Descriptor& file, std::uint32_t count);

 private:
  struct Slot {
    std::uint32_t file = 0;
    std::uint8_t index = 0;
    bool is_held = false;
    bool is_held_by_peer = false;
    bool is_abandoned = false;
    bool has_pages = false;  // Though it is free.
  };

  void add_slots(std::uint32_t count);
  void clear(std::uint32_t slot) noexcept;

  std::vector<base::Mapping> files_;
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_;  // It has room for all.
  std::uint32_t free_with_pages_ = 0;
};

}  // namespace verbena::software
