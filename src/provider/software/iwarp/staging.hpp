#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/mapping.hpp"

namespace verbena::software::iwarp {

/// Room for the bytes that pass between a socket and the application's memory.
///
/// They mostly stay only for one call. So that a thread which serves many links does not go through as many
/// cold buffers, each CPU has a block that is in its cache. A link trades its own block for that one while it
/// has bytes to hold, and trades back afterwards. Everybody has exactly one block at all times, so nothing is
/// allocated on the way, and nothing can fail.
class Staging {
 public:
  enum class Direction : std::uint8_t { input, output };

  /// Every one of a `direction` has the same `size`.
  Staging(Direction direction, std::size_t size);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() { trim(); }

  /// The bytes, which stay where they are until release().
  [[nodiscard]] std::byte* hold() noexcept {
    if (!is_held_) {
      begin_holding();
    }
    return block_->pages.bytes().data();
  }
  /// The content is no longer needed.
  void release() noexcept;
  /// release(), and gives the pages back. The last link to go idle does that for the CPUs' blocks too.
  void trim() noexcept;

 private:
  struct Block {
    explicit Block(std::size_t size)
        : pages(base::Mapping::without_file(base::round_up(size, base::page_size()))) {}
    void discard() noexcept;

    base::Mapping pages;
    bool is_resident = false;
  };
  struct Shelf;

  void begin_holding() noexcept;
  void trade(std::size_t cpu) noexcept;

  Shelf& shelf_;
  std::unique_ptr<Block> block_;
  bool is_held_ = false;
  bool is_active_ = false;  // It has been held since the last trim().
};

}  // namespace verbena::software::iwarp
