#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "provider/software/queue_pair/engine.hpp"

namespace verbena::software::check {

/// What a request's source held when it was posted. It is used under the queue pair's lock.
class Snapshot {
 public:
  struct Change {
    std::uint32_t bytes;  // How many differ, or 0 if that is not known.
  };

  /// It keeps a copy if `budget` has room for that, and otherwise a checksum.
  void take(const Engine& engine, const Request& request, std::size_t& budget);
  /// Empty if the source is the same or has gone, or if nothing was taken.
  [[nodiscard]] std::optional<Change> compare(const Engine& engine, const Request& request) const;
  void drop(std::size_t& budget) noexcept;

 private:
  std::vector<std::byte> copy_;
  std::optional<std::uint32_t> checksum_;
};

}  // namespace verbena::software::check
